"""Random launches of every native kernel. `python -m kernels.calls` makes it a fuzzer.

It overhears the launches of real ops on random shapes, and makes each again, as it was and with one
thing changed. Each view then has memory of its own, with any content, which touches a page that may
be neither read nor written. So a stray access ends the process, and does not pass unseen.

A new kernel needs only an op that reaches it, in one of the methods of `Programs`.
"""

import ctypes
import faulthandler
import mmap
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

import wingrad as wg
import wingrad.nn.functional as F
from kernels.integers import Draws
from kernels.switches import dot_instructions, emulating_bfloat16
from wingrad.backends.cpu import _native, runtime
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.routine import Routine
from wingrad.backends.cpu.views import View
from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.dtype import DType
from wingrad.core.spec import Spec
from wingrad.ops import cells, quantization
from wingrad.ops.detection import NMS, ROI_ALIGN, BoxPooling
from wingrad.ops.fused_integer import QUANTIZED_CONV
from wingrad.ops.grouped import GROUPED_MATMUL
from wingrad.ops.pooling import MAX_POOL
from wingrad.ops.quantization import INTEGER_CONV, INTEGER_MATMUL, LOOK_UP
from wingrad.ops.recurrent import recur
from wingrad.ops.windows import Window

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

EXTREMES = (0, -1, 1, 2, 5, 2**30 - 1, -(2**30), 2**31, 2**63 - 1, -(2**63))
ODD_REALS = (0.0, -1.0, 1.5, 1e-30, 1e30, np.inf, -np.inf, np.nan)
DTYPES = (wg.bool, wg.uint8, wg.int16, wg.int32, wg.int64, wg.float16, wg.float32, wg.float64)
_NOISE = np.random.default_rng(0).standard_normal(4099, np.float32)


class Random:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, largest=9):
        return self.pick(1, *self.rng.integers(1, largest + 1, 4).tolist())


