"""No program from Python reaches memory outside its buffers."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kernels import calls
from wingrad.backends import cpu
from wingrad.backends.cpu import _native
from wingrad.backends.cpu.views import Source


def launch(kernel, arguments, *arrays):
    """`arguments(*views)`, from a view of each of these row-major arrays."""

    def shaped(*wholes):
        pairs = zip(wholes, arrays, strict=True)
        return arguments(*[whole.reshaped(array.shape) for whole, array in pairs])

    calls.launch(kernel, shaped, [array.reshape(-1) for array in arrays])


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def copy(arguments=lambda x, y: (x, y), x=None, y=None):
    launch("copy", arguments, *(zeros(2, 3) if each is None else each for each in (x, y)))


def softmax(arguments=lambda x, y: (x, y, False), dtype=np.float32):
    launch("softmax", arguments, zeros(3, 3, dtype=dtype), zeros(3, 3))


def take(rows):
    arrays = zeros(4, 2), zeros(3, 2), np.array(rows)
    launch("take", lambda x, y, index: (x, y, False, 1, index), *arrays)


def program(words=(3,), patches=(), launches=(), buffers=()):
    return _native.Program(words, patches, launches, buffers)


def run(*words):
    """A copy with these words for its arguments, beside one buffer of three floats."""
    buffer = (int(Source.OUTPUT), _native.TYPES["float32"], 0, 0, 0)
    made = program((3, *words), (), [(_native.KERNELS["copy"], 1, 1 + len(words))], [buffer])
    made.start(made.at_sizes([]), []).advance(None)


BROKEN_RULES = [
    (lambda: copy(lambda x, y: (x._replace(offset=1), y)), "leaves its buffer"),
    (lambda: copy(lambda x, y: (x, y._replace(strides=(-3, 1)))), "a view leaves"),
    (lambda: copy(lambda x, y: (x._replace(shape=(2**40, 2**40)), y)), "overflows"),
    (lambda: copy(lambda x, y: (x._replace(shape=(-2, 3)), y)), "negative"),
    (lambda: copy(lambda x, y: (x,)), "missing"),
    (lambda: copy(lambda x, y: (x, 1)), "must be an array"),
    (lambda: copy(y=np.frombuffer(bytes(24), np.float32).reshape(2, 3)), "writable"),
    (lambda: copy(y=zeros(3, 2)), "shapes differ"),
    (lambda: softmax(dtype=np.int32), "dtype"),
    (lambda: softmax(lambda x, y: (x.permuted(1, 0), y, False)), "adjacent"),
    (lambda: softmax(lambda x, y: (x.narrowed(0, 0, 0), y, False)), "empty"),
    (lambda: softmax(lambda x, y: (x, y, 2)), "integer is out of range"),
    (lambda: softmax(lambda x, y: (x, y, 1.0)), "must be an integer"),
    (lambda: take([0, 2, 4]), "index is out of range"),
    (lambda: take([1, 0, -1]), "an index is out"),
    (lambda: take([0.0, 1.0, 2.0]), "must be integers"),
    (lambda: run(3, 1, 0, 0), "no such buffer"),
    (lambda: run(3, 0, 0, 13, *[1] * 26), "too many axes"),
    (lambda: run(3, 0, 0, 2, 1, 1, 1), "has too many"),
    (lambda: program(patches=[(1, 0)]), "patch is out of range"),
    (lambda: program(patches=[(0, 1)]).at_sizes([5]), "size is missing"),
    (lambda: program(launches=[(len(_native.KERNELS), 0, 1)]), "launch is out of range"),
    (lambda: program(launches=[(0, 0, 2)]), "a launch is out"),
    (lambda: program(buffers=[(0, 0, 1, 0, 0)]), "buffer is out of range"),
    (lambda: program(buffers=[(0, 99, 0, 0, 0)]), "no such kind"),
    (lambda: program((-1,), buffers=[(0, 0, 0, 0, 0)]), "size is negative"),
    (lambda: program().start(program().at_sizes([]), []), "another program"),
    (lambda: _native.set_thread_count(0), "count is out of range"),
    (lambda: _native.set_instruction_set("mmx"), "lacks"),
]


@pytest.mark.parametrize(("call", "rule"), BROKEN_RULES, ids=[rule for _, rule in BROKEN_RULES])
def test_a_broken_rule_is_named(call, rule):
    with pytest.raises(ValueError, match=rule):
        call()


def test_a_run_starts_only_on_arrays_that_lie_as_recorded():
    made = program((1, 4, 1), buffers=[(int(Source.GIVEN), _native.TYPES["float32"], 0, 0, 0)])
    sized, misaligned = made.at_sizes([]), np.zeros(17, np.uint8)[1:].view(np.float32)
    assert made.start(sized, [zeros(4)])
    for array in (zeros(3), zeros(4, 1), zeros(8)[::2], zeros(4, dtype=np.float16), misaligned):
        assert made.start(sized, [array]) is None


@pytest.mark.parametrize("seeds", [(0, 3), pytest.param((3, 100), marks=pytest.mark.slow)], ids=str)
def test_random_launches_of_every_kernel_succeed_or_raise(seeds):
    command = [sys.executable, "-m", calls.__name__, *map(str, seeds)]
    tests = Path(__file__).parents[1]
    run = subprocess.run(command, cwd=tests, capture_output=True, text=True, timeout=1200)
    assert run.returncode == 0, (run.stdout.splitlines()[-1:], run.stderr)


def test_the_stub_knows_every_function():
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
