"""Optimisers, learning-rate schedules and weight averaging.

`foreach`, `fused` and `capturable` choose among PyTorch's implementations, and change nothing here.
"""

from wingrad import pytorch
from wingrad.optim import lr_scheduler, swa_utils
from wingrad.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from wingrad.optim.adaptive import Adadelta, Adagrad, RMSprop, Rprop
from wingrad.optim.lbfgs import LBFGS
from wingrad.optim.optimizer import Optimizer
from wingrad.optim.sgd import ASGD, SGD

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "swa_utils",
]

pytorch.mirror(__name__)
