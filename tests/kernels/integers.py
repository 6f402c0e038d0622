"""Random integer products, and what int64 arithmetic makes of them."""

import numpy as np

import wingrad as wg
from wingrad.ops.convolution import Geometry
from wingrad.ops.fused_integer import Levels, Requantization

DTYPES = (np.uint8, np.int8)


def exact_conv(x, weight, x_zero, weight_zero, geometry):
    stride, padding, dilation, groups, *_ = geometry
    x = np.pad(x.astype(np.int64) - int(x_zero), ((0, 0), (0, 0), *padding))
    weight = (weight.astype(np.int64).T - weight_zero.astype(np.int64)).T
    reach = [d * (k - 1) + 1 for k, d in zip(weight.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, x.ndim)))
    windows = windows[(..., *[slice(None, None, step) for step in (*stride, *dilation)])]
    size = windows.shape[2 : x.ndim]
    patches = windows.reshape(len(x), groups, weight.shape[1], np.prod(size), -1)
    filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return np.einsum("ngcpt,gfct->ngfp", patches, filters).reshape(len(x), -1, *size)


class Draws:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, largest):
        return int(self.rng.integers(1, largest + 1))

    def level(self, dtype, *shape):
        return self.rng.integers(0, 256, shape, np.uint8).view(dtype)

    def levels(self, dtype, zero, *shape):
        """Near their zero point with some outliers, anywhere, or at the ends; in any order."""
        limits, order = np.iinfo(dtype), self.rng.permutation(len(shape))
        noise = self.rng.standard_t(3, np.take(shape, order)).transpose(np.argsort(order))
        spread = self.pick(8, 20, 20, 100, 1e6)
        return (int(zero) + spread * noise).clip(limits.min, limits.max).astype(dtype)

    def factors(self, x_shape, weight_shape, filters):
        x_type, weight_type = self.pick(*DTYPES), self.pick(*DTYPES)
        x_zero = self.pick(x_type(np.iinfo(x_type).min), self.level(x_type))
        middle = np.full(filters, 128 * (weight_type is np.uint8), weight_type)
        weight = self.levels(weight_type, middle[0], *weight_shape)
        zeros = self.pick(middle, middle, self.level(weight_type, filters))
        return self.levels(x_type, x_zero, *x_shape), weight, x_zero, zeros

    def convolution(self, kind):
        rank, size = 2 if kind == "tiles" else self.pick(1, 2, 2), self.size
        groups, channels, filters = {
            "dense": (1, size(self.pick(4, 70)), size(self.pick(20, 140))),
            "grouped": (size(12) + 1, size(9), size(self.pick(4, 20)) + 1),
            "depthwise": (size(self.pick(9, 140)) + 1, 1, 1),
            "tiles": (1, 2 * size(self.pick(4, 80)), size(self.pick(9, 80))),
        }[kind]
        kernel, stride, dilation = ((*(size(most) for _ in range(rank)),) for most in (4, 3, 2))
        if kind == "tiles":
            kernel, stride, dilation = (3, 3), (1, 1), (1, 1)
        padding = tuple((size(4) - 1, size(4) - 1) for _ in range(rank))
        algorithm = "winograd" if kind == "tiles" else "direct"
        geometry = Geometry(stride, padding, dilation, groups, algorithm)
        image = [reach + size(12 if rank == 2 else 90) - 1 for reach in geometry.reach(kernel)]
        shapes = (size(2), groups * channels, *image), (groups * filters, channels, *kernel)
        return self.factors(*shapes, groups * filters), geometry

    def _rounding(self):
        dtype = self.pick(wg.uint8, wg.int8)
        first = np.iinfo(dtype.numpy).min
        zero = first + self.size(256) - 1
        bounds = self.pick(first, zero), self.pick(first + 255, min(zero + 40, first + 255))
        return Levels(dtype, float(np.float32(self.pick(1, 2, 0.7))), zero, *bounds)

    def requantization(self, shape):
        """With the residual and the table that it takes."""
        product, *sum_of = (self._rounding() for _ in range(3))
        parts = self.pick([product], [product, *sum_of], [None, *sum_of])
        steps, others = Requantization(*parts, has_table=self.pick(False, True)), []
        if added := steps.residual:
            others.append(self.levels(added.dtype.numpy, added.zero_point, *shape))
        if steps.has_table:
            others.append(self.level(self.pick(*DTYPES), 256))
        return steps, others
