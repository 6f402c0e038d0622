"""A 3-D convolution as a sum of 2-D ones, for the kernels that know no depth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.forms import shares
from wingrad.backends.cpu.formulas import Epilogue
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, channels_last
from wingrad.backends.cpu.volumes import Depth, as_slices
from wingrad.backends.cpu.window import Window
from wingrad.core.dim import deferred
from wingrad.core.spec import Shape
from wingrad.ops.slicing import WHOLE


@dataclass(frozen=True)
class SliceBySlice:
    """Each tap in depth is a correlation of all slices, and adds its result to those before it."""

    flat: Correlation
    depth: Depth
    tile = None

    @property
    def algorithm(self) -> str:
        return self.flat.algorithm

    @property
    def multiplications(self) -> int:
        return self.depth.kernel * self.flat.multiplications

    @property
    def packed_size(self) -> int:
        return self.depth.kernel * self.flat.packed_size

    def _each(self, weight: View, packed: View) -> zip[tuple[View, View]]:
        taps = [weight.sliced((WHOLE, WHOLE, tap)) for tap in range(self.depth.kernel)]
        return zip(taps, shares(packed, [self.flat] * len(taps)), strict=True)

    def _slices_at(self, launches: Launches, x: View, tap: int, count: int) -> View:
        """What each of `count` output slices meets at a tap."""
        stride, shift = self.depth.stride, tap * self.depth.dilation - self.depth.padding
        if stride == 1 and shift == 0 and count == x.shape[2]:
            return as_slices(launches, x)
        start = deferred(min, max(-(shift // stride), 0), count)
        stop = deferred(max, deferred(min, (x.shape[2] - 1 - shift) // stride + 1, count), start)
        slices = launches.empty((*x.shape[:2], count, *x.shape[3:]), channels_last(5))
        source = x.narrowed(2, start * stride + shift, stop - start)
        strides = (*x.strides[:2], x.strides[2] * stride, *x.strides[3:])
        launches.copy(source._replace(strides=strides), slices.narrowed(2, start, stop - start))
        launches.copy(zero := launches.filled(0), slices.narrowed(2, 0, start))
        launches.copy(zero, slices.narrowed(2, stop, count - stop))
        return as_slices(launches, slices)

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None:
        for taps, own in self._each(weight, packed):
            self.flat.pack(launches, taps, own, findings)

    def run(
        self,
        launches: Launches,
        x: View,
        weight: View,
        packed: View,
        findings: View,
        y: View,
        epilogue: Epilogue,
    ) -> None:
        x, sums = launches.images(x), as_slices(launches, y)
        epilogue = epilogue.on(lambda view: as_slices(launches, view))
        for tap, (taps, own) in enumerate(self._each(weight, packed)):
            step = Epilogue(residual=sums) if tap else Epilogue(epilogue.bias, epilogue.residual)
            if tap + 1 == self.depth.kernel:
                step = step._replace(activation=epilogue.activation, operands=epilogue.operands)
            slices = self._slices_at(launches, x, tap, y.shape[2])
            self.flat.run(launches, slices, taps, own, findings, sums, step)

    def weight_gradient(self, launches: Launches, x: View, y_grad: View) -> View:
        flat, x, grads = self.flat, launches.images(x), as_slices(launches, y_grad)
        shape = flat.outputs, flat.inputs // flat.groups, self.depth.kernel, *flat.window.kernel
        result = launches.empty(shape, channels_last(5))
        for tap in range(self.depth.kernel):
            slices = self._slices_at(launches, x, tap, y_grad.shape[2])
            taps = flat.weight_gradient(launches, slices, grads)
            launches.copy(taps, result.sliced((WHOLE, WHOLE, tap)))
        return result


def correlation_for(
    x: Shape, y: Shape, window: Window, depth: Depth | None, *settings: Any, **options: Any
) -> Correlation | SliceBySlice:
    """As `Correlation.cheapest`, but also for volumes whose slices are depthwise."""
    if depth is not None:
        x_flat, y_flat = ((each[0] * y[2], each[1], *each[3:]) for each in (x, y))
        flat = Correlation.cheapest(x_flat, y_flat, window, None, *settings, **options)
        if flat.is_depthwise:
            return SliceBySlice(flat, depth)
    return Correlation.cheapest(x, y, window, depth, *settings, **options)
