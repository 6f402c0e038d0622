"""`Trainer`, and the callbacks for its `fit`."""

from wingrad.train.callbacks import Callback, EarlyStopping, SaveBest, TensorBoard
from wingrad.train.trainer import Trainer

__all__ = ["Callback", "EarlyStopping", "SaveBest", "TensorBoard", "Trainer"]
