"""Random calls of every native kernel. Run as a script, it is a fuzzer.

Each array touches a page that may be neither read nor written, so that a stray access ends the
process where it would otherwise pass unseen.
"""

import ctypes
import faulthandler
import mmap
import sys
from collections import Counter
from math import prod

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.winograd.tiles import COMPILED_TILES

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

EXTREMES = (0, -1, 1, 2, 5, 2**30 - 1, -(2**30), 2**31, 2**63 - 1, -(2**63), 2**70)


class Calls:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, largest=9):
        return self.pick(1, *self.rng.integers(1, largest + 1, 4).tolist())

    def array(self, *shape, dtype=np.float32):
        size, page = prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
        end = page + -(-size // page) * page
        memory = np.frombuffer(mmap.mmap(-1, end + page, mmap.MAP_PRIVATE), np.uint8)
        for fence in (0, end):
            assert _mprotect(memory.ctypes.data + fence, page, 0) == 0
        start = self.pick(page, end - size, end - size)
        return memory[start : start + size].view(dtype).reshape(shape)

    def strided(self, shape, innermost):
        """Contiguous along one axis, with the others in any order and direction."""
        others = [axis for axis in self.rng.permutation(4) if axis != innermost]
        order = (*self.pick(others, sorted(others)), innermost)
        array = self.array(*(shape[axis] for axis in order)).transpose(np.argsort(order))
        return np.flip(array, others[: self.pick(0, 0, 1, 3)])

    def valid(self, name):
        """Arguments that `name` accepts. The window need not suit the images' sizes."""
        pick, size, array, strided = self.pick, self.size, self.array, self.strided
        batch, channels, rows, depth = size(3), size(70), size(pick(9, 400)), size(pick(9, 300))
        tile = pick(_native.DIRECT, pick(*range(len(COMPILED_TILES))))
        if name == "convolve":
            tile = _native.DIRECT
        elif name == "convolve_tiles":
            tile = pick(*range(len(COMPILED_TILES)))
        groups, kernel = size(3), (size(4), size(4))
        stride, dilation = ((pick(1, 1, 2, 3), pick(1, 1, 2, 3)) for _ in range(2))
        if tile != _native.DIRECT:
            groups, kernel, stride, dilation = 1, COMPILED_TILES[tile].taps, (1, 1), (1, 1)
        window = (kernel, stride, (size(6) - 3, size(6) - 3), dilation)
        weight = (groups * size(pick(9, 140)), size(pick(9, 140)), *kernel)
        given, made = (size(), size(20)), (size(), size(20))
        solid = pick(kernel, (size(kernel[0]), size(kernel[1])))
        activation = (pick(*_native.Unary), 0.0, 1.0)

        def images(channels, size):
            return strided((batch, channels, *size), 1)

        def matrices(rows, columns, innermost=None):
            return strided((batch, groups, rows, columns), innermost or pick(2, 3))

        def each(count, *shape):
            return [array(*shape) for _ in range(count)]

        def epilogue(channels, residual):
            ending = pick((None, None), (activation, None), (None, residual))
            return pick(None, array(channels)), pick(None, residual), *ending

        def packed(tile=tile):
            return array(_native.packed_size(array(*weight), groups, tile))

        def sums(results):
            return array(size(5), results, dtype=np.float64)

        def update(coefficients, states):
            return (
                array(coefficients, dtype=np.float64),
                each(2 + states, rows),
                each(1 + states, rows),
            )

        inputs, outputs = (groups * weight[1], weight[0])
        if "depthwise" in name or "pool" in name:
            inputs = outputs = channels
        x, y = images(inputs, given), images(outputs, made)
        x[...] = self.rng.random(x.shape) < pick(0.4, 1)  # some kernels skip zeros
        match name:
            case "pack_weights":
                weights = strided(weight, pick(0, 1))
                weights[...] = pick(0, 1)
                scales = pick(None, array(2 * inputs)) if groups == 1 else None
                return weights, groups, tile, packed(), solid, scales
            case "convolve":
                ending = epilogue(outputs, images(outputs, made))
                pixels = array(rows, dtype=np.int64)
                pixels[:] = np.sort(self.rng.integers(batch * prod(made), size=rows))
                return (
                    x,
                    packed(),
                    y,
                    window,
                    groups,
                    pick(False, True),
                    pick(None, pixels),
                    *ending,
                )
            case "convolve_tiles":
                ending = epilogue(outputs, images(outputs, made))
                late, scales = pick(False, True), array(2 * inputs)
                scales[:] = pick(0, 1, 1)
                weights = packed(_native.DIRECT if late else tile)
                tiling = tile, late, solid, scales, pick(1e-3, 0.1, 10.0)
                return (
                    x,
                    weights,
                    y,
                    window,
                    *tiling,
                    *ending,
                    array(batch * prod(made), dtype=bool),
                )
            case "convolve_depthwise":
                ending = epilogue(outputs, images(outputs, made))
                return x, array(channels * prod(kernel)), y, window, *ending
            case "apply_epilogue":
                return (
                    pick(None, images(outputs, made)),
                    y,
                    *epilogue(outputs, images(outputs, made)),
                )
            case "weight_gradient":
                return x, y, array(prod(weight)), window, groups, tile
            case "depthwise_weight_gradient":
                return x, y, window, sums(channels * prod(kernel))
            case "multiply_vector":
                x = array(depth)
                x[::2] = 1
                return x, array(depth * channels), array(channels)
            case "gemm":
                c, residual = (matrices(rows, channels, 3) for _ in range(2))
                ending = epilogue(channels, residual)
                return matrices(rows, depth), matrices(depth, channels), c, *ending
            case "copy":
                return matrices(rows, channels, pick(1, 2, 3)), matrices(rows, channels, 3)
            case "gather_patches":
                source = strided((batch, groups, *given), pick(1, 2, 3))
                return source, images(groups * prod(kernel), made), window
            case "add_rows":
                indices = array(rows, dtype=np.int64)
                indices[:] = self.rng.integers(depth, size=rows)
                return array(rows, channels), indices, array(depth, channels)
            case "activate":
                return *each(2, rows), activation
            case "activation_gradient":
                return *each(3, rows), activation
            case "combine":
                return array(rows), array(channels), array(rows), pick(*_native.Binary)
            case "softmax":
                return *each(2, rows, channels), pick(False, True)
            case "layer_norm":
                return array(rows, channels), *each(2, channels), 1e-5, array(rows, channels)
            case "sgd_update":
                return *update(4, pick(0, 1)), pick(False, True)
            case "adam_update":
                return update(7, 2)
            case "channel_moments":
                return array(rows, channels), sums(2 * channels)
            case "channel_sums":
                return *each(2, rows, channels), array(channels), sums(2 * channels)
            case "channel_affine":
                x, addend, y = each(3, rows, channels)
                return x, *each(3, channels), addend, array(channels), activation, y
            case "max_pool":
                return x, y, window
            case "max_pool_gradient":
                return y, x, images(channels, given), window
            case "average_pool":
                return x, y, window, *map(array, made)
            case "average_pool_gradient":
                return y, x, window, *map(array, made)

    def spoiled(self, value):
        """`value` with one thing changed, which may or may not make it wrong."""
        if isinstance(value, tuple | list) and value:
            at = self.rng.integers(len(value))
            return (*value[:at], self.spoiled(value[at]), *value[at + 1 :])
        if not isinstance(value, np.ndarray) or not value.size or not value.ndim:
            return self.pick(None, 1.5, *EXTREMES)
        axis, shape = self.rng.integers(value.ndim), list(value.shape)
        shape[axis] = self.pick(0, 1, shape[axis] - 1, shape[axis] + 1, 2 * shape[axis])
        resized = self.strided(shape, self.pick(1, 3)) if len(shape) == 4 else self.array(*shape)
        bytes_ = self.array(value.nbytes + 1, dtype=np.uint8)
        return self.pick(
            *[resized] * 5,
            None,
            np.flip(value, axis),
            value.swapaxes(axis, -1),
            value.take(0, axis),
            self.array(*value.shape, dtype=self.pick(np.float16, np.int32, np.float64)),
            np.lib.stride_tricks.as_strided(
                self.array(1, dtype=value.dtype), shape, [0] * len(shape)
            ),
            bytes_[1:].view(value.dtype).reshape(value.shape),
        )


# Each kernel, and the position of the argument that it writes its result to.
OUTPUTS = {
    "pack_weights": 3,
    "convolve": 2,
    "convolve_tiles": 2,
    "convolve_depthwise": 2,
    "apply_epilogue": 1,
    "weight_gradient": 2,
    "depthwise_weight_gradient": 3,
    "multiply_vector": 2,
    "gemm": 2,
    "copy": 1,
    "gather_patches": 1,
    "add_rows": 2,
    "activate": 1,
    "activation_gradient": 2,
    "combine": 2,
    "softmax": 1,
    "layer_norm": 4,
    "sgd_update": 2,
    "adam_update": 2,
    "channel_moments": 1,
    "channel_sums": 3,
    "channel_affine": 7,
    "max_pool": 1,
    "max_pool_gradient": 2,
    "average_pool": 1,
    "average_pool_gradient": 1,
}
# What some kernels find on the way goes to their last argument.
WITH_FINDINGS = {"pack_weights", "convolve_tiles"}


def fuzz(seeds):
    outcomes = Counter()
    for seed in seeds:
        calls = Calls(seed)
        _native.set_instruction_set(calls.pick(*_native.instruction_sets()))
        _native.set_thread_count(calls.pick(1, 2, 3, 7))
        for name in OUTPUTS:
            print(seed, name, flush=True)  # the last line names a call that crashed
            kernel, arguments = getattr(_native, name), calls.valid(name)
            kernel(*arguments)
            for _ in range(4):
                try:
                    kernel(*calls.spoiled(arguments))
                    outcomes["accepted"] += 1
                except (TypeError, ValueError):
                    outcomes["refused"] += 1
    assert outcomes["refused"] > outcomes["accepted"] > 0


if __name__ == "__main__":
    faulthandler.enable()
    fuzz(range(*map(int, sys.argv[1:])))
