"""The folder of a fine-tuned ONNX backbone. No code describes its network, so the export does."""

from __future__ import annotations

import os
from typing import Any

from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError
from wingrad.models.hub import locate
from wingrad.models.pretrained import Pretrained
from wingrad.models.text.inputs import TextInputs
from wingrad.models.text.published import read_tokenizer
from wingrad.nn import Module
from wingrad.onnx import load


class TunedGraph(Pretrained):
    architecture = "onnx"

    def _read(self, config: dict[str, Any]) -> None:
        self._names = list(map(str, config["label_names"]))
        self.num_classes = len(self._names)
        if "preprocessing" in config:
            self.preprocessing = Preprocessing.of(config["preprocessing"])
            self.size_step = self.preprocessing.size
        else:
            self.takes = "texts"

    def tokenizer(self) -> TextInputs:
        if self.takes != "texts":
            return super().tokenizer()
        return TextInputs(read_tokenizer(locate(self.source, "tokenizer.json")))

    def _load(self, num_classes: int | None) -> Module:
        path = locate(self.source, "model.onnx")
        if num_classes is not None:
            raise ArgumentError(f"to fine-tune {os.fspath(self.source)} again, give {path}")
        return load(path)
