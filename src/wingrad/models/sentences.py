"""From texts to class names and probabilities."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, overload

from wingrad.core.device import DeviceLike
from wingrad.models.classifier import Classifying, Prediction
from wingrad.models.hub import Source


class SentenceClassifier(Classifying):
    """A model of texts with its tokenizer and class names. Several threads may share one.

    `source` is a trained folder, a hub name, or an ONNX file such as an int8 one.
    """

    def __init__(self, source: Source, device: DeviceLike = None) -> None:
        super().__init__(source, device, "texts")

    @overload
    def __call__(self, sentence: str, top: int = 5) -> list[Prediction]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, sentence: Iterable[str], top: int = 5) -> list[list[Prediction]]: ...
    def __call__(self, sentence: Any, top: int = 5) -> Any:
        """The `top` likeliest classes, the likeliest first. A list of texts gives a list of those.

        A text that is longer than the model reads is cut short.
        """
        is_one = isinstance(sentence, str | bytes) or not isinstance(sentence, Iterable)
        return self._of_one(sentence, top) if is_one else self._of_each(sentence, top)
