"""Chains of transforms, and choices among them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from wingrad.data.randomness import stream
from wingrad.data.transforms.base import Params, Transform, packed, probability
from wingrad.errors import ArgumentError

Step = Callable[..., Any]


class Compose(Transform):
    """One transform after another. Several inputs go to each as separate arguments."""

    def __init__(self, transforms: Iterable[Step]) -> None:
        self.transforms = list(transforms)
        for transform in self.transforms:
            if isinstance(transform, type) and issubclass(transform, Transform):
                raise ArgumentError(f"write {transform.__name__}(), with its brackets")

    def forward(self, *inputs: Any, **named: Any) -> Any:
        inputs = (*inputs, *named.values())
        sample = packed(inputs)
        for transform in self._chosen():
            sample = transform(*sample) if len(inputs) > 1 else transform(sample)
        return sample

    def _chosen(self) -> Iterable[Step]:
        return self.transforms


class RandomApply(Compose):
    """All of the transforms with probability `p`, and otherwise none."""

    def __init__(self, transforms: Iterable[Step], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability(p)

    def _chosen(self) -> Iterable[Step]:
        return self.transforms if stream().random() < self.p else ()


class RandomChoice(Compose):
    """One of the transforms, with chances in proportion to `p`, or by default equal."""

    def __init__(self, transforms: Iterable[Step], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        self.p = [1.0] * len(self.transforms) if p is None else list(p)
        if len(self.p) != len(self.transforms) or not any(self.p) or min(self.p) < 0:
            raise ArgumentError(f"p needs a weight of 0 or more for each transform, unlike {p}")

    def _chosen(self) -> Iterable[Step]:
        return [self.transforms[stream().choice(len(self.p), p=np.divide(self.p, sum(self.p)))]]


class RandomOrder(Compose):
    """All of the transforms, shuffled for each sample."""

    def _chosen(self) -> Iterable[Step]:
        return [self.transforms[number] for number in stream().permutation(len(self.transforms))]


class Identity(Compose):
    """Gives its inputs back, as one side of a choice may."""

    def __init__(self) -> None:
        super().__init__([])


class Lambda(Transform):
    """Any function as a transform. One input goes to it whole, whatever it is.

    Of several, it gets each image and mask in turn, or only those of the classes `types`.
    """

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        self.lambd, self.types = lambd, types

    def forward(self, *inputs: Any, **named: Any) -> Any:
        inputs = (*inputs, *named.values())
        is_whole = len(inputs) == 1 and not self.types
        return self.lambd(inputs[0]) if is_whole else super().forward(*inputs)

    def transform(self, inpt: Any, params: Params) -> Any:
        return self.lambd(inpt) if isinstance(inpt, self.types or object) else inpt
