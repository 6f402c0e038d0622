"""`Trainer`, its metrics, and the callbacks for its `fit`."""

from wingrad.train.callbacks import Callback, EarlyStopping, SaveBest, TensorBoard
from wingrad.train.metrics import Metric
from wingrad.train.trainer import Trainer

__all__ = ["Callback", "EarlyStopping", "Metric", "SaveBest", "TensorBoard", "Trainer"]
