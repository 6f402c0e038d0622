"""Errors in values, such as an index out of range, which only a kernel can see.

Waiting for each kernel's verdict would stall the GPU. So a kernel notes the first bad value and
goes on with a harmless one, and the host raises the error when it next waits for the GPU anyway.
"""

from __future__ import annotations

from enum import Enum

import numpy as np

from wingrad.core.op import Array
from wingrad.errors import ArgumentError, IndexingError, WingradError

WORDS = 4  # in the note of each kind: whether there is one, the value, and two integers

_PROBABILITIES = "binary_cross_entropy takes probabilities from 0 to 1, but the "


class Fault(Enum):
    INDEX = IndexingError, "index {0:.0f} is out of range for dimension {1}, of size {2}"
    LABEL = IndexingError, "one_hot: the label {0:.0f} is not one of the {2} classes"
    DIVISOR = ArgumentError, "integer division by zero; cast to a float to get inf or nan"
    PREDICTION = (
        ArgumentError,
        _PROBABILITIES + "input holds {0:.7g}; for logits, use binary_cross_entropy_with_logits",
    )
    TARGET = ArgumentError, _PROBABILITIES + "target holds {0:.7g}; scale the labels to 0 and 1"
    CHANCE = ArgumentError, "bernoulli: a probability must be from 0 to 1, not {0:.7g}"
    RATE = ArgumentError, "poisson: a rate must be from 0 to 1e18, not {0:.7g}"
    WEIGHTS = ArgumentError, "multinomial: weights must be finite, not negative, and not all zero"
    REPEATS = (
        ArgumentError,
        "repeat_interleave: the repeats must not be negative, and must add up to {1}",
    )


OFFSETS = {fault: 8 * WORDS * position for position, fault in enumerate(Fault)}  # in bytes


def first_error(notes: Array) -> WingradError | None:
    for fault, note in zip(Fault, notes, strict=True):
        if note[0]:
            kind, message = fault.value
            error: WingradError = kind(
                message.format(note.view(np.float64)[1], *note[2:])
                + " (an earlier op on the GPU met this; on the CPU, the op itself raises)"
            )
            return error
    return None
