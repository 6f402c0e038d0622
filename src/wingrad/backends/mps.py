"""Apple's GPUs, which scripts ask about as they choose a device."""

__all__ = ["is_available", "is_built"]


def is_available() -> bool:
    """False: Wingrad runs on a Mac's CPU."""
    return False


is_built = is_available
