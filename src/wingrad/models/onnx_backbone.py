"""Any ONNX model of photos or texts as a backbone under a new head."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from wingrad import nn
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, DTypeError, FileError, IndexingError, ShapeError
from wingrad.models.hub import Source, home_of, trained_folder_of
from wingrad.models.pretrained import Pretrained, Tuning, config_text
from wingrad.models.text.inputs import TextInputs, fixed_length, role_of, takes_tokens
from wingrad.models.text.published import tokenizer_files
from wingrad.models.transformers import processor
from wingrad.nn import functional as F
from wingrad.onnx.features import load_features
from wingrad.onnx.module import OnnxModule
from wingrad.onnx.photos import PhotoInput
from wingrad.ops.creation import arange, tensor, zeros

# With its batch norms folded into its convolutions, nothing takes back a step that changes the
# scale of a layer's output. So the backbone learns slowly, and only the head at the usual rate.
_TUNING = Tuning(lr=5e-5, max_grad_norm=1.0, head=("head",), head_factor=20)
_LUMA = (0.299, 0.587, 0.114)


class OnnxBackbone(Pretrained):
    """The file does not say how its inputs are made. The files beside it may, or else the user."""

    architecture, num_classes, tuning = "onnx", 0, _TUNING

    def _read(self, config: dict[str, Any]) -> None:
        self._file = Path(self.source)
        self._ports = load_features(self._file).inputs
        self.takes = "texts" if takes_tokens(self._ports) else "photos"
        self._tokenizer_source: Source = home_of(self._file)
        self._pixels: str | None = None
        self._bgr = False
        self._size: int | None = None

    def reading(self, pixels: str | None, bgr: bool, tokenizer: str | None) -> Self:
        """With the user's word on how its inputs are made."""
        other = copy(self)
        other._pixels, other._bgr = pixels, bgr
        source = Path(tokenizer or "")
        is_file = source.name == "tokenizer.json" and source.is_file()  # its settings lie beside it
        other._tokenizer_source = source.parent if is_file else tokenizer or self._tokenizer_source
        return other

    @property
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        layout, steps = self._layout(), self._stated_preprocessing()
        steps = steps or Preprocessing(224, 1.0, "bilinear", *layout.normalization)
        if layout.size and len(set(layout.size)) > 1:
            steps = replace(steps, crop_mode="squash")  # the network resizes the square
        size = max(layout.size) if layout.size else self._size or steps.size
        return replace(steps, size=size, crop_pct=1.0)

    @property
    def size_step(self) -> int:  # type: ignore[override]
        """Files declare open sizes that they cannot take, so only the user chooses another."""
        return self.preprocessing.size

    def resized(self, size: int) -> Self:
        if (fixed := self._layout().size) and size != max(fixed):
            raise ArgumentError(f"the model fixes the sizes of {self._ports[0]}; leave out --size")
        other = copy(self)
        other._size = size
        return other

    def tokenizer(self) -> TextInputs:
        return TextInputs(self._tokenizer_files()["tokenizer.json"])

    def tuned_files(self, classes: Sequence[str]) -> dict[str, str]:
        config: dict[str, Any] = {"architecture": self.architecture}
        if self.takes == "texts":
            return self._tokenizer_files() | {"config.json": config_text(config, classes)}
        config["preprocessing"] = asdict(self.preprocessing)
        return {"config.json": config_text(config, classes)}

    def guesses(self) -> list[str]:
        if self.takes == "texts" or self._pixels or self._stated_preprocessing():
            return []
        return [
            f"{self._file.name} is given its photos {self._layout().scaling}; if it was trained "
            "on others, give --pixels or --bgr"
        ]

    def _load(self, num_classes: int | None) -> nn.Module:
        if num_classes is None:
            raise ArgumentError(
                f"an ONNX file is only a backbone here: give num_classes, or run {self._file} as "
                "it is with wg.onnx.load"
            )
        graph = load_features(self._file)
        features: nn.Module
        if self.takes == "texts":
            features = _TextFeatures(graph)
            example = [tensor(each) for each in self.tokenizer()(["a b", "c"])]
        else:
            features, size = _PhotoFeatures(graph, self._layout()), self.preprocessing.size
            example = [zeros(2, 3, size, size)]
        try:
            with no_grad():
                width = features(*example).shape[1]
        except (DTypeError, IndexingError, ShapeError) as error:
            remedy = "export it again with a dynamic batch"
            if self.takes == "texts":
                remedy = f"check --tokenizer, or {remedy}"
            elif not self._layout().size:
                remedy = f"try another --size, or {remedy}"
            raise type(error)(
                f"{self._file} gives no features for an input of shape {example[0].shape}; "
                f"{remedy} ({error})"
            ) from None
        return _Headed(features, width, num_classes)

    def _layout(self) -> PhotoInput:
        return PhotoInput(self._ports, self._pixels, self._bgr, None)

    def _stated_preprocessing(self) -> Preprocessing | None:
        if self._pixels:
            return None
        if folder := trained_folder_of(self._file):
            return Pretrained(folder).preprocessing
        if not (home := home_of(self._file)).joinpath(processor.FILE).is_file():
            return None
        try:
            return processor.read_preprocessing(home, "vit")
        except FileError as error:
            raise FileError(f"{error}; say how photos are scaled with --pixels") from None

    def _tokenizer_files(self) -> dict[str, str]:
        if "mask" not in map(role_of, self._ports):
            raise ArgumentError(
                f"{self._file} takes no attention mask, so padding would change its answers; "
                "export it with one"
            )
        limits = filter(None, (self.max_length, fixed_length(self._ports)))
        return tokenizer_files(self._tokenizer_source, min(limits, default=None))


