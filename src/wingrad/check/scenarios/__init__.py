"""What only Wingrad is asked, as ONNX has no words for it: training, files, data and state.

A scenario takes the backend, which has a `device` and a way to `compile` a function.
"""

from wingrad.check.scenarios import inputs, semantics, system  # noqa: F401  # they add scenarios
from wingrad.check.scenarios.registry import SCENARIOS

__all__ = ["SCENARIOS"]
