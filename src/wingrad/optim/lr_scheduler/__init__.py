"""Learning-rate schedules. Call a scheduler's `step` after the optimiser's.

As in PyTorch, most derive each rate from the one before, so several can drive one optimiser, and a
rate that is set by hand carries on. `LambdaLR`, the cycles and the warm restarts do not.
"""

from wingrad import pytorch
from wingrad.optim.lr_scheduler.base import LRScheduler
from wingrad.optim.lr_scheduler.combined import ChainedScheduler, SequentialLR
from wingrad.optim.lr_scheduler.cosine import CosineAnnealingLR, CosineAnnealingWarmRestarts
from wingrad.optim.lr_scheduler.cycles import CyclicLR, OneCycleLR
from wingrad.optim.lr_scheduler.factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from wingrad.optim.lr_scheduler.plateau import ReduceLROnPlateau

_LRScheduler = LRScheduler  # its name before PyTorch 2

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

pytorch.mirror(__name__)
