"""Optimisers and learning-rate schedules."""

from wingrad.optim import lr_scheduler
from wingrad.optim.adam import Adam, AdamW
from wingrad.optim.optimizer import Optimizer
from wingrad.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
