"""How good a model is on labelled samples: the scores, their intervals, and the page."""

from wingrad.recipes.evaluating.evaluation import Evaluation, Examples, Exposure
from wingrad.recipes.evaluating.history import History
from wingrad.recipes.evaluating.judging import judge
from wingrad.recipes.evaluating.page import require_page, write_page
from wingrad.recipes.evaluating.pipeline import Options, evaluate, name_of
from wingrad.recipes.evaluating.summary import summary

__all__ = [
    "Evaluation",
    "Examples",
    "Exposure",
    "History",
    "Options",
    "evaluate",
    "judge",
    "name_of",
    "require_page",
    "summary",
    "write_page",
]
