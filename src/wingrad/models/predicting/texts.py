"""Texts go through the network beside others of their length, so that little is padding."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from wingrad.errors import ArgumentError, DTypeError, WingradError, type_name
from wingrad.models.predicting.network import Network
from wingrad.models.predicting.predictor import Gives, Predictor, Result
from wingrad.models.text.inputs import TextInputs

_WINDOW = 2048  # texts that are sorted together
_TOKENS = {"cpu": 2048, "cuda": 16384}  # in a batch, with its padding


class TextPredictor(Predictor):
    """Unless the network `ignores_padding`, only texts of one length share a batch."""

    takes = "texts"

    def __init__(
        self,
        network: Network,
        gives: Gives,
        class_names: list[str],
        tokenizer: TextInputs,
        ignores_padding: bool = True,
    ) -> None:
        super().__init__(network, gives, class_names)
        self.tokenizer, self._ignores_padding = tokenizer, ignores_padding

    def _results(
        self, inputs: Iterator[Any], batch_size: int | None
    ) -> Iterator[Result | WingradError]:
        while window := list(islice(inputs, _WINDOW)):
            results: list[Any] = list(map(_fault_of, window))
            places = [place for place, fault in enumerate(results) if fault is None]
            encoded = self.tokenizer.encode([window[place] for place in places]) if places else []
            for batch in self._batches([len(each.ids) for each in encoded], batch_size):
                outputs = self.network.each(*self.tokenizer.batch([encoded[at] for at in batch]))
                for at, output in zip(batch, outputs, strict=True):
                    results[places[at]] = Result(output, encoded[at].is_cut)
            yield from results

    def _batches(self, lengths: list[int], batch_size: int | None) -> Iterator[list[int]]:
        """The longest come first, so that the memory of the first batch serves the rest."""
        batch: list[int] = []
        for at in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
            if batch:
                longest = lengths[batch[0]]
                most = batch_size or _TOKENS[self.network.device.type] // max(longest, 1)
                if len(batch) >= most or not (self._ignores_padding or lengths[at] == longest):
                    yield batch
                    batch = []
            batch.append(at)
        if batch:
            yield batch


def _fault_of(text: object) -> WingradError | None:
    if isinstance(text, WingradError):
        return text
    if not isinstance(text, str):
        return DTypeError(f"the model takes texts, each a str, not {type_name(text)}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return ArgumentError(
            f"the text holds {text[error.start]!a}, which is not a character; "
            "decode it with the encoding that it was written in"
        )
    return None
