"""Signal processing, as in `torch.signal`: the `windows`."""

from wingrad.signal import windows

__all__ = ["windows"]
