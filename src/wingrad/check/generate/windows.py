"""Rules for operators that slide over images: convolution, pooling and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from wingrad.check.generate.draft import Draft, Value
from wingrad.check.generate.numbers import WITH_SPECIAL
from wingrad.check.generate.rules import rule


def images(draft: Draft, rank: int) -> tuple[int, ...]:
    batch, channels = draft.pick(1, 1, 1, 2, 2, 3, 5), draft.pick(draft.size(), 2 * draft.size(8))
    longest = {3: 65, 4: 33 if channels < 10 else 17}.get(rank, 6)
    sides = [min(draft.size(longest) + draft.pick(0, 2, 3), longest) for _ in range(rank - 2)]
    return batch, channels, *(sides[:1] * len(sides) if draft.chance(0.25) else sides)


_IMAGES: dict[str, Any] = {"ranks": (3, 3, 4, 4, 4, 4, 4, 4, 5), "shape": images}


def _by_axis(draft: Draft, x: Value, *options: int) -> list[int]:
    """Mostly the same for each axis, as fast paths want it."""
    chosen = [draft.pick(*options) for _ in x.shape[2:]]
    return chosen[:1] * len(chosen) if draft.chance(0.6) else chosen


def _window(draft: Draft, x: Value, kernel: Sequence[int], dilates: bool) -> dict[str, Any]:
    """Settings under which the kernel fits. Each padding is less than the kernel."""
    strides = draft.maybe(_by_axis(draft, x, 2, 2, 2, 3, 1))
    dilations = _by_axis(draft, x, 2, 2, 3, 1) if dilates and draft.chance(0.25) else None
    settings = {"strides": strides, "dilations": dilations}
    style = draft.pick("none", "none", "half", "half", "half", "any", "any", "auto", "auto")
    if style == "auto" and not dilations:
        return settings | {
            "auto_pad": draft.pick("SAME_UPPER", "SAME_LOWER", "SAME_LOWER", "VALID")
        }
    if style == "any":
        return settings | {"pads": [draft.between(0, size - 1) for size in [*kernel] * 2]}
    return settings | {"pads": [size // 2 for size in kernel] * 2 if style == "half" else None}


def _kernel(draft: Draft, x: Value, *options: int) -> list[int]:
    pairs = zip(_by_axis(draft, x, *options), x.shape[2:], strict=True)
    return [min(kernel, size + draft.pick(0, 0, 2)) for kernel, size in pairs]


def _groups(draft: Draft, x: Value) -> tuple[int, int]:
    """The number of groups, and of output channels in each."""
    channels = x.shape[1]
    divisors = [n for n in range(2, channels) if channels % n == 0]
    groups = draft.pick(1, 1, 1, channels, draft.pick(*divisors or [1]))
    if groups == 1:
        return 1, draft.pick(channels, draft.size(), draft.size())
    return groups, draft.pick(1, 1, 2) if groups == channels else draft.size(65 // groups)


@rule("Conv", weight=24, styles=WITH_SPECIAL, **_IMAGES)
def convolution(draft: Draft, operator: str, x: Value) -> Value:
    (groups, outputs), kernel = _groups(draft, x), _kernel(draft, x, 1, 1, 2, 3, 3, 3, 3, 4, 5, 7)
    shape = (groups * outputs, x.shape[1] // groups, *kernel)
    return draft.add(
        operator,
        x,
        draft.weight(shape, x, prod(shape[1:])),
        draft.weight(shape[:1], x) if draft.chance(0.65) else None,
        group=groups if groups > 1 else None,
        kernel_shape=draft.maybe(kernel),
        **_window(draft, x, kernel, dilates=True),
    )


@rule("ConvTranspose", weight=8, since=11, **_IMAGES)
def _transposed(draft: Draft, operator: str, x: Value) -> Value:
    (groups, outputs), kernel = _groups(draft, x), _by_axis(draft, x, 1, 2, 2, 3, 3, 4)
    window, outputs = _window(draft, x, kernel, dilates=True), min(outputs, 17)
    extra = None
    if window["strides"] and "auto_pad" not in window and draft.chance(0.6):
        extra = [draft.between(0, stride - 1) for stride in window["strides"]]
    return draft.add(
        operator,
        x,
        draft.weight((x.shape[1], outputs, *kernel), x, x.shape[1]),
        draft.weight([groups * outputs], x) if draft.chance(0.6) else None,
        group=groups if groups > 1 else None,
        output_padding=extra,
        **window,
    )


@rule("MaxPool AveragePool", weight=10, **_IMAGES)
@rule("LpPool", since=11, **_IMAGES)
def pooling(draft: Draft, operator: str, x: Value) -> list[Value]:
    kernel = _kernel(draft, x, 2, 2, 3, 3, 3, 1, 4, 5)
    window = _window(draft, x, kernel, dilates=draft.opset >= (10 if operator == "MaxPool" else 19))
    has_indices = operator == "MaxPool" and x.dtype.kind == "f" and draft.chance(0.1)
    return draft.add_several(
        1 + has_indices,
        operator,
        x,
        kernel_shape=kernel,
        ceil_mode=None
        if "auto_pad" in window or operator == "LpPool"
        else draft.maybe(1, probability=0.4),
        count_include_pad=draft.maybe(1, probability=0.4),
        p=draft.maybe(1, 3),
        **window,
    )


@rule("GlobalAveragePool GlobalMaxPool", weight=3, **_IMAGES)
def _global_pool(draft: Draft, operator: str, x: Value) -> Value:
    return draft.add(operator, x)


def _small_images(draft: Draft, rank: int) -> tuple[int, ...]:
    return (
        draft.size(2),
        draft.size(9),
        *(draft.size(13 if rank < 5 else 4) for _ in range(rank - 2)),
    )


@rule("Resize", weight=12, ranks=(3, 4, 4, 4, 4, 4, 5), shape=_small_images, since=11, kinds="f")
def _resize(draft: Draft, operator: str, x: Value) -> Value:
    mode = draft.pick(None, None, "linear", "linear", "linear", "cubic" if x.rank == 4 else None)
    factors = [n / 4 for n in _by_axis(draft, x, 8, 8, 8, 12, 6, 2, 3, 16, 10)]
    sizes = [
        max(int(n * f) + draft.pick(0, 0, 1), 1) for n, f in zip(x.shape[2:], factors, strict=True)
    ]
    empty = np.zeros(0, np.float32) if draft.opset < 13 else None
    target: dict[str, Any] = {"scales": np.array([1, 1, *factors], np.float32)}
    if draft.chance(0.5):
        target = {"scales": empty, "sizes": [*x.shape[:2], *sizes]}
    mappings = ("align_corners", "align_corners", "asymmetric", "asymmetric", "pytorch_half_pixel")
    return draft.add(
        operator,
        x,
        roi=empty,
        mode=mode,
        coordinate_transformation_mode=draft.maybe(*mappings, probability=0.7),
        nearest_mode=None
        if mode
        else draft.maybe("floor", "floor", "ceil", "round_prefer_ceil", probability=0.7),
        cubic_coeff_a=draft.maybe(-0.5, probability=0.3) if mode == "cubic" else None,
        **target,
    )


def _few_pixels(draft: Draft, rank: int) -> tuple[int, ...]:
    return draft.size(2), draft.size(3), draft.between(2, 7), draft.between(2, 7)


@rule("GridSample", ranks=(4,), shape=_few_pixels, kinds="f")
def _grid_sample(draft: Draft, operator: str, x: Value) -> Value:
    grid = draft.numbers.uniform(-1.3, 1.3, (x.shape[0], draft.size(3), draft.size(3), 2))
    padding, corners = draft.maybe("border", "reflection"), draft.maybe(1)
    return draft.add(
        operator, x, draft.give(grid.astype(x.dtype)), padding_mode=padding, align_corners=corners
    )
