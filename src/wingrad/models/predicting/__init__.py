"""From photos or texts to a model's outputs: in batches, in order, and in flat memory."""

from wingrad.models.predicting.opening import open_predictor
from wingrad.models.predicting.predictor import Predictor

__all__ = ["Predictor", "open_predictor"]
