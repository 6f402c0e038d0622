"""Transposed convolution, as one correlation for each phase of the stride."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.convolution import are_images, planar_shape
from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import packed_for, shares
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.kernels import native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.slicewise import SliceBySlice, correlation_for
from wingrad.backends.cpu.views import View, channels_last
from wingrad.backends.cpu.volumes import Depth, as_slices
from wingrad.backends.cpu.window import Window
from wingrad.core.dim import equal
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.ops.convolution import CONV_TRANSPOSE, Geometry
from wingrad.ops.fused import FUSED_CONV_TRANSPOSE, Formula
from wingrad.ops.slicing import WHOLE, Span

# Up to this many channels in all, the phases share vectors that each alone would leave half empty.
_MOST_MERGED_CHANNELS = 16

Spans = tuple[Span, ...]  # for the depth if there is one, the height and the width


class _Phase(NamedTuple):
    """Every stride-th output of a transposed convolution along one axis.

    These outputs all meet the same few taps, in reverse, and so are a correlation of stride 1.
    No multiplication is spent on the zeros between the inputs.
    """

    outputs: Span
    size: int
    taps: Span
    kernel: int  # 0 where no tap reaches these outputs
    padding: int
    dilation: int


def _phases(size: int, kernel: int, stride: int, padding: int, dilation: int) -> Iterator[_Phase]:
    common = gcd(stride, dilation)
    for first in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (first + padding - tap * dilation) % stride == 0]
        last = max(taps, default=0)
        yield _Phase(
            outputs=Span(first, None, stride),
            size=len(range(first, size, stride)),
            taps=Span(last, None, -stride // common),
            kernel=len(taps),
            padding=(last * dilation - first - padding) // stride,
            dilation=dilation // common,
        )


class _Part(NamedTuple):
    """A phase of each axis."""

    outputs: Spans
    taps: Spans
    correlation: Correlation | SliceBySlice


@dataclass(frozen=True)
class _Transposition:
    parts: tuple[_Part, ...]
    unreached: tuple[Spans, ...]  # outputs that get only the epilogue
    groups: int

    @property
    def correlations(self) -> list[Correlation | SliceBySlice]:
        return [part.correlation for part in self.parts]

    @property
    def packed_size(self) -> int:
        return sum(each.packed_size for each in self.correlations)

    def swapped(self, launches: Launches, weight: View) -> View:
        """The planar weight with the roles of input and output channels exchanged in each group."""
        inputs, outputs, *kernel = weight.planar().shape
        by_group = launches.reshape(weight, self.groups, inputs // self.groups, outputs, *kernel)
        shape = self.groups * outputs, inputs // self.groups, *kernel
        return launches.reshape(by_group.permuted(0, 2, 1, *range(3, by_group.ndim)), *shape)

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        swapped = self.swapped(launches, weight)
        swapped = swapped if swapped.strides[0] == 1 else launches.images(swapped)
        for part, own in zip(self.parts, shares(packed, self.correlations), strict=True):
            part.correlation.pack(launches, _within(part.taps, swapped), own, findings)

    def run(
        self,
        launches: Launches,
        y: View,
        weight: View,
        packed: View,
        findings: View,
        x: View,
        epilogue: Epilogue,
    ) -> None:
        for part, own in zip(self.parts, shares(packed, self.correlations), strict=True):
            has_tiles = part.correlation.tile is not None  # only they read the weight again
            taps = _within(part.taps, self.swapped(launches, weight)) if has_tiles else weight
            target, finish = _on(part.outputs, x, epilogue)
            part.correlation.run(launches, y, taps, own, findings, target, finish)
        for outputs in self.unreached:
            target, finish = _on(outputs, x, epilogue)
            _finish(launches, target, None, finish)


def _within(spans: Spans, view: View) -> View:
    return view.sliced((WHOLE, WHOLE, *spans))


def _on(outputs: Spans, x: View, epilogue: Epilogue) -> tuple[View, Epilogue]:
    return _within(outputs, x), epilogue.on(partial(_within, outputs))


def _finish(launches: Launches, x: View, sums: View | None, epilogue: Epilogue) -> None:
    images = partial(as_slices, launches)
    finish = epilogue.on(images).arguments()
    launches.add("apply_epilogue", images(x), sums and images(sums), finish)


@lru_cache(maxsize=4096)
def _transposition(
    y: Shape, weight: Shape, x: Shape, geometry: Geometry, packs_once: bool, lanes: int
) -> _Transposition:
    y, x, sliding = planar_shape(y), planar_shape(x), (weight[2:], *geometry[:3])
    window, depth = Window.of(*sliding), Depth.of(*sliding)
    axes = [*([depth] if depth else []), *zip(*window, strict=True)]
    parts, unreached = [], []
    for phases in product(*(_phases(size, *axis) for size, axis in zip(x[2:], axes, strict=True))):
        outputs, sizes, taps, kernel, padding, dilation = zip(*phases, strict=True)
        if 0 in kernel:
            unreached.append(outputs)
            continue
        correlation = correlation_for(
            y,
            (*x[:2], *sizes),
            Window(kernel[-2:], (1, 1), padding[-2:], dilation[-2:]),
            depth and Depth(kernel[0], 1, padding[0], dilation[0]),
            geometry.groups,
            geometry.algorithm,
            transforms_weights=not packs_once,
            is_phase=prod(geometry.stride) > 1,
        )
        if geometry.is_summed and isinstance(correlation, Correlation):
            correlation = replace(correlation, is_summed=True)
        parts.append(_Part(outputs, taps, correlation))
    return _Transposition(tuple(parts), tuple(unreached), geometry.groups)


def _run_as_channels(
    launches: Launches, method: _Transposition, y: View, weight: View, x: View
) -> View:
    """Compute all the phases in one correlation, each as channels of its own.

    Their kernels are filled with zeros to a common size, and those would turn an infinity into a
    NaN that does not belong there. The flag that this returns is set if there is any such value.
    """
    windows = [each.window for each in method.correlations if isinstance(each, Correlation)]
    channels = x.shape[1]
    top, left = (max(window.padding[axis] for window in windows) for axis in (0, 1))
    places = [
        [
            Span(most - own, most - own + taps)
            for most, own, taps in zip((top, left), each.padding, each.kernel, strict=True)
        ]
        for each in windows
    ]
    height, width = (max(place[axis].stop or 0 for place in places) for axis in (0, 1))
    merged = launches.empty((len(windows) * channels, y.shape[1], height, width), channels_last(4))
    launches.copy(launches.filled(0), merged)
    for index, (part, place) in enumerate(zip(method.parts, places, strict=True)):
        target = merged.narrowed(0, index * channels, channels).on_planes(*place)
        launches.copy(method.swapped(launches, weight).on_planes(*part.taps), target)

    size = x.on_planes(*method.parts[0].outputs).shape[2:]
    phases = launches.empty((x.shape[0], merged.shape[0], *size), channels_last(4))
    window = Window((height, width), (1, 1), (top, left), (1, 1))
    correlation = Correlation.direct(y.shape[1], merged.shape[0], window)
    correlation.run(
        launches, y, merged, *packed_for(launches, correlation, merged), phases, Epilogue()
    )
    for index, part in enumerate(method.parts):
        target = x.on_planes(*part.outputs)
        source = phases.narrowed(1, index * channels, channels)
        launches.copy(source._replace(shape=target.shape), target)
    flag, lines = launches.filled(0, (1,)), x.shape[0] * size[0]
    values = launches.rows(phases.permuted(0, 2, 3, 1), lines, size[1] * merged.shape[0])
    launches.add("flag_non_finite", values, flag)
    return flag


def _by_reference(geometry: Geometry, y: Array, weight: Array, sums: Array) -> None:
    sums[...] = CONV_TRANSPOSE.reference(y, weight, geometry=geometry, size=sums.shape[2:])


@native(CONV_TRANSPOSE, FUSED_CONV_TRANSPOSE, accepts=are_images)
def _transpose(
    launches: Launches,
    y: View,
    weight: View,
    bias: View | None = None,
    *others: View,
    geometry: Geometry,
    size: Shape,
    activation: Formula | None = None,
    packs_once: bool = False,
) -> View:
    shape = launches.site.specs[0].shape
    epilogue = Epilogue.of(launches, bias, others, activation)
    over = others[-1] if epilogue.residual else None
    x = target = launches.result(channels_last(len(shape)), over=over, may_have_gaps=True)
    # A phase's slices must be evenly spaced from one sample to the next, which may take some more.
    if x.ndim == 5 and shape[0] != 1 and not equal(shape[2] % geometry.stride[0], 0):
        slices = -(-shape[2] // geometry.stride[0]) * geometry.stride[0]
        target = launches.empty((*shape[:2], slices, *shape[3:]), channels_last(5))

    problem = y.shape, weight.shape, target.shape, geometry, packs_once, _native.lanes()
    method: _Transposition = launches.choose(_transposition, *problem)
    launches.algorithm = "/".join(dict.fromkeys(each.algorithm for each in method.correlations))
    launches.multiplications = sum(each.multiplications for each in method.correlations)

    is_plain = not (bias or method.unreached) and geometry.groups == prod(geometry.dilation) == 1
    if is_plain and x.ndim < 5 and shape[1] < len(method.parts) * shape[1] <= _MOST_MERGED_CHANNELS:
        not_finite = _run_as_channels(launches, method, y, weight, x.planar())
    else:
        packed, findings = packed_for(launches, method, weight)
        images, not_finite = launches.images(y), findings.narrowed(0, 1, 1)
        with launches.only_if(not_finite, False):
            finish = epilogue if target is x else Epilogue()
            method.run(launches, images, weight, packed, findings, target.planar(), finish)
            if target is not x:
                _finish(launches, x, target.narrowed(2, 0, shape[2]), epilogue)
    # The correlations pad `y` with zeros that are no terms of the transposed sum, and that would
    # make NaN of a weight that is not finite.
    with launches.only_if(not_finite, True):
        sums = launches.empty(shape, channels_last(len(shape)))
        exact = launches.choose(Geometry._make, geometry)
        launches.call(partial(_by_reference, exact), y, weight, sums)
        _finish(launches, x, sums, epilogue)
    return x
