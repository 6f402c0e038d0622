"""Transposed convolution, as one correlation for each phase of the stride."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from math import gcd, prod
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.arrays import (
    are_native,
    empty_channels_last,
    flat,
    images,
    planar,
    planar_pair,
)
from wingrad.backends.cpu.correlation import Correlation, Epilogue, Packed, Window
from wingrad.core.op import Array, Kernel, Writer
from wingrad.core.spec import Shape, Spec
from wingrad.ops.convolution import CONV_TRANSPOSE, Geometry

# Up to this many channels in all, the phases share vectors that each alone would leave half empty.
_MOST_MERGED_CHANNELS = 16


class _Phase(NamedTuple):
    """Every stride-th output of a transposed convolution along one axis.

    These outputs all meet the same few taps, in reverse, and so are a correlation of stride 1.
    No multiplication is spent on the zeros between the inputs.
    """

    outputs: slice
    size: int
    taps: slice
    kernel: int  # 0 where no tap reaches these outputs
    padding: int
    dilation: int


def _phases(size: int, kernel: int, stride: int, padding: int, dilation: int) -> Iterator[_Phase]:
    common = gcd(stride, dilation)
    for first in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (first + padding - tap * dilation) % stride == 0]
        last = max(taps, default=0)
        yield _Phase(
            outputs=slice(first, None, stride),
            size=len(range(first, size, stride)),
            taps=slice(last, None, -stride // common),
            kernel=len(taps),
            padding=(last * dilation - first - padding) // stride,
            dilation=dilation // common,
        )


class _Part(NamedTuple):
    """A phase of the rows crossed with one of the columns."""

    outputs: tuple[Any, ...]  # an index into the result
    taps: tuple[Any, ...]  # and one into the weight
    correlation: Correlation
    reads_padding: bool


class _Packed:
    """The packed weights of each part."""

    def __init__(self, parts: list[_Part], weights: list[Packed]) -> None:
        self.pairs = list(zip(parts, weights, strict=True))

    @cached_property
    def spoils_padding(self) -> bool:
        # Weights that are packed for tiles are finite.
        padded = (each for part, each in self.pairs if part.reads_padding and each.scales is None)
        return not all(np.isfinite(each.values).all() for each in padded)


def _swap_channels(weight: Array, groups: int) -> Array:
    """The planar weight with the roles of input and output channels exchanged in each group."""
    weight = planar(weight)
    by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    swapped = by_group.reshape(-1, *by_group.shape[2:])
    return swapped if 4 in swapped.strides[:2] else images(swapped)


def _has_nan_corner(x: Array) -> bool:
    height, width = x.shape[2:]
    return bool(np.isnan(x[:1, :, :: height - 1 or 1, :: width - 1 or 1]).any())


class Transposition:
    """The adjoint of a convolution by a weight of this shape, from `y` to the shape `output`."""

    def __init__(
        self, y: Shape, weight: Shape, output: Shape, geometry: Geometry, transforms_weights: bool
    ) -> None:
        self.groups = geometry.groups
        self._reference = partial(CONV_TRANSPOSE.reference, geometry=geometry, size=output[2:])
        window = Window.of(weight[2:], geometry.stride, geometry.padding, geometry.dilation)
        self.parts: list[_Part] = []
        self.unreached: list[tuple[Any, ...]] = []
        for phases in product(*map(_phases, planar_pair(output[2:], 1), *window)):
            outputs, sizes, taps, kernel, padding, dilation = zip(*phases, strict=True)
            if 0 in kernel:
                self.unreached.append((..., *outputs))
                continue
            correlation = Correlation(
                y[1],
                (*output[:2], *sizes),
                Window(kernel, (1, 1), padding, dilation),
                geometry.groups,
                geometry.algorithm,
                transforms_weights=transforms_weights,
                is_phase=window.stride != (1, 1),
            )
            margins = correlation.window.margins(planar_pair(y[2:], 1), sizes)
            reads_padding = any(map(any, margins))
            self.parts.append(_Part((..., *outputs), (..., *taps), correlation, reads_padding))
        self.can_merge_phases = (
            not self.unreached
            and geometry.groups == prod(geometry.dilation) == 1
            and output[1] < len(self.parts) * output[1] <= _MOST_MERGED_CHANNELS
        )
        self.form = (window, *((str(part.taps), part.correlation.form) for part in self.parts))

    def writer(
        self, shape: Shape, write: Callable[..., None], residual: int | None = None
    ) -> Writer:
        correlations = [part.correlation for part in self.parts]
        algorithm = "/".join(dict.fromkeys(each.algorithm for each in correlations))
        count = sum(each.multiplications for each in correlations)
        return Writer(empty_channels_last, shape, write, algorithm, residual, None, count)

    def pack(self, weight: Array) -> _Packed:
        swapped = _swap_channels(weight, self.groups)
        weights = [part.correlation.pack(swapped[part.taps]) for part in self.parts]
        if any(each.is_masked for each in weights):
            weights = [
                each if each.scales is None else part.correlation.pack_directly(swapped[part.taps])
                for part, each in zip(self.parts, weights, strict=True)
            ]
            weights = [replace(each, is_masked=True) for each in weights]
        return _Packed(self.parts, weights)

    def run(
        self, y: Array, weight: Array, packed: _Packed, result: Array, epilogue: Epilogue
    ) -> None:
        """Fill the planar `result`.

        The correlations pad `y` with zeros that are no terms of the transposed sum, and that would
        make NaN of a weight that is not finite. The reference serves such a weight.
        """
        if not self._attempt(images(y), weight, packed, result, epilogue):
            with np.errstate(all="ignore"):
                sums = self._reference(y, weight)
            _native.apply_epilogue(images(sums), result, *epilogue)

    def _attempt(
        self, y: Array, weight: Array, packed: _Packed, result: Array, epilogue: Epilogue
    ) -> bool:
        """False on a weight that is not finite. Outputs that no tap reaches get the epilogue."""
        # Such a NaN shows in a corner of the result, which is far less to read than the weights.
        # But an epilogue may hide it or be overwritten, and depthwise kernels skip some padding.
        is_plain = all(each is None for each in epilogue[1:])
        shows = is_plain and not any(part.correlation.is_depthwise for part in self.parts)
        if not shows and packed.spoils_padding:
            return False

        def taps_of(part: _Part) -> Array:
            taps: Array = _swap_channels(weight, self.groups)[part.taps]
            return taps

        for part, weights in packed.pairs:
            target, finish = result[part.outputs], epilogue.on(itemgetter(part.outputs))
            part.correlation.run(y, partial(taps_of, part), weights, target, finish)
            may_spoil = shows and part.reads_padding and weights.scales is None
            if may_spoil and _has_nan_corner(target) and packed.spoils_padding:
                return False
        for outputs in self.unreached:
            _native.apply_epilogue(None, result[outputs], *epilogue.on(itemgetter(outputs)))
        return True


def _run_as_channels(parts: list[_Part], y: Array, weight: Array, result: Array) -> bool:
    """Compute all the phases in one correlation, each as channels of its own.

    Their kernels are filled with zeros to a common size, and those would turn an infinity into a
    NaN that does not belong there. So this gives up, and returns False, on any such value.
    """
    windows = [part.correlation.window for part in parts]
    paddings = np.array([window.padding for window in windows])
    starts = paddings.max(0) - paddings
    ends = starts + [window.kernel for window in windows]
    swapped, channels = _swap_channels(weight, 1), result.shape[1]
    merged = np.zeros((len(parts), *swapped.shape[:2], *ends.max(0)), np.float32)
    for kernel, part, start, end in zip(merged, parts, starts, ends, strict=True):
        kernel[..., *map(slice, start, end)] = swapped[part.taps]
    merged = merged.reshape(-1, *merged.shape[2:])

    phases = empty_channels_last((len(y), len(merged), *parts[0].correlation.output[2:]))
    window = Window(merged.shape[2:], (1, 1), tuple(paddings.max(0).tolist()), (1, 1))
    correlation = Correlation(
        y.shape[1], phases.shape, window, 1, "direct", transforms_weights=True
    )
    correlation.run(y, merged.view, correlation.pack(merged), phases, Epilogue())
    if not np.isfinite(phases).all():
        return False
    for index, part in enumerate(parts):
        target = result[part.outputs]
        for channel in range(channels):  # NumPy is slow along an axis this short
            source = phases[:, index * channels + channel]
            target[:, channel] = source[:, : target.shape[2], : target.shape[3]]
    return True


@CONV_TRANSPOSE.kernel("cpu")
def _transpose(
    y: Spec, weight: Spec, *bias: Spec, geometry: Geometry, size: Shape
) -> Kernel | None:
    shape = (y.shape[0], weight.shape[1] * geometry.groups, *size)
    if not are_native(y, y.with_shape(shape)) or y.ndim > 4:
        return None
    transposition = Transposition(y.shape, weight.shape, shape, geometry, transforms_weights=True)
    parts = transposition.parts
    as_channels = transposition.can_merge_phases and not bias

    def write(result: Array, y: Array, weight: Array, bias: Array | None = None) -> None:
        if not (as_channels and _run_as_channels(parts, y, weight, planar(result))):
            epilogue = Epilogue(None if bias is None else flat(bias))
            transposition.run(y, weight, transposition.pack(weight), planar(result), epilogue)

    return transposition.writer(shape, write)
