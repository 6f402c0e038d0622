"""What a program asks before it uses PyTorch's process groups, of which there are none here.

To train on several processes, see `wg.distribute`.
"""

from wingrad import pytorch

__all__ = ["is_available", "is_initialized"]


def is_available() -> bool:
    """False, as in a PyTorch that was built without process groups."""
    return False


def is_initialized() -> bool:
    """False, even on the ranks of `wingrad distribute`."""
    return False


pytorch.mirror(__name__)
