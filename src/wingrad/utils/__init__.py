"""Helpers for training, where PyTorch has them."""

from typing import TYPE_CHECKING

from wingrad import pytorch

if TYPE_CHECKING:
    from wingrad.utils import checkpoint, data

__all__ = ["checkpoint", "data"]

pytorch.mirror(__name__)
