"""A batch's outputs and targets, read as predicted and true classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.train.class_counts import ClassCounts
from wingrad.train.losses import binary_threshold, classifies


class Decisions(NamedTuple):
    """Flat, with an entry for each target."""

    predicted: Array
    true: Array
    counted: Array  # False where the target is ignored


@dataclass
class Outcome:
    """Outputs are (batch, classes, ...). The metrics of a batch share what is computed here."""

    outputs: Any
    targets: Any
    loss: object
    ignored: Sequence[int]

    @property
    def is_binary(self) -> bool:
        """Whether each output is a yes or a no, for one label or for several along axis 1."""
        return binary_threshold(self.loss) is not None or self.width == 1

    @property
    def width(self) -> int:
        """Binary outputs with three axes are masks of one label, whose rows are no labels."""
        are_masks = self.outputs.ndim == 3 and binary_threshold(self.loss) is not None
        return int(self.outputs.shape[1]) if self.outputs.ndim > 1 and not are_masks else 1

    @property
    def class_count(self) -> int:
        return 2 if self.is_binary else self.width

    @cached_property
    def decisions(self) -> Decisions:
        outputs, targets = self.outputs, self.targets
        if not (isinstance(outputs, Tensor) and isinstance(targets, Tensor)):
            raise ArgumentError(
                "accuracy and the other named metrics need one tensor of outputs and one of targets"
            )
        if self.is_binary:
            threshold, given = binary_threshold(self.loss), _flat(targets.float())
            predicted, true = _flat(outputs > (threshold or 0)), given > 0.5
            # -1 is the no of a hinge loss, but a missing label under a cross-entropy, as NaN is.
            counted = (given >= (-1 if threshold is None else 0)) & (given < 2)
        elif targets.shape == outputs.shape:
            predicted, given = _flat(outputs.argmax(1)), _flat(targets.argmax(1))
            true, counted = given, _flat((targets != 0).any(1))  # void is all zeros
        else:
            predicted = _flat(outputs.argmax(1))
            given = true = _flat(targets.long())
            # A target that is no class, and that the loss has not refused, is one that it skips.
            counted = (true >= 0) & (true < self.width)
        if predicted.shape != true.shape:
            raise ShapeError(
                "accuracy and the other named metrics need a score for each class along axis 1 of "
                f"the outputs {outputs.shape}, and a class for each sample in the targets "
                f"{targets.shape}"
            )
        for each in self.ignored:
            counted = counted & (given != each)
        return Decisions(predicted, true, counted)

    @cached_property
    def classes(self) -> tuple[Array, Array]:
        """The predicted and the true classes as two vectors, without the ignored targets."""
        predicted, true, counted = self.decisions
        if not counted.all():
            predicted, true = predicted[counted], true[counted]
        return predicted.astype(np.int64, copy=False), true.astype(np.int64, copy=False)

    @cached_property
    def counts(self) -> ClassCounts:
        """(classes,), or for binary outputs (labels, 2): each label has the classes no and yes."""
        predicted, true, counted = self.decisions
        if not self.is_binary:
            self.require_one_class_each()
            return ClassCounts.of(*self.classes, self.width)
        cells = [
            np.count_nonzero(self.by_label(counted & (true == row) & (predicted == column)), axis=0)
            for row in (False, True)
            for column in (False, True)
        ]
        return ClassCounts.of_confusion(np.stack(cells, -1).reshape(-1, 2, 2))

    def require_one_class_each(self) -> None:
        """Under a loss of one's own, several labels would be mistaken for a soft target."""
        is_unknown = not classifies(self.loss) and self.targets.shape == self.outputs.shape
        if is_unknown and bool(((self.targets > 0.5).sum(1) > 1).any()):
            raise ArgumentError(
                "a target has several labels, but the loss does not tell how to read the outputs; "
                "make it a subclass of nn.BCEWithLogitsLoss, or of nn.BCELoss for probabilities"
            )

    def by_label(self, values: Array) -> Array:
        """One value for each output, as a row for each sample or pixel: (rows, width)."""
        by_sample = values.reshape(len(self.outputs), self.width, -1)
        return by_sample.transpose(0, 2, 1).reshape(-1, self.width)


def _flat(values: Tensor) -> Array:
    return values.cpu().numpy().reshape(-1)
