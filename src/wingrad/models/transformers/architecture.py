"""What a config.json of transformers says about a network."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, Literal, Self

from wingrad import nn
from wingrad.errors import ArgumentError
from wingrad.models.pretrained import Tuning

_TANH_GELU = partial(nn.GELU, approximate="tanh")
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_fast": _TANH_GELU,
    "gelu_new": _TANH_GELU,
    "gelu_python": nn.GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
}

# Each of these changes the answers unless it is absent, empty or has the value that is given here.
_UNBUILT: dict[str, tuple[object, str]] = {
    "add_cross_attention": (False, "makes it a decoder"),
    "auto_map": (None, "names code in the model's repository, which is never run"),
    "is_causal": (False, "makes it a decoder"),
    "is_decoder": (False, "makes it a decoder"),
    "num_channels": (3, "is not that of RGB photos"),
    "position_embedding_type": ("absolute", "asks for other positions than absolute ones"),
    "pruned_heads": (None, "takes heads out of the attention"),
    "quantization_config": (None, "says that the weights are quantised"),
    "transformers_weights": ("model.safetensors", "names another file of weights"),
}


def _is_count(value: object, least: int = 1) -> bool:
    return type(value) is int and value >= least


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


Index = int
Probability = float
Activation = str

# By a field's annotation: a test of its value, and what passes the test.
_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "bool": (lambda x: isinstance(x, bool), "true or false"),
    "int": (_is_count, "a positive integer"),
    "float": (_is_amount, "a number of at least 0"),
    "str": (lambda x: isinstance(x, str), "a text"),
    "Sequence[int]": (
        lambda x: isinstance(x, list) and bool(x) and all(map(_is_count, x)),
        "a list of positive integers",
    ),
    "Index": (partial(_is_count, least=0), "an integer of at least 0"),
    "Probability": (lambda x: _is_amount(x) and x <= 1, "a number from 0 to 1"),
    "Activation": (lambda x: x in list(ACTIVATIONS), f"one of {', '.join(ACTIVATIONS)}"),
}


@dataclass(frozen=True)
class Architecture(ABC):
    """The fields of a subclass are the keys of the config, with the defaults of transformers."""

    takes: ClassVar[Literal["photos", "texts"]]
    classifier_class: ClassVar[str]  # as the config's "architectures" names it
    prefix: ClassVar[str]  # of the backbone's weights in a classifier
    head: ClassVar[str] = "classifier"  # the name of a classifier's last layer
    neck: ClassVar[str | None] = None  # and of the layer between it and the backbone
    keys: ClassVar[Mapping[str, str]] = {}  # for the fields that the config calls otherwise
    fixed: ClassVar[Mapping[str, object]] = {}  # the fields on which the config has no effect

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        for key, (usual, effect) in _UNBUILT.items():
            if config.get(key) and config[key] != usual:
                raise ArgumentError(f"its {key} {effect}; that is not supported")
        values = {}
        for field in fields(cls):
            if (key := cls.keys.get(field.name, field.name)) not in config:
                continue
            kind, is_optional, _ = str(field.type).partition(" | None")
            passes, wanted = _CHECKS[kind]
            if not (passes(value := config[key]) or (is_optional and value is None)):
                raise ArgumentError(f"{key} = {value!r} is not supported; it must be {wanted}")
            values[field.name] = value
        return cls(**{**values, **cls.fixed})

    @abstractmethod
    def backbone(self) -> nn.Module:
        """The network without a head, to be filled from a checkpoint."""

    @abstractmethod
    def classifier(self, num_classes: int) -> nn.Module:
        """The network with a head that is ready to be trained."""

    @property
    @abstractmethod
    def tuning(self) -> Tuning: ...
