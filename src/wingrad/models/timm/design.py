"""What the families have in common: a design says how to build one of timm's networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.models.pretrained import Tuning

Accepts = Callable[[Any], bool]

# These say how the weights were started or trained, not what they compute.
_RECIPE = ("bn_momentum", "fix_init", "head_init_scale", "weight_init", "zero_init_last")
_RECIPE_ENDINGS = ("drop_rate", "drop_block_rate", "drop_path_rate")


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * (1.702 * x).sigmoid()


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "hard_swish": nn.Hardswish,
    "quick_gelu": QuickGELU,
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
}


@dataclass(frozen=True, kw_only=True)
class Design(ABC):
    """A field has the name of timm's argument, where timm has one."""

    num_classes: int = 1000
    global_pool: str = "avg"

    # The fields that a config's model_args may set, each with a test of its value.
    settable: ClassVar[Mapping[str, Accepts]] = {}
    least_size: ClassVar[int] = 1

    @abstractmethod
    def build(self) -> nn.Module: ...

    @property
    @abstractmethod
    def heads(self) -> tuple[str, ...]:
        """The layers that give the logits."""

    @property
    @abstractmethod
    def num_features(self) -> int:
        """What each of the heads takes."""

    @property
    def implied(self) -> dict[str, object]:
        """timm's other arguments, each with the one value that we build."""
        return {}

    @property
    def tuning(self) -> Tuning:
        return Tuning()

    @property
    def size_step(self) -> int:
        return 32

    def resized(self, size: int) -> Self:
        if size < self.least_size:
            raise ArgumentError(f"the photos' side must be at least {self.least_size}, not {size}")
        return self

    def fitted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weights for this design's size of photo, from those for any."""
        return weights

    def with_arguments(self, arguments: Mapping[str, Any]) -> Self:
        """Most of timm's arguments change the answers without changing the weights' names, so
        one that we do not follow is refused."""
        ours = {"features_only": False, "in_chans": 3, **vars(self), **self.implied}
        changes = {}
        for key, value in arguments.items():
            if value is None or key in _RECIPE or key.endswith(_RECIPE_ENDINGS):
                continue
            if key in self.settable and self.settable[key](value):
                changes[key] = value
            elif value != ours.get(key):
                is_fixed = key not in self.settable and ours.get(key) is not None
                only = f", only {ours[key]!r}" if is_fixed else ""
                raise ArgumentError(
                    f"model_args has {key} = {value!r}, which is not supported{only}"
                )
        return replace(self, **changes)


def is_flag(value: object) -> bool:
    return isinstance(value, bool)


def is_count(value: object) -> bool:
    return type(value) is int and value > 0


def is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value > 0


def are_four_counts(value: object) -> bool:
    return isinstance(value, list) and len(value) == 4 and all(map(is_count, value))


def one_of(*choices: object) -> Accepts:
    return lambda value: value in choices


def head(features: int, num_classes: int) -> nn.Module:
    return nn.Linear(features, num_classes) if num_classes else nn.Identity()


def rounded(channels: float, least_share: float = 0.9) -> int:
    """The nearest multiple of 8, or the next if that would keep less than `least_share`."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < least_share * channels else nearest
