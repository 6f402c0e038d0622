"""The test lab and the profiler."""
