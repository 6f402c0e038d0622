"""The layers with which a float model marks where its quantised part would begin and end."""

from __future__ import annotations

from wingrad import pytorch
from wingrad.nn import Identity

__all__ = ["DeQuantStub", "QuantStub"]


class QuantStub(Identity):
    """Passes its input on. PyTorch's quantiser would round it here."""


class DeQuantStub(Identity):
    """Passes its input on. PyTorch's quantiser would return to floats here."""


pytorch.mirror(__name__)
