"""How good a model is on labelled samples: the scores, their intervals, and the page."""

from wingrad.recipes.evaluating.evaluation import Evaluation, Examples
from wingrad.recipes.evaluating.findings import CHOSE_THE_EPOCH, TRAINED_ON, as_json
from wingrad.recipes.evaluating.history import History
from wingrad.recipes.evaluating.judging import judge
from wingrad.recipes.evaluating.page import write_page
from wingrad.recipes.evaluating.seen import Seen

__all__ = [
    "CHOSE_THE_EPOCH",
    "TRAINED_ON",
    "Evaluation",
    "Examples",
    "History",
    "Seen",
    "as_json",
    "judge",
    "write_page",
]
