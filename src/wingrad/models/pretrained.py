"""The one door to a model by hub name or folder. Each layout of its files is a subclass."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import Source, is_onnx_file, read_config
from wingrad.nn import Module
from wingrad.nn.utils import skip_init

if TYPE_CHECKING:
    from wingrad.models.text.inputs import TextInputs

# For each "architecture" of our own, its module and its class.
_TRAINED = {
    "onnx": ("trained.graph", "TunedGraph"),
    "textcnn": ("trained.textcnn", "TrainedTextCNN"),
    "unet": ("trained.unet", "TrainedUNet"),
}


class Tuning(NamedTuple):
    """How a network is best fine-tuned with AdamW."""

    lr: float = 1e-3
    weight_decay: float = 0.01
    max_grad_norm: float | None = None
    head: tuple[str, ...] = ()  # the new layers, which learn `head_factor` times faster
    head_factor: float = 1.0


def from_pretrained(source: Source, *, num_classes: int | None = None) -> Module:
    """A published or tuned network with its weights, in eval mode, from a hub name or a folder.

    It maps `(images)` or `(input_ids, attention_mask)` to logits. With `num_classes`, a new
    untrained head takes the place of the published one. Without it, a model that was published
    with no head gives its features. `Pretrained(source)` has the preprocessing and the class names.

    ```python
    model = wg.models.from_pretrained("timm/resnet18.a1_in1k")  # in eval mode
    assert model(wg.randn(1, 3, 224, 224)).shape == (1, 1000)

    to_fine_tune = wg.models.from_pretrained("timm/resnet18.a1_in1k", num_classes=5)
    ```
    """
    return Pretrained(source).model(num_classes=num_classes)


class Pretrained:
    """What a published or tuned model says about itself. Only `model()` fetches the weights.

    `takes` is "photos", which `preprocessing` prepares, or "texts". `gives` is "classes",
    "features", "masks", or "scores" for a regression or a head for several labels.
    """

    architecture: str
    num_classes: int  # 0 without a head
    takes: Literal["photos", "texts"] = "photos"
    preprocessing: Preprocessing
    size_step = 32  # of the sides that suit it
    max_length: int | None = None  # of texts, in tokens, in place of its own limit
    tuning = Tuning()
    masks: dict[str, Any] | None = None  # how they are stored, for a model that gives them
    _config: dict[str, Any]
    _names: list[str] | None = None

    def __new__(cls, source: Source) -> Self:
        if is_onnx_file(source):
            config, (module, name) = {}, ("onnx_backbone", "OnnxBackbone")
        else:
            module, name = _layout_of(config := read_config(source))
        self: Self = super().__new__(getattr(import_module(f"wingrad.models.{module}"), name))
        self._config = config
        return self

    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self._read(self._config)
        except KeyError as error:
            raise FileError(f"the config.json of {os.fspath(source)} lacks {error}") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise FileError(f"cannot use the config.json of {os.fspath(source)}: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), self.__dict__  # a copy reads no files

    @property
    def gives(self) -> Literal["classes", "features", "masks", "scores"]:
        """What the network's output is."""
        return "classes" if self.num_classes else "features"

    def model(self, *, num_classes: int | None = None) -> Module:
        """The network with its weights, in eval mode; `num_classes` gives it a new head."""
        if num_classes is None:  # then every weight is loaded
            return skip_init(self._load, None).float().eval()
        return self._load(class_count(num_classes, least=1)).float().eval()

    def encoder(self) -> Module:
        """Of a model that gives features, the network that makes one vector of each input."""
        return self.model()

    def class_names(self) -> list[str] | None:
        """The names of its classes or its scores, or None if it does not say."""
        if not self.num_classes:
            raise ArgumentError(
                f"{os.fspath(self.source)} has no head, so it gives features and no classes; train "
                "one with wingrad train, or from_pretrained(source, num_classes=...)"
            )
        return self._names

    def tokenizer(self) -> TextInputs:
        """What turns texts into the network's inputs."""
        raise ArgumentError(f"{os.fspath(self.source)} takes photos, so it has no tokenizer")

    def resized(self, size: int) -> Self:
        """The same model for photos of this side, with no margin cropped from them."""
        raise ArgumentError(f"{os.fspath(self.source)} cannot take photos of another size")

    def guesses(self) -> list[str]:
        """What it assumes where its files are silent."""
        return []

    def tuned_files(self, classes: Sequence[str]) -> dict[str, str]:
        """The texts, by file name, that make a folder with the tuned weights a model like this."""
        raise ArgumentError(f"{os.fspath(self.source)} cannot be fine-tuned")

    def _read(self, config: dict[str, Any]) -> None:
        """Set the attributes. An ArgumentError refuses what cannot be built exactly."""
        raise NotImplementedError

    def _load(self, num_classes: int | None) -> Module:
        raise NotImplementedError


def _layout_of(config: Mapping[str, Any]) -> tuple[str, str]:
    if "model_type" in config and "architecture" not in config:
        return "transformers.layout", "TransformersModel"
    return _TRAINED.get(str(config.get("architecture")), ("timm.layout", "TimmModel"))


def class_count(count: object, least: int) -> int:
    if not isinstance(count, int) or count < least:
        raise ArgumentError(f"num_classes must be an integer of at least {least}, not {count!r}")
    return count


def config_text(config: Mapping[str, Any], classes: Sequence[str]) -> str:
    """The config.json of a trained folder."""
    names = {"num_classes": len(classes), "label_names": list(classes)}
    return json.dumps({"format": 1, **config, **names}, indent=2) + "\n"
