"""From texts or photos to embeddings."""

from __future__ import annotations

import os
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from wingrad.core.device import DeviceLike
from wingrad.core.op import Array
from wingrad.errors import ArgumentError, WingradError
from wingrad.models.hub import Source
from wingrad.models.predicting import Predictor, open_predictor
from wingrad.models.predicting.texts import TextPredictor
from wingrad.models.text.pooling import pools_prompt
from wingrad.models.text.published import sentence_settings


class Encoder:
    """Turns texts into embeddings, as sentence-transformers does. Threads may share one.

    `source` is a hub name, a folder, or an encoder's file from `wingrad quantize`. A plain BERT or
    RoBERTa gives the mean of its tokens. A backbone for photos that has no head embeds photos.

    ```python
    encoder = wg.models.Encoder("sentence-transformers/all-MiniLM-L6-v2")
    vectors = encoder(["A cat sleeps.", "A kitten naps.", "Prices rose."])
    similarities = vectors @ vectors.T
    assert similarities[0, 1] > similarities[0, 2]
    ```
    """

    def __init__(self, source: Source, device: DeviceLike = None) -> None:
        self._source, self._predictor = source, open_predictor(source, device)
        if self._predictor.gives != "features":
            raise ArgumentError(
                f"{os.fspath(source)} gives {self._predictor.gives}, and no embeddings; choose a "
                "model without a head, such as sentence-transformers/all-MiniLM-L6-v2"
            )

    @cached_property
    def prompts(self) -> dict[str, str]:
        """Those that the model was trained with, by name, as for `encoder(texts, prompt=...)`."""
        return dict(sentence_settings(self._source).get("prompts") or {})

    def __call__(
        self, inputs: Any, *, prompt: str | None = None, batch_size: int | None = None
    ) -> Array:
        """A float32 NumPy array with a row for each input in order, or the vector of a lone one.

        prompt: put before each text, in place of the model's default prompt.
        batch_size: by default, as many texts of like lengths as suit the device.
        """
        predictor = self._predictor if prompt is None else self._prompted(prompt)
        is_one = isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
        if predictor.takes == "photos" and isinstance(inputs, np.ndarray):
            is_one = inputs.ndim < 4 and inputs.dtype.kind not in "OU"
        vectors = []
        for place, vector in enumerate(
            predictor.stream([inputs] if is_one else inputs, batch_size)
        ):
            if isinstance(vector, WingradError):
                raise vector if is_one else type(vector)(f"input {place}: {vector}")
            vectors.append(vector)
        if not vectors:
            blank = "" if predictor.takes == "texts" else np.zeros((32, 32), np.uint8)
            return self([blank])[:0]
        return vectors[0] if is_one else np.stack(vectors)

    def _prompted(self, prompt: str) -> Predictor:
        if not isinstance(self._predictor, TextPredictor) or not isinstance(prompt, str):
            raise ArgumentError("a prompt is a str, for a model that takes texts")
        if prompt and not pools_prompt(self._source):
            raise ArgumentError(
                f"{os.fspath(self._source)} leaves a prompt out of its pooling, which Wingrad "
                "cannot do; call it without one"
            )
        predictor = copy(self._predictor)
        predictor.tokenizer = copy(predictor.tokenizer)
        predictor.tokenizer.prompt = prompt
        return predictor
