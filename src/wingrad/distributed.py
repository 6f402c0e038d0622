"""What a program asks before it uses PyTorch's process groups, of which there are none here.

To train on several processes, see `wg.distribute`.
"""

from typing import Any, NoReturn

from wingrad import pytorch
from wingrad.errors import ArgumentError

__all__ = ["destroy_process_group", "init_process_group", "is_available", "is_initialized"]


def is_available() -> bool:
    """False, as in a PyTorch that was built without process groups."""
    return False


def is_initialized() -> bool:
    """False, even on the ranks of `wingrad distribute`."""
    return False


def init_process_group(*args: Any, **options: Any) -> NoReturn:
    """Raises. Scripts import it even when they run as one process."""
    raise ArgumentError(pytorch.explanation("torch.distributed", "init_process_group"))


def destroy_process_group(group: Any = None) -> NoReturn:
    """Raises, since no group can have been made."""
    raise ArgumentError("there is no process group to destroy")


pytorch.mirror(__name__)
