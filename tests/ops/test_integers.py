"""Every public function on bools and integers: PyTorch's dtype and values, or an error."""

from itertools import product

import numpy as np
import pytest
import torch
from ops.integer_calls import NUMBERS, OF_ONE, OF_TWO, OF_TWO_MATRICES, WITH_A_NUMBER

import wingrad as wg
import wingrad.nn.functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, on odd arguments

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64")
PAIRS = [(dtype, dtype) for dtype in DTYPES] + [
    *(("bool", "uint8"), ("uint8", "bool"), ("uint8", "int8"), ("int8", "int64")),
    *(("int64", "uint8"), ("int32", "int16"), ("uint8", "float32"), ("float32", "int16")),
]
ORDERINGS = ("lt", "le", "gt", "ge")


def extreme(dtype, seed=0):
    """Values whose sums and products do not fit the dtype."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random((3, 4)) < 0.6
    if dtype == "float32":
        return rng.normal(0, 5, (3, 4)).astype(dtype)
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, (3, 4), dtype, endpoint=True)
    values[1], values[2, :2] = (0, 1, limits.max, limits.min), (7, max(-7, limits.min))
    return values


def modest(dtype):
    """Values that can divide, shift and be exponents."""
    values = np.random.default_rng(1).choice([-3, -2, 1, 2, 3, 5, 9, 70], (3, 4))
    return (abs(values) if dtype.startswith("u") else values).astype(dtype)


def arrays_of(result):
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays_of(part)]
    return [np.asarray(result)]


def outcome(library, call, operands):
    tensors = (library.tensor(x) if isinstance(x, np.ndarray) else x for x in operands)
    refusal = wg.WingradError if library is wg else Exception
    try:
        return arrays_of(call(library, *tensors))
    except refusal:
        return None


def traced(call):
    def run(library, *operands):
        return wg.function(lambda *xs: call(library, *(x.clone() for x in xs)))(*operands)

    return run


def count_agreements(calls, operands, wrap=lambda call: call):
    """How many calls both libraries accept, all of which must give the same."""
    count = 0
    for name, call in calls.items():
        ours, theirs = outcome(wg, wrap(call), operands), outcome(torch, call, operands)
        if ours is None or theirs is None:
            continue
        count += 1
        for a, b in zip(ours, theirs, strict=True):
            about = {"err_msg": f"{name} of {operands}", "strict": True}
            if a.dtype.kind == "f":
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, **about)
            else:
                np.testing.assert_array_equal(a, b, **about)
    return count


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_one_tensor(dtype):
    assert count_agreements(OF_ONE, [extreme(dtype)]) > len(OF_ONE) // 2


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_functions_of_two_tensors(first, second):
    x, calls = extreme(first), OF_TWO | OF_TWO_MATRICES
    assert count_agreements(calls, [x, modest(second)]) > 30
    assert count_agreements(calls, [x, extreme(second, seed=1)]) > 30
    assert count_agreements(OF_TWO, [x, np.array(modest(second)[0, 0])]) > 15


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_a_tensor_and_a_number(dtype):
    for number in NUMBERS:
        # PyTorch wraps a number around before it compares; see test_promotion.py.
        wraps = dtype != "bool" and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
        calls = {
            name: call
            for name, call in WITH_A_NUMBER.items()
            if not (wraps and name.split()[0].rstrip("_") in ORDERINGS)
        }
        assert count_agreements(calls, [extreme(dtype), number]) > 10


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(d, marks=() if d in ("bool", "uint8") else pytest.mark.slow) for d in DTYPES],
)
def test_traced_functions(dtype):
    assert count_agreements(OF_ONE, [extreme(dtype)], traced) > len(OF_ONE) // 2
    assert count_agreements(OF_TWO | OF_TWO_MATRICES, [extreme(dtype), modest(dtype)], traced) > 30


@pytest.mark.parametrize("wrap", [lambda function: function, wg.function])
def test_results_that_need_a_wider_dtype(wrap):
    total = wrap(lambda x: wg.einsum("i->", x))(wg.tensor([200, 200], dtype=wg.uint8))
    assert (total.item(), total.dtype) == (400, wg.int64)
    squares = wrap(wg.square)(wg.tensor([True, False]))
    assert (squares.tolist(), squares.dtype) == ([1, 0], wg.int64)
    factor = wg.tensor([100], dtype=wg.uint8)
    assert wrap(wg.addcmul)(wg.tensor([1]), factor, factor).item() == 10_001


def test_what_pytorch_refuses_for_integers_is_right_as_well():
    calls = [F.logsigmoid, F.mish, lambda x: F.softplus(x, 2), lambda x: x.lerp(x.flip(1), 0.25)]
    for dtype, call in product(["uint8", "int8"], calls):
        x = wg.tensor(extreme(dtype))
        np.testing.assert_allclose(call(x), call(x.double()), rtol=1e-5, atol=1e-6)
    with pytest.raises(wg.DTypeError, match="decimals need a float"):
        wg.tensor([123_456_789]).round(decimals=-1)