class _PhotoFeatures(nn.Module):
    """Gives RGB planes to the graph as it takes them, and averages what it gives over the photo."""

    def __init__(self, graph: OnnxModule, layout: PhotoInput) -> None:
        super().__init__()
        self.graph, self._layout = graph, layout

    def forward(self, images: Tensor) -> Tensor:
        layout = self._layout
        if layout.size and len(set(layout.size)) > 1:
            images = F.interpolate(images, layout.size, mode="bilinear")
        if layout.is_grey:
            images = (images * tensor(_LUMA, device=images.device)[:, None, None]).sum(1, True)
        images = images.flip(1) if layout.bgr else images
        images = images if layout.channels_first else images.permute(0, 2, 3, 1)
        if not layout.is_float:
            images = images.round().to(self.graph.inputs[0].dtype)
        features = self.graph(images)
        if features.ndim == 4:
            return features.mean((2, 3) if _has_channels_first(features, layout) else (1, 2))
        return features.mean(1) if features.ndim == 3 else features.flatten(1)


def _has_channels_first(maps: Tensor, layout: PhotoInput) -> bool:
    """A square photo gives a square map, whatever the layout of the input."""
    _, first, middle, last = maps.shape
    return layout.channels_first if (first == middle) == (middle == last) else middle == last


class _TextFeatures(nn.Module):
    """Gives the graph the inputs that it names, and averages what it gives over the tokens."""

    def __init__(self, graph: OnnxModule) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        ids, mask, ports = input_ids, attention_mask, self.graph.inputs
        if length := fixed_length(ports):
            ids, mask = (F.pad(x, (0, length - x.shape[1])) for x in (ids, mask))
        positions = arange(ids.shape[1], device=ids.device).expand_as(ids)
        inputs = {"tokens": ids, "mask": mask, "types": ids * 0, "positions": positions}
        features = self.graph(*(inputs[role_of(port)].to(port.dtype) for port in ports))
        if features.ndim != 3:
            return features.flatten(1)
        weights = mask[..., None].float()
        return (features * weights).sum(1) / weights.sum(1).clamp(min=1)


class _Headed(nn.Module):
    def __init__(self, features: nn.Module, width: int, num_classes: int) -> None:
        super().__init__()
        self.features, self.head = features, nn.Linear(width, num_classes)

    def forward(self, *inputs: Tensor) -> Tensor:
        features = self.features(*inputs)
        # Features come at any scale, and the head's learning rate suits one.
        return self.head(F.layer_norm(features, features.shape[1:]))
