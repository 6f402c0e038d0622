"""Fast kernels for each device, loaded on first use, and the switches that PyTorch keeps here."""

from typing import TYPE_CHECKING

from wingrad import pytorch

if TYPE_CHECKING:
    from wingrad.backends import cudnn, mps

__all__ = ["cudnn", "mps"]

pytorch.mirror(__name__)
