"""One sliding of a kernel over channels-last images: its algorithm, its weights and its launch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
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
from wingrad.winograd import locality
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


@dataclass
class Packed:
    """A weight in the order that a kernel reads, and what packing learnt about it."""

    values: Array
    is_masked: bool = False  # it has zeros by design, so no bit may depend on what they hide
    scales: Array | None = None  # None unless it is packed for tiles. See winograd/locality.py.
    threshold: float = 0.0
    direct: Packed | None = None  # for the pixels of doubtful tiles, once there are any


class Correlation:
    """Takes `inputs` channels to planar images of the shape `output`.

    Taps beyond the first `solid` along each axis may be zeros that fill a smaller kernel.
    """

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
        solid: Pair | None = None,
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
        down, across = solid or window.kernel
        self._solid = (across, down) if self._turns else (down, across)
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

    def pack(self, weight: Array) -> Packed:
        """The weight, (outputs, inputs / groups, *kernel), in the order that the kernel reads."""
        if self.is_depthwise:
            return Packed(planar(weight).transpose(1, 2, 3, 0).flatten())
        return self.pack_for_tiles(weight) or self.pack_directly(weight)

    def pack_for_tiles(self, weight: Array, filling: int = 0) -> Packed | None:
        """None for a weight that is masked or uneven. Its `filling` zeros are no mask."""
        if self.tile is None:
            return None
        limits, scales = locality.limits_for(self.tile), np.empty(2 * self.inputs, np.float32)
        tile = _native.DIRECT if self._transforms_late else self._tile_index
        values, zeros, contrast = self._pack(weight, tile, scales)
        if zeros - filling > locality.chance_zeros(weight.size) or contrast > limits.most_contrast:
            return None
        direct = Packed(values) if self._transforms_late else None
        return Packed(values, False, scales, limits.threshold(contrast), direct)

    def pack_directly(self, weight: Array) -> Packed:
        values, zeros, _ = self._pack(weight, _native.DIRECT, None)
        return Packed(values, is_masked=zeros > locality.chance_zeros(weight.size))

    def _pack(self, weight: Array, tile: int, scales: Array | None) -> tuple[Array, int, float]:
        is_usable = weight.strides[0] == 4 and weight.flags.aligned
        weight = self._turned(planar(weight) if is_usable else images(weight))
        values = _native.allocate(_native.packed_size(weight, self.groups, tile))
        return values, *_native.pack_weights(weight, self.groups, tile, values, self._solid, scales)

    def run(
        self, x: Array, weight: Callable[[], Array], packed: Packed, y: Array, epilogue: Epilogue
    ) -> None:
        """Write the correlation of `x` with `weight()`, which `packed` was made from, into `y`."""
        if self.is_depthwise:
            is_finite = np.isfinite(packed.values).all()
            x, window = self._input(x) if is_finite else self._with_padding(x)
            _native.convolve_depthwise(x, packed.values, y, window, *epilogue)
        elif packed.scales is None:
            self._bind_directly(x, packed, y, epilogue)()
        else:
            self.bind(x, weight, packed, y, epilogue)()

    def bind(
        self, x: Array, weight: Callable[[], Array], packed: Packed, y: Array, epilogue: Epilogue
    ) -> Callable[[], object]:
        """`run`, for later. A channels-last `x` may change in between."""
        if packed.scales is not None:
            x = images(x)
            fill_in = partial(self.fill_in, x, weight, packed, y, epilogue)
            return self.bind_tiles(x, packed, y, epilogue, fill_in)
        if self._pads_input or (self.is_depthwise and not np.isfinite(packed.values).all()):
            return partial(self.run, x, weight, packed, y, epilogue)
        if self.is_depthwise:
            arguments = images(x), packed.values, y, self.window
            return partial(_native.convolve_depthwise, *arguments, *epilogue)
        return self._bind_directly(x, packed, y, epilogue)

    def bind_tiles(
        self,
        x: Array,
        packed: Packed,
        y: Array,
        epilogue: Epilogue,
        fill_in: Callable[[Array], None],
    ) -> Callable[[], None]:
        """Writes the tiles that pass the test, and gives `fill_in` the pixels of the others."""
        assert packed.scales is not None
        x, window = self._input(x)
        y, epilogue = self._output(y, epilogue)
        tiling = self._tile_index, self._transforms_late, self._solid
        arguments = x, packed.values, y, window, *tiling, packed.scales, packed.threshold
        convolve, pixels = partial(_native.convolve_tiles, *arguments, *epilogue), y[:, 0].size

        def run() -> None:
            if convolve(doubtful := np.zeros(pixels, bool)):
                fill_in(np.flatnonzero(doubtful))

        return run

    def fill_in(
        self,
        x: Array,
        weight: Callable[[], Array],
        packed: Packed,
        y: Array,
        epilogue: Epilogue,
        pixels: Array,
    ) -> None:
        """Write the `pixels` that tiles have left out, by direct convolution."""
        packed.direct = packed.direct or self.pack_directly(weight())
        self._bind_directly(x, packed.direct, y, epilogue, pixels)()

    def _bind_directly(
        self, x: Array, packed: Packed, y: Array, epilogue: Epilogue, pixels: Array | None = None
    ) -> Callable[[], None]:
        x, window = self._input(x)
        y, epilogue = self._output(y, epilogue)
        # Skipping zeros orders a sum by all of its inputs, and masked ones would show in last bits.
        arguments = x, packed.values, y, window, self.groups, not packed.is_masked, pixels
        return partial(_native.convolve, *arguments, *epilogue)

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

    def _output(self, y: Array, epilogue: Epilogue) -> tuple[Array, Epilogue]:
        return (self._turned(y), epilogue.on(self._turned)) if self._turns else (y, epilogue)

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
