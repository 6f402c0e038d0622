"""Running the table of rewrites on a function of symbolic sizes, and checking what comes of it."""

from collections import Counter

import numpy as np
from graph.programs import kinds

import wingrad as wg
from wingrad.core.dim import Sizes
from wingrad.graph.building.builder import value_of
from wingrad.graph.ir import Input
from wingrad.graph.passes.constants import fold_constants
from wingrad.graph.passes.pruning import prune
from wingrad.graph.passes.rewrites import apply_rewrites
from wingrad.graph.passes.subexpressions import merge_subexpressions
from wingrad.graph.passes.verifier import Verifier
from wingrad.graph.program import extract

SIZES = ({"n": 2, "l": 3, "s": 5}, {"n": 1, "l": 1, "s": 1}, {"n": 3, "l": 7, "s": 4})
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0])
VIEWS = ("permute", "reshape", "slice")


def rewritten(function, *shapes, weights=(), dtype=wg.float32):
    """The kinds of the nodes of `function(*data, *weights)`, given the shapes of those.

    A letter in a shape is a symbolic size. The program is compared with eager mode at several
    sizes, on ordinary data and on data with NaN and infinities.
    """
    everything = [*shapes, *weights]
    with wg.Graph():
        tensors = [wg.placeholder(shape, dtype=dtype) for shape in everything]
        outputs = list(map(value_of, _listed(function(*tensors))))
        values = list(map(value_of, tensors))
    inputs = {
        value: Input(value.node.origin, value.spec, "argument", i >= len(shapes)).output
        for i, value in enumerate(values)
    }
    program = extract(inputs, outputs)
    verifier = Verifier(program)
    for each in (fold_constants, merge_subexpressions, prune, apply_rewrites, prune):
        each(program)
        verifier.check(each.__name__)
    rng = np.random.default_rng(0)
    for sizes in SIZES:
        arrays = [_normal(rng, [sizes.get(n, n) for n in shape], dtype) for shape in everything]
        _compare(program, function, arrays, sizes)
        for array in arrays[: len(shapes)]:
            for special in SPECIAL:
                spoilt = array.copy()
                spoilt.flat[rng.integers(array.size)] = special
                _compare(program, function, [spoilt if a is array else a for a in arrays], sizes)
    return kinds(program)


def work(found):
    """`rewritten`, but for the views."""
    return Counter({kind: count for kind, count in found.items() if kind not in VIEWS})


def _listed(result):
    return [result] if wg.is_tensor(result) else list(result)


def _normal(rng, shape, dtype):
    return np.asarray(rng.standard_normal(shape) * 2, dtype.numpy)


def _compare(program, function, arrays, sizes):
    known, numbers = dict(zip(program.inputs, arrays, strict=True)), Sizes(sizes)
    for node in program.nodes:
        if not isinstance(node, Input):
            results = node.compute([known[value] for value in node.inputs], numbers)
            known.update(zip(node.outputs, results, strict=True))
    expected = _listed(function(*map(wg.tensor, arrays)))
    tolerance = 1e-12 if arrays[0].dtype == np.float64 else 3e-5
    for value, wanted in zip(program.outputs, expected, strict=True):
        np.testing.assert_allclose(known[value], wanted.numpy(), tolerance, tolerance, strict=True)
