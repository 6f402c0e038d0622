"""What transforms share: finding the images among their inputs, and drawing once for them all."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from wingrad.core.tensor import Tensor
from wingrad.data.randomness import stream
from wingrad.data.transforms.functional.pixels import Fill, size_of
from wingrad.data.transforms.tv_tensors import Marked, Mask
from wingrad.errors import ArgumentError, ShapeError

Params = dict[str, Any]
Fills = Fill | Mapping[type | str, Fill]


class Transform:
    """Base of the transforms. A subclass defines `transform`, and `make_params` if it draws.

    The inputs may lie in tuples, lists and dicts. Among several, it changes each Pillow image,
    `tv_tensors.Image` and `Mask`, and passes on the rest, such as a label. If none of them is an
    image, the first plain tensor of two or more dimensions counts as one.
    """

    _takes_arrays = False

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        return self.forward(*inputs, **named)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """What a call does. Several inputs come back as a tuple."""
        sample = packed((*inputs, *named.values()))
        if not isinstance(sample, tuple | list | dict):
            return self.transform(sample, self.make_params([sample]))
        leaves: list[Any] = []
        _mapped(leaves.append, sample)
        places = self._places(leaves)
        params = self.make_params([leaves[place] for place in places])
        for place in places:
            leaves[place] = self.transform(leaves[place], params)
        remaining = iter(leaves)
        return _mapped(lambda _: next(remaining), sample)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        """Draw what is random, once for all the images and masks of a sample."""
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        """Change one image or mask, as `params` say."""
        raise NotImplementedError(f"{type(self).__name__} must define transform() or forward()")

    def _places(self, leaves: list[Any]) -> list[int]:
        places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Image.Image | Marked)]
        if all(isinstance(leaves[place], Mask) for place in places):
            kinds = (Tensor, np.ndarray) if self._takes_arrays else (Tensor,)
            plain = (
                n for n, leaf in enumerate(leaves) if isinstance(leaf, kinds) and leaf.ndim > 1
            )
            places = sorted(places + [n for n in plain if n not in places][:1])
        if not places:
            size_of(leaves[0] if leaves else leaves)  # type: ignore[arg-type]
        return places

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class Sometimes(Transform):
    """A transform that acts with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(p)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        sample = packed((*inputs, *named.values()))
        if not isinstance(sample, tuple | list | dict):
            size_of(sample)  # so that a wrong input fails every time
        return super().forward(sample) if stream().random() < self.p else sample


def packed(inputs: tuple[Any, ...]) -> Any:
    return inputs[0] if len(inputs) == 1 else inputs


def _mapped(function: Callable[[Any], Any], sample: Any) -> Any:
    if isinstance(sample, dict):
        return {key: _mapped(function, value) for key, value in sample.items()}
    if not isinstance(sample, tuple | list):
        return function(sample)
    parts = [_mapped(function, part) for part in sample]
    return type(sample)(*parts) if hasattr(sample, "_fields") else type(sample)(parts)


def common_size(pictures: list[Any]) -> tuple[int, int]:
    if len(sizes := set(map(size_of, pictures))) > 1:
        raise ShapeError(f"an image and its mask must have the same size, not {sorted(sizes)}")
    return sizes.pop()


def fill_for(picture: Any, fill: Fills) -> Fill:
    """A dict has a fill for each class, or for "others". A colour means nothing to a mask."""
    if isinstance(fill, Mapping):
        own = (
            x for kind, x in fill.items() if isinstance(kind, type) and isinstance(picture, kind)
        )
        return next(own, fill.get("others", 0))
    return 0 if isinstance(picture, Mask) and np.size(fill) > 1 else fill  # type: ignore[arg-type]


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ArgumentError(f"the probability p must be from 0 to 1, not {p}")
    return p


def interval(
    name: str, bounds: float | Sequence[float], least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    """One number stands for the range from minus that to that."""
    ends = bounds if isinstance(bounds, Sequence | np.ndarray) else (-bounds, bounds)
    if np.shape(ends) != (2,) or not least <= ends[0] <= ends[1] <= most:
        raise ArgumentError(
            f"{name} must give a range (low, high) within {least:g} to {most:g}, not {bounds}"
        )
    return float(ends[0]), float(ends[1])