class Programs(Random):
    """Each public method runs a family of ops, on random shapes and layouts."""

    def _tensor(self, *shape, dtype=wg.float32):
        plain = [*range(len(shape))]
        order = self.pick(plain, [*plain[:1], *plain[2:], *plain[1:2]], self.rng.permutation(plain))
        values = np.resize(_NOISE, [shape[axis] for axis in order])
        return wg.tensor(values).to(dtype).permute(*np.argsort(order).tolist())

    def _images(self):
        return self._tensor(self.size(3), self.size(40), self.size() + 3, self.size(20) + 3)

    def _run(self, function, *inputs):
        """In a graph, where no tensor is too small for its kernel."""
        with wg.no_grad():
            wg.function(function)(*inputs)

    def _train(self, function, *inputs):
        def passes(*leaves):
            (y := function(*leaves)).backward(y.detach())
            return y

        wg.function(passes)(*[each.detach().requires_grad_() for each in inputs])

    def convolutions(self):
        pick, size = self.pick, self.size
        for groups, inputs, outputs in [
            (1, size(pick(9, 140)), size(pick(9, 140))),
            pick((size(3), size(20), size(20)), (1, size(4), size(40))),
            (size(70) + 1, *pick((1, 1), (1, 1), (1, 3), (4, 4))),
        ]:
            kernel = pick((3, 3), (1, 1), (size(5), size(5)))
            stride, dilation = ((pick(1, 1, 2, 3), pick(1, 1, 2)) for _ in range(2))
            options = {"stride": stride, "dilation": dilation, "groups": groups}
            x = self._tensor(size(3), groups * inputs, size() + 12, size(20) + 8)
            convolve, weight = pick(
                (F.conv2d, (groups * outputs, inputs, *kernel)),
                (F.conv2d, (groups * outputs, inputs, *kernel)),
                (F.conv_transpose2d, (groups * inputs, outputs, *kernel)),
            )
            operands = x, self._tensor(*weight), self._tensor(groups * outputs)
            finish = pick(F.relu, F.silu, wg.clone)
            self._train(
                lambda *each, f=convolve, g=finish, o=options: g(
                    f(*each, padding=size(3) - 1, **o)
                ),
                *operands,
            )

    def inverted_residuals(self):
        x, channels, taps = self._images(), self.size(70) + 1, self.pick(3, 3, 2, 4)
        expansion, bias = self._tensor(channels, x.shape[1], 1, 1), self._tensor(channels)
        weight, stride = self._tensor(channels, 1, taps, taps), self.size(2)
        first, expands = self.pick(F.relu6, F.silu), self.pick(True, True, False)

        def block(x):
            x = (
                first(F.conv2d(x, expansion, bias))
                if expands
                else x[:, :1].repeat(1, channels, 1, 1)
            )
            y = F.silu(F.conv2d(x, weight, bias, stride, 1, groups=channels))
            return F.conv2d(y * y.mean((2, 3), keepdim=True), projection)

        projection, vector = self._tensor(self.size(40), channels, 1, 1), self._tensor(x.shape[1])
        self._run(block, x)
        self._run(lambda x: F.conv2d(F.batch_norm(x, vector, vector.abs()).relu(), expansion), x)

    def winograd(self):
        channels, kernel = self.size(40) + 7, self.pick((3, 3), (3, 3), (5, 5), (1, 3), (7, 1))
        x = self._tensor(self.size(3), channels, self.size(20) + 6, self.size(20) + 6)
        weight, stride = self._tensor(channels, channels, *kernel), self.pick(1, 1, 2)
        padding = [taps // 2 for taps in kernel]
        with wg.conv_algorithm("winograd"):
            self._train(lambda x, w: F.conv2d(x, w, None, stride, padding), x, weight)
            self._run(lambda x: F.gelu(F.conv2d(x, weight, None, 1, padding) + x), x)

    def first_and_last_layers(self):
        x = self._tensor(1, 3, self.size(20) + 8, self.size(20) + 8)
        first, last = self._tensor(32, 3, 7, 7), self._tensor(32, self.size(3), 4, 4)
        with wg.conv_algorithm("winograd"):
            self._run(
                lambda x: F.conv_transpose2d(F.conv2d(x, first, None, 2, 3), last, None, 2), x
            )

    def products(self):
        batch, rows, depth, columns = map(self.size, (3, 100, self.pick(9, 300), 70))
        a, b = self._tensor(batch, rows, depth), self._tensor(depth, columns)
        self._train(lambda a, b: F.gelu(a @ b), a, b)
        self._run(lambda a: F.linear(a, b.T, b[0]).tanh(), a)
        with runtime.use_inner_product(True):
            depth, columns = 63 + self.size(300), 9 * _native.panel() + self.size(9)
            tall, weight = self._tensor(150 + self.size(), depth), self._tensor(columns, depth)
            self._run(lambda a: (F.linear(a, weight), a @ weight.abs().T.contiguous()), tall)
            padded = F.pad(tall, (0, 0, 0, 450))
            self._train(F.linear, padded, weight)
        wide = self._tensor(1023 + self.size(), 1023 + self.size())
        self._run(lambda v: F.linear(v, wide, wide[:, 0]), self._tensor(1, wide.shape[1]))

    def grouped_products(self):
        groups, rows, depth, columns = map(self.size, (5, 100, 40, 70))
        ends = wg.tensor(np.sort(self.rng.integers(0, rows + 1, groups)))
        x, weights = self._tensor(rows, depth), self._tensor(groups, depth, columns)
        self._train(lambda x, weights: apply(GROUPED_MATMUL, x, weights, ends), x, weights)

    def attention(self):
        heads, queries, keys, depth = map(self.size, (3, 40, 150, 40))
        q, k, v = (self._tensor(2, heads, length, depth) for length in (queries, keys, keys))
        mask = self.pick(None, self._tensor(queries, keys), self._tensor(1, keys) > -1)
        options = {"dropout_p": self.pick(0, 0.3), "is_causal": self.pick(False, True)}
        attend = partial(F.scaled_dot_product_attention, **options)
        self._train(lambda *each: attend(*each, mask), q, k, v)
        self._train(attend, k, k, v, self._tensor(self.pick(1, heads), self.pick(1, keys), keys))

    def recurrences(self):
        steps, batch, features, units = map(self.size, (5, self.pick(4, 20), 9, 40))
        kind = self.pick(
            cells.TanhRnn, cells.Lstm, cells.ProjectedLstm, cells.Gru, cells.EarlyResetGru
        )
        rows, outputs = kind.gates * units, self.size() if kind is cells.ProjectedLstm else units
        directions = tuple(map(kind, self.pick([False], [True], [False, True])))
        shapes = [(rows, features), (rows, outputs), (rows,), (rows,), (outputs, units)]
        weights = [self._tensor(*shape) for shape in shapes[: kind.weights] * len(directions)]
        state = [self._tensor(len(directions), batch, n) for n in (outputs, units)[: kind.states]]
        lengths = self.pick(None, wg.tensor(self.rng.integers(steps + 1, size=batch)))
        for run in (self._run, self._train):
            x = self._tensor(steps, batch, features)
            run(lambda x: recur(directions, x, state, weights, lengths)[0], x)

    def formulas(self):
        x, axis = self._images(), self.pick(0, 1, 2, 3)
        row = self._tensor(x.shape[-1])
        self._train(lambda x, row: wg.where(x > row, x.exp(), row * 2).amax(axis), x, row)
        self._run(lambda x: (wg.cat([x, x], axis), (x.long() + wg.arange(x.shape[3])).sum(axis)), x)

    def pooling(self):
        kernel = self.size(4), self.size(4)
        window = kernel, self.size(3), min(kernel) // 2
        self._train(lambda x: F.max_pool2d(x, *window) + F.avg_pool2d(x, *window), self._images())
        F.adaptive_max_pool2d(self._images(), (self.size(), 29))

    def levels(self):
        x, kernel = self._images(), (self.size(4), self.size(4))
        window = Window(kernel, (self.size(3),) * 2, ((0, 0), (kernel[1] // 2,) * 2), (1, 1), False)
        zero, rounds = wg.tensor(3, dtype=self.pick(wg.uint8, wg.int8)), self.pick(0, 1)

        def pools(x):
            _, *own = apply_multi(quantization.QUANTIZE_DYNAMICALLY, x)
            x = apply(quantization.QUANTIZE, x, own[0], zero)
            inputs = x, own[0], zero, *own * rounds
            pool = partial(apply, window=window)
            means = pool(quantization.QUANTIZED_AVG_POOL, *inputs, count_include_pad=True)
            return means, pool(MAX_POOL, x), apply(quantization.DEQUANTIZE, x, own[0], zero)

        self._run(pools, x)

    def norms(self):
        x, groups = self._images(), self.size(3)
        x, axis, width = x.repeat(1, groups, 1, 1), self.pick(1, 3), x.shape[3:]
        x = self.pick(x, x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
        by_channel, by_column = self._tensor(x.shape[1]), self._tensor(*width)
        for finish in (F.relu, wg.clone):
            self._train(
                lambda x, w, f=finish: f(F.batch_norm(x, None, None, w, w, True)), x, by_channel
            )
        self._train(lambda x, w: F.group_norm(x, groups, w, w), x, by_channel)
        self._train(lambda x, w: F.rms_norm(F.layer_norm(x, width, w, w), width, w), x, by_column)
        self._train(lambda x: x.softmax(axis) + x.log_softmax(axis), x)

    def draws(self):
        x = self._images()
        self._run(lambda x: wg.rand_like(x) * x.bernoulli(0.3), x)

    def optimizers(self):
        for optimizer, options in [
            (wg.optim.SGD, {"momentum": self.pick(0, 0.9)}),
            (wg.optim.Adam, {}),
        ]:
            parameter = wg.nn.Parameter(self._tensor(self.size(40), self.size(40)))
            parameter.grad = self._tensor(*parameter.shape)
            optimizer([parameter], lr=0.1, **options).step()

    def indexing(self):
        x, axis = self._images(), self.pick(0, 1, 2, 3)
        cells = wg.tensor(self.rng.integers(x.shape[axis], size=x.shape))
        rows = wg.tensor(self.rng.integers(-4, 4, (self.size(), self.size())), dtype=wg.int32)
        self._train(lambda x: x.gather(axis, cells).sum() + x[:, :, rows, rows[0]].sum(), x)
        self._run(lambda x: x.scatter(axis, cells, x.flip(0)), x.to(self.pick(*DTYPES)))

    def resizing(self):
        size, mode = (self.size(30), self.size(30)), self.pick("bilinear", "bicubic", "area")
        options = {} if mode == "area" else {self.pick("antialias", "align_corners"): True}
        border = self.pick("constant", "reflect", "replicate", "circular")

        def resize(x):
            padded = F.pad(x, (1, 2, 3, 0), border)
            return F.interpolate(padded, size, mode=mode, **options) + F.interpolate(x, size)

        self._train(resize, self._images())

    def positions(self):
        x, axis = self._images().to(self.pick(wg.float32, wg.int64)), self.pick(0, 1, 2, 3)
        count = self.size(x.shape[axis])
        self._run(lambda x: (x.topk(count, axis).indices, x.argmax(axis), x.cumsum(axis)), x)
        self._run(
            lambda x: x.nonzero(), wg.full((self.size(), self.size()), self.pick(False, True))
        )

    def integer_products(self):
        draws = Draws(self.size(999))
        for kind in ("dense", "grouped", "depthwise", "tiles"):
            operands, geometry = draws.convolution(kind)
            x, weight, *zeros = map(wg.tensor, operands)
            sums = apply(INTEGER_CONV, x, weight, *zeros, geometry=geometry)
            vector = self._tensor(len(weight))
            steps, others = self.pick(draws.requantization(sums.shape), (None, [sums.float()]))
            inputs = x, weight, vector, vector, vector.int(), *zeros, *map(wg.as_tensor, others)
            apply(QUANTIZED_CONV, *inputs, geometry=geometry, activation=None, requantization=steps)
        apply(INTEGER_MATMUL, *map(wg.tensor, draws.factors((2, 5, 9), (2, 9, 7), 7)))
        apply(LOOK_UP, x, wg.tensor(draws.level(np.int8, 256)))

    def detection(self):
        x, count = self._images(), self.size(70)
        boxes, bins = self._tensor(count, 4) * 9, (self.size(4), self.size(4))
        is_centred, mode = self.pick(False, True), self.pick("avg", "max")
        pooling = BoxPooling(bins, self.pick(0, 2), 0.5, is_centred, mode)
        apply(ROI_ALIGN, x, boxes, wg.zeros(count, dtype=wg.int64), pooling=pooling)
        options = {"limit": self.size(40), "overlap": 0.5, "least": -1.0, "is_centred": is_centred}
        apply_multi(NMS, boxes[None], self._tensor(1, self.size(3), count), **options)


class Array(NamedTuple):
    """A view, in a buffer that just holds it."""

    dtype: DType
    shape: tuple
    strides: tuple
    overhang: int = 0  # moves it out of the buffer
    is_shared: bool = False  # whether it lies in the buffer of the array before it


def _flattened(arguments, sizes):
    for each in arguments:
        if isinstance(each, View):
            yield Array(each.dtype, *sizes.of((each.shape, each.strides)))
        elif isinstance(each, tuple | list):
            yield from _flattened(each, sizes)
        else:
            yield sizes.of(each)


@contextmanager
def overheard():
    """For each kernel, the lists of arguments with which launches are recorded meanwhile."""
    calls, add = defaultdict(list), Launches.add

    def listen(launches, kernel, *arguments):
        calls[kernel].append([*_flattened(arguments, launches.assumptions.example)])
        add(launches, kernel, *arguments)

    with mock.patch.object(Launches, "add", listen):
        yield calls


def launch(kernel, arguments, memories):
    """`arguments(*views)` gives those of the kernel, from views of the 1-D arrays `memories`."""
    launches = Launches()
    launches.site = None
    specs = [Spec(each.shape, getattr(wg, each.dtype.name)) for each in memories]
    launches.add(kernel, arguments(*[launches.input(spec, (1,)) for spec in specs]))
    program = Routine(launches, []).program
    assert not program.start(program.at_sizes([]), memories).advance(None)


class Calls(Random):
    def _guarded(self, count, dtype):
        size, page = count * dtype.itemsize, mmap.PAGESIZE
        end = page + -(-size // page) * page
        memory = np.frombuffer(mmap.mmap(-1, end + page, mmap.MAP_PRIVATE), np.uint8)
        for fence in (0, end):
            assert _mprotect(memory.ctypes.data + fence, page, 0) == 0
        start = self.pick(page, end - size, end - size)
        return memory[start : start + size].view(dtype.numpy)

    def _memory(self, count, dtype):
        """Some kernels skip zeros, or take another way with what is not finite."""
        memory, noise = self._guarded(count, dtype), _NOISE[self.rng.integers(99) :]
        if dtype.is_floating_point:
            memory[:] = np.resize(self.pick(noise, noise, noise.clip(0), [1.0]), count)
            odd = self.pick(*ODD_REALS)
        else:
            memory[:] = np.resize(self.pick([0], [0], [1], noise > 0, abs(noise)), count)
            odd = np.array(self.pick(*EXTREMES))
        if count and self.pick(True, False, False, False):
            with np.errstate(over="ignore"):
                memory[self.rng.integers(count)] = np.asarray(odd).astype(dtype.numpy)
        return memory

    def is_accepted(self, kernel, call):
        memories, offsets = [], []
        for array in (each for each in call if isinstance(each, Array)):
            reaches = [(n - 1) * s for n, s in zip(array.shape, array.strides, strict=True)]
            count = 1 + sum(map(abs, reaches)) if min(array.shape, default=1) > 0 else 0
            fits = 0 < count < 1 << 24  # a larger view has to be refused
            memories.append(self._memory(count if fits else min(count, 1), array.dtype))
            offsets.append(array.overhang - fits * sum(reach for reach in reaches if reach < 0))

        def arguments(*wholes):
            places, result = enumerate(offsets), []
            for each in call:
                if isinstance(each, Array):
                    number, offset = next(places)
                    buffer = wholes[number - each.is_shared].buffer
                    each = View(buffer, each.shape, each.strides, offset)
                result.append(each)
            return result

        try:
            launch(kernel, arguments, memories)
        except (ValueError, MemoryError):
            return False
        return True

    def spoiled(self, call):
        """`call` with one thing changed, which may or may not make it wrong."""
        arrays = [at for at, each in enumerate(call) if isinstance(each, Array)]
        at = self.pick(self.pick(*arrays), self.rng.integers(len(call)))
        old, way = call[at], self.rng.integers(12)
        if way == 0:
            return self.pick(call[:at], call[:at] + call[at + 1 :], [*call[:at], None, *call[at:]])
        if way < 3 and isinstance(old, Array) and old.shape:
            # All that have this size get another, which passes the comparisons of shapes.
            size = self.pick(*old.shape)
            sizes = {size: self.pick(0, 1, size - 1, size + 1)}
            return [_resized(each, sizes) for each in call]
        if isinstance(old, Array):
            new = self._spoiled_array(old)
        elif isinstance(old, int):
            new = self.pick(self.pick(old - 1, old + 1, 2 * old), self.pick(None, 1.5, *EXTREMES))
        else:
            new = self.pick(*ODD_REALS, self.pick(*EXTREMES), call[self.pick(*arrays)])
        return [*call[:at], new, *call[at + 1 :]]

    def _spoiled_array(self, old):
        choices = [
            None,
            old._replace(dtype=self.pick(*DTYPES)),
            old._replace(overhang=self.pick(-1, 1, 2**62)),
            old._replace(is_shared=True),
            old._replace(shape=(*old.shape, 2), strides=(*old.strides, 1)),
        ]
        if old.shape:
            axis = int(self.rng.integers(len(old.shape)))
            size, stride = old.shape[axis], old.strides[axis]

            def along_axis(sizes, strides):
                shape = (*old.shape[:axis], *sizes, *old.shape[axis + 1 :])
                return Array(
                    old.dtype, shape, (*old.strides[:axis], *strides, *old.strides[axis + 1 :])
                )

            choices += [along_axis([n], [stride]) for n in (0, 1, size - 1, size + 1, 2 * size)]
            choices += [
                along_axis([size], [s]) for s in (0, -stride, stride + 1, 2 * stride, 2**62)
            ]
            choices += [along_axis([], []), along_axis([self.pick(*EXTREMES)], [stride or 1])]
        return self.pick(*choices)


def _resized(argument, sizes):
    if isinstance(argument, Array):
        return argument._replace(shape=tuple(sizes.get(size, size) for size in argument.shape))
    return argument


def fuzz(seeds, tries=16):
    """Launch each kernel `tries` times for each seed. Returns those that accepted no launch."""
    unserved, outcomes = set(_native.KERNELS), Counter()
    for seed in seeds:
        programs, calls = Programs(seed), Calls(seed)
        wg.set_num_threads(calls.pick(1, 2, 3, 7))
        wg.set_float32_matmul_precision("medium" if seed % 2 else "highest")
        switch = emulating_bfloat16() if seed % 2 else dot_instructions(seed % 4 == 0)
        with runtime.use_instruction_set(calls.pick(*runtime.instruction_sets())), switch:
            with overheard() as recorded:
                for name in (name for name in vars(Programs) if not name.startswith("_")):
                    print(seed, name, flush=True)
                    getattr(programs, name)()
            for kernel, heard in recorded.items():
                for attempt in range(tries):
                    call = calls.pick(*heard)
                    call = calls.spoiled(call) if attempt % 4 else call
                    print(seed, kernel, call, flush=True)  # the last line names a call that crashed
                    is_accepted = calls.is_accepted(kernel, call)
                    outcomes[is_accepted] += attempt % 4 > 0
                    unserved -= {kernel} if is_accepted else set()
    assert outcomes[False] > outcomes[True] > 0, outcomes
    return unserved


if __name__ == "__main__":
    faulthandler.enable()
    if unserved := fuzz(range(*map(int, sys.argv[1:]))):
        sys.exit(f"no program reached {', '.join(sorted(unserved))}")
