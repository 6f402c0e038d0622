"""The folder of a TextCNN."""

from __future__ import annotations

from typing import Any

from wingrad import io
from wingrad.errors import FileError, WingradError
from wingrad.models.hub import locate
from wingrad.models.pretrained import Pretrained
from wingrad.models.text.inputs import TextInputs
from wingrad.models.textcnn import TextCNN
from wingrad.models.tokenizer import Tokenizer


class TrainedTextCNN(Pretrained):
    architecture, takes = "textcnn", "texts"

    def _read(self, config: dict[str, Any]) -> None:
        self._names = list(map(str, config["label_names"]))
        self.num_classes = len(self._names)

    def tokenizer(self) -> TextInputs:
        return Tokenizer.load(locate(self.source, "tokenizer.json"))._inputs

    def _load(self, num_classes: int | None) -> TextCNN:
        if num_classes is not None:
            raise FileError(f"{self.source} is a TextCNN, which cannot be fine-tuned")
        weights = io.load(locate(self.source, "model.safetensors"))
        model = TextCNN(self.tokenizer().vocabulary_size, self.num_classes)
        try:
            model.load_state_dict(weights)
        except WingradError as error:
            raise FileError(
                f"the files of {self.source} do not make up one TextCNN: {error}"
            ) from None
        return model
