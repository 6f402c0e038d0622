"""What a script asks before it picks its device. Wingrad has no GPU backend."""

from wingrad.core.device import BACKEND_MODULES

__all__ = ["is_available"]


def is_available() -> bool:
    return "cuda" in BACKEND_MODULES
