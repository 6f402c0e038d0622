"""No call from Python reaches memory outside its arguments."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kernels import calls
from kernels.harness import channels_last, every_other
from wingrad.backends import cpu
from wingrad.backends.cpu import _native

each_kernel = pytest.mark.parametrize("name", calls.OUTPUTS)


def changed(arguments, position, change):
    value = arguments[position]
    value = list(map(change, value)) if isinstance(value, list) else change(value)
    return (*arguments[:position], value, *arguments[position + 1 :])


def positions_of_arrays(arguments):
    return [i for i, value in enumerate(arguments) if isinstance(value, np.ndarray | list)]


def read_only(array):
    return np.broadcast_to(array, array.shape)


@each_kernel
def test_only_the_output_has_to_be_writable(name):
    arguments = calls.Calls(0).valid(name)
    findings = len(arguments) - 1 if name in calls.WITH_FINDINGS else None
    for position in positions_of_arrays(arguments):
        if position not in (calls.OUTPUTS[name], findings):
            arguments = changed(arguments, position, read_only)
    getattr(_native, name)(*arguments)
    with pytest.raises(TypeError):
        getattr(_native, name)(*changed(arguments, calls.OUTPUTS[name], read_only))


@each_kernel
@pytest.mark.parametrize("dtype", [np.float16, np.int32, np.dtype(np.float32).newbyteorder()])
def test_another_dtype_is_refused_and_not_converted(name, dtype):
    arguments = calls.Calls(0).valid(name)
    for position in positions_of_arrays(arguments):
        with pytest.raises(TypeError):
            getattr(_native, name)(*changed(arguments, position, lambda x: x.astype(dtype)))


def zeros(*shape):
    return np.zeros(shape, np.float32)


X, MATRIX = channels_last(zeros(2, 4, 5, 5)), zeros(1, 1, 3, 3)
WINDOW = ((3, 3), (1, 1), (1, 1), (1, 1))
MISALIGNED = np.zeros(37, np.uint8)[1:].view(np.float32).reshape(MATRIX.shape)


def convolve(x=X, window=WINDOW, groups=1, pixels=None, bias=None, residual=None):
    packed = zeros(_native.packed_size(zeros(4, 4, 3, 3), 1, _native.DIRECT))
    y = np.empty_like(X)
    _native.convolve(x, packed, y, window, groups, True, pixels, bias, residual, None, None)


def convolve_tiles(window=WINDOW, tile=0, solid=(3, 3), scales=8, flags=50):
    packed = zeros(_native.packed_size(zeros(4, 4, 3, 3), 1, 0))
    tiling, doubtful = (tile, False, solid, zeros(scales), 0.1), np.zeros(flags, bool)
    _native.convolve_tiles(X, packed, np.empty_like(X), window, *tiling, *[None] * 4, doubtful)


def gemm(a):
    _native.gemm(a, MATRIX, MATRIX.copy(), None, None, None, None)


BROKEN_RULES = [
    (lambda: convolve(X[:1]), "batch sizes"),
    (lambda: convolve(X[:, :3]), "wrong size"),
    (lambda: convolve(X[:, :, :0]), "empty"),
    (lambda: convolve(X.copy()), "adjacent"),
    (lambda: convolve(groups=3), "divide"),
    (lambda: _native.packed_size(zeros(4, 2, 3, 3), 2, 0), "tile does not fit"),
    (lambda: convolve(pixels=np.array([50])), "no such pixel"),
    (lambda: convolve_tiles(solid=(3, 4)), "solid taps"),
    (lambda: convolve_tiles(scales=4), "has the wrong size"),
    (lambda: convolve_tiles(flags=49), "the wrong size"),
    (lambda: convolve_tiles(tile=99), "no such tile"),
    (lambda: convolve_tiles(((3, 3), (2, 1), (1, 1), (1, 1))), "stride and a dilation of 1"),
    (lambda: convolve(window=((3, 3), (1, 1), (2**40, 1), (1, 1))), "out of range"),
    (lambda: convolve(bias=zeros(3)), "wrong size"),
    (lambda: convolve(residual=X[:, :, 1:]), "residual"),
    (lambda: gemm(zeros(1, 1, 3, 4)), "do not fit"),
    (lambda: gemm(every_other(MATRIX)), "contiguous"),
    (lambda: gemm(MISALIGNED), "aligned"),
    (lambda: convolve(bias=MISALIGNED.ravel()[:4]), "be aligned"),
    (lambda: _native.channel_moments(MISALIGNED[0, 0], np.zeros((1, 6))), "must be aligned"),
    (lambda: _native.copy(X, MATRIX), "shapes differ"),
    (lambda: _native.copy(X, np.empty_like(X)), "contiguous"),
    (lambda: _native.add_rows(zeros(1, 2), np.array([3]), zeros(3, 2)), "no such row"),
    (lambda: _native.add_rows(zeros(1, 2), np.array([0]), zeros(3, 1)), "lengths differ"),
    (lambda: _native.combine(zeros(3), zeros(0), zeros(3), _native.Binary.ADD), "empty"),
    (lambda: _native.sgd_update(np.zeros(4), [zeros(3)], [zeros(3)], False), "pair up"),
    (lambda: _native.channel_moments(zeros(3, 2), np.zeros((1, 3))), "partial sums"),
    (lambda: _native.set_thread_count(0), "out of range"),
    (lambda: _native.set_instruction_set("mmx"), "lacks"),
]


@pytest.mark.parametrize(("call", "rule"), BROKEN_RULES, ids=[rule for _, rule in BROKEN_RULES])
def test_a_broken_rule_is_named(call, rule):
    with pytest.raises(ValueError, match=rule):
        call()


@pytest.mark.parametrize(
    "seeds", [(0, 60), pytest.param((60, 1000), marks=pytest.mark.slow)], ids=str
)
def test_random_calls_succeed_or_raise(seeds):
    command = [sys.executable, calls.__file__, *map(str, seeds)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, (run.stdout.splitlines()[-1:], run.stderr)


def test_the_stub_and_the_fuzzer_know_every_function():
    stub = ast.parse(Path(cpu.__file__).with_name("_native.pyi").read_text())
    declared = {
        node.name: [argument.arg for argument in node.args.args]
        for node in stub.body
        if isinstance(node, ast.FunctionDef)
    }
    signatures = {
        name: value.__doc__
        for name, value in vars(_native).items()
        if callable(value) and not isinstance(value, type)
    }
    assert declared == {name: re.findall(r"(\w+): ", text) for name, text in signatures.items()}
    takes_arrays = {name for name, text in signatures.items() if ": ndarray" in text}
    assert takes_arrays == {*calls.OUTPUTS, "packed_size"}
