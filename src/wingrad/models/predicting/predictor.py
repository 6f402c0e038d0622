"""What all predictors share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.predicting.network import Network, Outputs

# "arrays" are the outputs of an ONNX file that is none of the others.
Gives = Literal["classes", "features", "masks", "scores", "arrays"]


class Result(NamedTuple):
    outputs: Outputs  # as the network gives them for a batch of this one sample
    is_cut: bool = False  # whether the network saw only the start of the text


class Predictor(ABC):
    """A network together with what makes its inputs. Several threads may use one at once."""

    takes: Literal["photos", "texts"]
    preprocessing: Preprocessing | None = None

    def __init__(self, network: Network, gives: Gives, class_names: list[str]) -> None:
        self.network, self.gives, self.class_names = network, gives, class_names

    def stream(
        self, inputs: Iterable[Any], batch_size: int | None = None
    ) -> Iterator[Array | WingradError]:
        """For each input in order, its logits, scores, features or mask, or else its error."""
        return map(self.answer, self.results(inputs, batch_size))

    def results(
        self, inputs: Iterable[Any], batch_size: int | None = None
    ) -> Iterator[Result | WingradError]:
        """As `stream`, before `answer`. An error among the inputs keeps its place."""
        if batch_size is not None and batch_size < 1:
            raise ArgumentError(f"the batch size must be at least 1, not {batch_size}")
        return self._results(iter(inputs), self.network.batch_size or batch_size)

    def answer(self, result: Result | WingradError) -> Array | WingradError:
        if isinstance(result, WingradError):
            return result
        output = next(iter(result.outputs.values()))
        if self.gives != "arrays" and not np.isfinite(output).all():
            return FileError(
                "the model's output is not finite; its weights are damaged or come from a "
                "training run that diverged"
            )
        if self.gives == "classes":
            return self.network.logits(output.ravel())
        return output[0] if output.shape[:1] == (1,) else output

    @abstractmethod
    def _results(
        self, inputs: Iterator[Any], batch_size: int | None
    ) -> Iterator[Result | WingradError]: ...
