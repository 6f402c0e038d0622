"""Each row of the table of ATen operators, against eager PyTorch."""

from functools import cache

import pytest
import torch
from interop.aten_checks import (
    Calls,
    assert_same,
    check_call,
    check_gradients,
    graph_of,
    is_arbitrary,
    lowered,
    tensors_of,
)
from interop.aten_samples import DRAWS, FAMILIES, RESIZES, floats, special

import wingrad as wg
from wingrad.errors import WingradError
from wingrad.interop.aten.registry import LOWERINGS, aten

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@cache
def calls_of(family):
    torch.manual_seed(0)
    with Calls() as calls:
        for y in tensors_of([*family()]):
            if y.requires_grad:
                y.backward(torch.randn(y.shape), retain_graph=True)
    return calls


@pytest.mark.parametrize("family", FAMILIES)
def test_values(family):
    calls = calls_of(family)
    for target, args, kwargs, result in calls.taken:
        check_call(target, args, kwargs, result)
    for _, parts, result in calls.spelt_out:
        for ours, theirs in zip(tensors_of(parts), tensors_of(result), strict=True):
            assert_same(ours, theirs)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_under_wingrads_autograd(family):
    for target, args, kwargs, _ in calls_of(family).taken:
        is_forward = "backward" not in str(target) and not is_arbitrary(target)
        if is_forward and any(x.requires_grad for x in tensors_of(args)):
            check_gradients(target, args, kwargs)


@pytest.mark.parametrize("target", DRAWS, ids=str)
def test_random_numbers_have_their_distribution(target):
    args, mean, deviation = DRAWS[target]
    check_call(target, args, {}, result := target(*args))
    first, second = (lowered(*graph_of(target, args, {}, result))[0][0].float() for _ in range(2))
    assert first.mean().item() == pytest.approx(mean, abs=0.04 * deviation)
    assert first.std().item() == pytest.approx(deviation, rel=0.04)
    assert not wg.equal(first, second)


@pytest.mark.parametrize("name", RESIZES)
def test_resizing(name):
    (rank, has_corners), target = RESIZES[name], getattr(aten, name).vec
    for size, scales, aligns in ([9, 3, 5], None, True), (None, [1.7, 0.6, 2.0], False):
        x = floats(2, 3, *[5] * rank)
        args = x, size and size[:rank], *[aligns] * has_corners, scales and scales[:rank]
        check_call(target, args, {}, target(*args))
        check_gradients(target, args, {})


def test_dropouts_gradient_follows_its_mask():
    args = floats(9), torch.rand(9) < 0.5, 2.0
    check_call(aten.native_dropout_backward.default, args, {}, aten.native_dropout_backward(*args))


def test_every_row_has_a_sample():
    reached = {call[0] for family in FAMILIES for call in calls_of(family).taken}
    reached |= {*DRAWS, *(getattr(aten, name).vec for name in RESIZES)}
    reached.add(aten.native_dropout_backward.default)
    rows = {row for row in LOWERINGS if getattr(row, "namespace", None) in ("aten", "prims")}
    # Whole layers reach only `from_torch`, and its tests.
    layers = {row for row in rows if row._can_decompose()}
    assert not sorted(map(str, rows - reached - layers))


_X = torch.ones(3, 4)
_BAD_INDICES = {
    aten.embedding.default: lambda index: (_X, index),
    aten.index_select.default: lambda index: (_X, 0, index),
    aten.gather.default: lambda index: (_X, 0, index[None]),
    aten.scatter.value: lambda index: (_X, 0, index[None], 1.0),
    aten.index_add.default: lambda index: (_X, 0, index, _X[:1]),
    aten.index_copy.default: lambda index: (_X, 0, index, _X[:1]),
    aten.nll_loss_forward.default: lambda index: (_X.T[:1], index, _X[:, 0], 1, -100),
}


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("target", _BAD_INDICES, ids=str)
def test_an_index_out_of_range_is_an_error(target, index):
    args = _BAD_INDICES[target](torch.tensor([index]))
    with pytest.raises((IndexError, RuntimeError)):
        target(*args)
    with pytest.raises(IndexError, match="out of range"):
        lowered(*graph_of(target, args, {}, None))


@pytest.mark.parametrize(
    ("target", "args"),
    [
        (aten.eq.Scalar, (torch.tensor([255], dtype=torch.uint8), -1)),
        (aten.as_strided.default, (torch.ones(9)[:4], (3,), (3,))),
        (aten.as_strided.default, (torch.ones(9)[2:], (2,), (1,), 0)),
        (aten.histc.default, (special()[3:],)),
    ],
)
def test_what_would_differ_is_declined(target, args):
    with pytest.raises(WingradError, match="not supported"):
        lowered(*graph_of(target, args, {}, target(*args)))
