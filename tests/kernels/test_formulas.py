"""Each native elementwise function and reduction, against NumPy in the widest precision."""

from itertools import combinations

import numpy as np
import pytest

from kernels.harness import assert_close, in_layouts, normal
from wingrad.backends.cpu import _native
from wingrad.backends.cpu.kernels import EagerKernel
from wingrad.core.dtype import as_dtype
from wingrad.core.op import OPS
from wingrad.core.tensor import from_array
from wingrad.ops.cast import CAST
from wingrad.ops.movement import SUM_TO_SIZE
from wingrad.ops.reductions import ALL, AMAX, AMIN, ANY, SUM

pytestmark = pytest.mark.usefixtures("each_build")

_SIZES = np.concatenate([np.geomspace(1e-44, 3e38, 1500), np.arange(0, 40, 1 / 16), [np.inf]])
FLOATS = np.concatenate([_SIZES, -_SIZES, [np.nan], 1 + normal(500, 0) / 9]).astype(np.float32)
# Activations and quantisation have tests of their own.
PLAIN = sorted(
    (name, dtype)
    for name, dtype in _native.FUNCTIONS
    if name in OPS and f"{name}_grad" not in OPS and not name.endswith(("_grad", "quantize"))
)
_BINARY = ("add", "sub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge", "where")
_DIVISIONS = ("trunc_divide", "floor_divide", "fmod", "remainder")


def run(op, *arrays, **attrs):
    return EagerKernel(op, [from_array(array)._spec for array in arrays], attrs)(*arrays)


def values_of(dtype, seed):
    random = np.random.default_rng(seed)
    if dtype.startswith("float"):
        return random.permutation(FLOATS).astype(dtype)
    bits = random.integers(-(2**63), 2**63, FLOATS.size) >> random.integers(64, size=FLOATS.size)
    return bits % 2 == 0 if dtype == "bool" else bits.astype(dtype)


@pytest.mark.parametrize(("name", "dtype"), PLAIN)
def test_a_function_at_every_magnitude(name, dtype):
    is_binary = name in _BINARY + _DIVISIONS or name.endswith(
        ("mum", "_min", "_max", "_and", "_or", "_xor")
    )
    arrays = [values_of(dtype, seed) for seed in range(1 + is_binary)]
    if name == "where":
        arrays.insert(0, values_of("bool", 2))
    if name in _DIVISIONS:
        arrays[1][arrays[1] == 0] = 1
    if name == "pow":
        arrays[1][:600] = np.resize([1, 2, 3, 0.5], 600)
    wide = [each.astype(float) if each.dtype == np.float32 else each for each in arrays]
    actual = run(OPS[name], *arrays)
    with np.errstate(all="ignore"):
        expected = OPS[name].reference(*wide).astype(actual.dtype)
    if actual.dtype == np.float64:
        return np.testing.assert_allclose(actual, expected, rtol=3e-16, atol=1e-323)
    if actual.dtype != np.float32:
        return np.testing.assert_array_equal(actual, expected)
    np.testing.assert_allclose(actual, expected, rtol=4e-7, atol=3e-45)
    if name in ("floor", "ceil", "trunc", "round", "sin", "expm1", "log1p", "neg"):
        assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()
    return None


@pytest.mark.parametrize(
    "name", sorted(key for key in _native.FUNCTIONS if "cast" in key[0]), ids=str
)
def test_a_cast(name):
    target, x = as_dtype(name[0].removeprefix("cast_")), values_of(name[1], 0)
    if x.dtype.kind == "f" and target.numpy.kind in "iu":  # beyond its range, nothing is defined
        x = x[(x > np.iinfo(target.numpy).min - 1.0) & (x < np.iinfo(target.numpy).max)]
    np.testing.assert_array_equal(run(CAST, x, dtype=target), CAST.reference(x, dtype=target))


@pytest.mark.parametrize("shape", [(3, 19, 5, 67), (2, 3, 150, 130), (70_001,), (1, 1)], ids=str)
@pytest.mark.parametrize("op", [SUM, AMAX, AMIN], ids=str)
def test_a_reduction_along_any_axes_in_any_layout(op, shape):
    x = normal(shape, 0) + np.float32(3)
    x.flat[-1] = np.nan if x.ndim > 1 else 0
    for count in range(1, x.ndim + 1):
        for axes in combinations(range(x.ndim), count):
            expected = op.reference(x.astype(float), axes=axes, keepdims=False)
            for (laid_out,) in list(in_layouts(x))[count % 2 :: 2]:
                actual = run(op, laid_out, axes=axes, keepdims=False)
                np.testing.assert_allclose(actual, expected, 2e-7, 2e-7, err_msg=str(axes))


@pytest.mark.parametrize(
    ("op", "dtype"), [(SUM, "int64"), (AMAX, "int64"), (ANY, "bool"), (ALL, "bool")]
)
def test_a_reduction_of_integers(op, dtype):
    x = np.resize(values_of(dtype, 0), (40, 3, 900))
    for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]:
        attrs = {"axes": axes, "keepdims": True}
        np.testing.assert_array_equal(run(op, x, **attrs), op.reference(x, **attrs))


def test_a_sum_to_size():
    x = normal((4, 5, 6, 70), 0)
    for shape in [(), (70,), (5, 1, 1), (4, 1, 6, 70), x.shape]:
        assert_close(
            run(SUM_TO_SIZE, x, shape=shape), SUM_TO_SIZE.reference(x.astype(float), shape=shape)
        )


def test_a_sum_does_not_depend_on_the_number_of_threads(threads):
    x, found = normal((300, 3001), 0), set()
    for count in (1, 2, 7):
        threads(count)
        found.add(tuple(run(SUM, x, axes=a, keepdims=False).tobytes() for a in [(0,), (0, 1)]))
    assert len(found) == 1
