"""The folders that only `wingrad train` writes."""
