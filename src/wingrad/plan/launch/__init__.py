"""Running a plan: on dask.distributed, or through SkyPilot."""
