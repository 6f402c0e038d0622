"""One sliding of a kernel over channels-last images: its algorithm, its weights and its launch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.activations import Activation
from wingrad.backends.cpu.arrays import (
    channels_last_order,
    copy_into,
    empty,
    empty_channels_last,
    flat,
    images,
    partial_sums,
    planar,
    planar_pair,
)
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.winograd.cost import Problem, choose_tile, cost, multiplications, suits_late_transform
from wingrad.winograd.tiles import COMPILED_TILES

Pair = tuple[int, int]

_FEW_CHANNELS = 16


class Window(NamedTuple):
    """Output (y, x) meets input `(y, x) * stride - padding + tap * dilation`, or else zero."""

    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    @classmethod
    def of(cls, kernel: Shape, stride: Shape, padding: tuple[Pair, ...], dilation: Shape) -> Window:
        """From the 1-D or 2-D attributes of an op."""
        before = planar_pair(tuple(pads[0] for pads in padding), 0)
        return cls(planar_pair(kernel, 1), planar_pair(stride, 1), before, planar_pair(dilation, 1))

    def margins(self, size: Shape, output: Shape) -> list[Pair]:
        """How far the windows reach before and after an input of this size, along each axis."""
        return [
            (max(before, 0), max((count - 1) * stride + (taps - 1) * gap - before + 1 - length, 0))
            for length, count, taps, stride, before, gap in zip(size, output, *self, strict=True)
        ]

    def turned(self) -> Window:
        """With rows and columns exchanged."""
        return Window(*((across, down) for down, across in self))


class Epilogue(NamedTuple):
    """`activation(result + bias + residual)`, computed while the result is in cache."""

    bias: Array | None = None
    residual: Array | None = None
    activation: Activation | None = None
    gate: Array | None = None  # in place of an activation: 0 where this is not positive

    def on(self, view: Callable[[Array], Array]) -> Epilogue:
        """For that view of the result."""
        residual, gate = (None if x is None else view(x) for x in (self.residual, self.gate))
        return Epilogue(self.bias, residual, self.activation, gate)


class Correlation:
    """Takes `inputs` channels to planar images of the shape `output`."""

    def __init__(
        self,
        inputs: int,
        output: Shape,
        window: Window,
        groups: int,
        algorithm: str,
        *,
        transforms_weights: bool,
        is_phase: bool = False,
    ) -> None:
        batch, outputs, height, width = output
        self.inputs, self.output, self.window, self.groups = inputs, output, window, groups
        self.is_depthwise = groups == inputs == outputs
        self.tile = None
        # TensorFlow and JAX export a sequence as one column, and the tiles are for rows.
        is_column = width == window.kernel[1] == 1 < window.kernel[0]
        self._problem = Problem(batch, height, width, inputs, outputs, window.kernel)
        if is_column:
            self._problem = Problem(batch, width, height, inputs, outputs, window.turned().kernel)
        if groups == 1 and not self.is_depthwise and window.stride == window.dilation == (1, 1):
            self.tile = choose_tile(
                self._problem,
                _native.lanes(),
                algorithm=algorithm,
                transforms_weights=transforms_weights,
                is_phase=is_phase,
            )
        self.is_winograd = self.tile is not None
        self.cost = cost(
            self._problem, self.tile, _native.lanes(), transforms_weights=transforms_weights
        )
        self._turns = is_column and self.tile is not None
        self._tile_index = COMPILED_TILES.index(self.tile) if self.tile else _native.DIRECT
        self._transforms_late = transforms_weights and suits_late_transform(
            self._problem, self.tile
        )
        # What tells this packing of a weight from any other.
        self.form = (self.tile, self._transforms_late, groups, _native.lanes())
        # With few channels, the direct kernels are fast only on whole rows of taps, which they can
        # read from an input that holds its own padding.
        self._pads_input = (
            inputs < _FEW_CHANNELS and groups == window.dilation[1] == 1 < window.kernel[1]
        ) and not (self.tile or self.is_depthwise)

    @property
    def algorithm(self) -> str:
        return "depthwise" if self.is_depthwise else str(self.tile or "direct")

    @property
    def multiplications(self) -> int:
        if self.tile is None:
            return multiplications(self._problem, None) // self.groups
        batch, height, width, inputs, outputs, _ = self._problem
        return batch * self.tile.points_needed_for(height, width) * inputs * outputs

    def pack(self, weight: Array) -> Array:
        """The weight, (outputs, inputs / groups, *kernel), in the order that the kernel reads."""
        if self.is_depthwise:
            return planar(weight).transpose(1, 2, 3, 0).flatten()
        return self._pack(weight, _native.DIRECT if self._transforms_late else self._tile_index)

    def _pack(self, weight: Array, tile: int) -> Array:
        is_usable = weight.strides[0] == 4 and weight.flags.aligned
        weight = self._turned(planar(weight) if is_usable else images(weight))
        packed = _native.allocate(_native.packed_size(weight, self.groups, tile))
        _native.pack_weights(weight, self.groups, tile, packed)
        return packed

    def run(
        self, x: Array, weight: Callable[[], Array], packed: Array, y: Array, epilogue: Epilogue
    ) -> None:
        """Write the correlation of `x` with `weight()`, which `packed` was made from, into `y`."""
        if self.is_depthwise and not np.isfinite(packed).all():
            x, window = self._with_padding(x)
            _native.convolve_depthwise(x, packed, y, window, *epilogue)
        elif not self.attempt(x, packed, y, epilogue):
            # A transform spreads a NaN or an infinity over its tile, and may overflow where the
            # sum would not. Both are rare enough to simply start again without it.
            self.run_directly(x, weight(), y, epilogue)

    def run_directly(self, x: Array, weight: Array, y: Array, epilogue: Epilogue) -> None:
        self._launch(x, self._pack(weight, _native.DIRECT), y, epilogue, _native.DIRECT)

    def attempt(self, x: Array, packed: Array, y: Array, epilogue: Epilogue) -> bool:
        """As `run`, but it gives False where Winograd's algorithm meets a non-finite value."""
        return self._launch(x, packed, y, epilogue, self._tile_index)

    def _launch(self, x: Array, packed: Array, y: Array, epilogue: Epilogue, tile: int) -> bool:
        x, window = self._input(x)
        if self._turns:
            y, epilogue = self._turned(y), epilogue.on(self._turned)
        if self.is_depthwise:
            _native.convolve_depthwise(x, packed, y, window, *epilogue)
            return True
        return _native.convolve(
            x, packed, y, window, self.groups, tile, self._transforms_late, *epilogue
        )

    def bind(
        self, x: Array, weight: Callable[[], Array], packed: Array, y: Array, epilogue: Epilogue
    ) -> Callable[[], object]:
        """`run`, for later. A channels-last `x` may change in between."""
        if self.tile or self._pads_input or (self.is_depthwise and not np.isfinite(packed).all()):
            return partial(self.run, x, weight, packed, y, epilogue)
        arguments = images(x), packed, y, self.window
        if self.is_depthwise:
            return partial(_native.convolve_depthwise, *arguments, *epilogue)
        return partial(_native.convolve, *arguments, self.groups, _native.DIRECT, False, *epilogue)

    def weight_gradient(self, x: Array, y_grad: Array) -> Array:
        """The gradient of the planar weight, channels-last."""
        x, window = self._input(x)
        y_grad = self._turned(images(y_grad))
        shape = (self.output[1], self.inputs // self.groups, *self.window.kernel)
        if self.is_depthwise:
            taps = self._depthwise_gradient(x, window, y_grad)
            if not np.isfinite(taps).all():
                taps = self._depthwise_gradient(*self._with_padding(x), y_grad)
            return taps.reshape(1, *window.kernel, self.inputs).transpose(3, 0, 1, 2)
        result = empty_channels_last(shape)
        values = flat(result, channels_last_order(4))
        if not _native.weight_gradient(x, y_grad, values, window, self.groups, self._tile_index):
            _native.weight_gradient(x, y_grad, values, window, self.groups, _native.DIRECT)
        return result

    def _depthwise_gradient(self, x: Array, window: Window, y_grad: Array) -> Array:
        sums = partial_sums(y_grad.size, self.inputs * prod(window.kernel))
        _native.depthwise_weight_gradient(x, y_grad, window, sums)
        with np.errstate(all="ignore"):
            taps: Array = sums.sum(0).astype(np.float32)
        return taps

    def _with_padding(self, x: Array) -> tuple[Array, Window]:
        """The depthwise kernels skip padding, whose zeros must make NaN of what is not finite."""
        x = planar(x)
        margins = self.window.margins(x.shape[2:], self.output[2:])
        top, left = (min(before, 0) for before in self.window.padding)
        padded = images(np.pad(x, ((0, 0), (0, 0), *margins)))
        return padded, self.window._replace(padding=(top, left))

    def _turned(self, array: Array) -> Array:
        return array.swapaxes(2, 3) if self._turns else array

    def _input(self, x: Array) -> tuple[Array, Window]:
        if not self._pads_input:
            return self._turned(images(x)), self.window.turned() if self._turns else self.window
        x = planar(x)
        kernel, stride, (top, left), dilation = self.window
        start, width = max(left, 0), x.shape[3]
        end = max((self.output[3] - 1) * stride[1] + kernel[1] - left, width) + start
        padded = empty((*x.shape[:3], end), channels_last_order(4))
        padded[..., :start] = padded[..., start + width :] = 0
        copy_into(padded[..., start : start + width], x)
        return padded, Window(kernel, stride, (top, left - start), dilation)
