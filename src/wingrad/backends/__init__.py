"""Fast kernels for each device, loaded on first use."""
