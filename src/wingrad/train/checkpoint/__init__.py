"""A checkpoint: all that a run needs to go on exactly as if it had never stopped."""

from wingrad.train.checkpoint.file import read, write
from wingrad.train.checkpoint.position import Position
from wingrad.train.checkpoint.run_state import RunState

__all__ = ["Position", "RunState", "read", "write"]
