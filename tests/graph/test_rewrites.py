"""The rows for moves and for plain arithmetic, and the matcher itself."""

import pytest
from graph.programs import kinds, normal, optimized
from graph.rewritten import rewritten, work

import wingrad as wg
import wingrad.nn.functional as F
from wingrad.core.spec import Spec
from wingrad.graph.ir import Input, Operation, Origin
from wingrad.graph.passes.patterns import Row, Table, op, var
from wingrad.graph.passes.rewrites.shapes import regrouped
from wingrad.graph.program import Program
from wingrad.ops.elementwise import ADD, SUB
from wingrad.ops.reductions import SUM
from wingrad.ops.unary import COS, SIN

ROWS = ("n", "l", 4)


def transposed_in_three_dimensions(x):
    batch, length, _ = x.shape
    return x.reshape(batch * length, 2, 2).mT.reshape(batch, length, 2, 2)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x.double().float().clone()[:, :], {}),
        (lambda x: x.half().float(), {"cast": 2}),
        (lambda x: (1 * x**1 / 1 - 0) + -0.0, {}),
        (lambda x: 1 / (x + 0.0), {"add": 1, "reciprocal": 1}),  # which is not 1 / x at -0.0
        (lambda x: x * x.new_ones(2, 1, 1, 4), {"mul": 1}),
        (lambda x: x.flip(1), {"slice": 1}),
        (lambda x: x[1:][:, :, ::2][:, -2:], {"slice": 1}),
        (lambda x: x[:, 1:][:, 1:], {"slice": 2}),
        (lambda x: x.permute(1, 2, 0).permute(1, 2, 0).permute(1, 2, 0), {}),
        (lambda x: x.flatten().reshape(x.shape), {}),
        (transposed_in_three_dimensions, {"reshape": 1, "permute": 1}),
        (lambda x: x[:, :, wg.tensor(-1)], {"slice": 1}),
        (lambda x: x[:, :, wg.tensor([2])], {"index": 1}),
        (lambda x: x**2 + x**3, {"mul": 3, "add": 1}),
        (lambda x: 1 / x.sqrt(), {"rsqrt": 1}),
        (lambda x: wg.where(wg.ones(4, dtype=wg.bool), x, x.sin()), {}),
        (lambda x: wg.where(wg.tensor(False), x, x[:, :, :1]), {"slice": 1, "expand": 1}),
        (lambda x: wg.where(wg.arange(4) < 2, x, 0), {"where": 1}),
    ],
)
def test_what_is_left(function, left):
    assert rewritten(function, ROWS) == left


def test_a_mask_is_computed_before_it_is_expanded():
    def function(x, mask):
        return x + (1 - (mask.expand(x.shape) > 0).float()) * -9

    assert "expand" not in rewritten(function, ROWS, ("n", 1, 4))
    assert rewritten(lambda x: -x.expand(2, *x.shape), ROWS) == {"neg": 1, "expand": 1}


def test_an_index_out_of_range_is_still_refused():
    with pytest.raises(wg.IndexingError, match="4"):
        wg.function(lambda x: x[wg.tensor(4)].sin())(normal(4, 2))


@pytest.mark.parametrize(("value", "pads"), [(0.0, 0), (1.0, 1)])
def test_zeros_are_padded_by_the_convolution(value, pads):
    def channels_last(x, w):
        return F.conv2d(F.pad(x, (0, 0, 2, 1, 0, 3), value=value).permute(0, 3, 1, 2), w)

    assert rewritten(channels_last, ("n", "l", "s", 2), weights=[(3, 2, 3, 3)])["pad"] == pads


@pytest.mark.parametrize("axis", [0, 2])
def test_a_stack_is_made_in_the_order_in_which_it_is_read(axis):
    def joined(*heads):
        return wg.stack(heads, axis).permute(1, 3, 0, 2, 4).flatten(2)

    found = rewritten(joined, *[("n", 2, "l", 4)] * 3)
    assert (found["cat"], found["permute"]) == (1, 3)


def repeated(x, axis, count, copies_first=False):
    spaced = x.unsqueeze(axis + 1 - copies_first)
    shape = list(spaced.shape)
    shape[axis + 1 - copies_first] = count
    return spaced.expand(shape).flatten(axis, axis + 1)


@pytest.mark.parametrize("axis", [1, 2])
def test_repeated_rows_and_columns_are_a_resize(axis):
    def upsampled(x, tiles=False):
        return repeated(repeated(x, axis, 2), axis + 1, 3, tiles)

    assert work(rewritten(upsampled, ("n", 3, "l", "s"))) == {"resize": 1}
    assert "resize" not in rewritten(lambda x: upsampled(x, tiles=True), ("n", 3, "l", "s"))


def test_the_rows_run_in_the_optimiser():
    assert kinds(optimized(lambda x: (x * 1).double().float().sin(), normal(3))) == {"sin": 1}


@pytest.mark.parametrize(
    ("shape", "old", "new", "expected"),
    [
        ((3,), (8, 3), (2, 4, 3), (1, 1, 3)),
        ((8, 1), (8, 3), (2, 4, 1, 3), (2, 4, 1, 1)),
        ((4, 1), (2, 4, 3), (8, 3), None),
        ((2, 3), (2, 3), (3, 2), (3, 2)),
        ((2, 1), (2, 3), (3, 2), None),
        ((), (1, 1), (), ()),
        ((1,), (4,), (5,), None),
    ],
)
def test_regrouped(shape, old, new, expected):
    assert regrouped(shape, old, new) == expected


def ops_after(row, also_returns_the_sine=False):
    """What `row` makes of `x + sin(x)`."""
    x = Input(Origin("x"), Spec((3,), wg.float32), "argument")
    sine = Operation(Origin("sin"), SIN, [x.output], {})
    total = Operation(Origin("add"), ADD, [x.output, sine.output], {})
    outputs = [total.output, *[sine.output] * also_returns_the_sine]
    program = Program([x.output], [x, sine, total], outputs)
    Table([row]).apply(program)
    return program.outputs[0].node.op


def test_the_matcher():
    x, y = var("x"), var("y")

    def cosine(match):
        return match.replace(COS, match.x)

    assert ops_after(Row(op(SIN, x) + x, cosine)) is COS, "either order"
    assert ops_after(Row(x + x, cosine)) is ADD, "a name is one value"
    assert ops_after(Row(op(SUB, x, y) | x + op(SIN, y), cosine)) is COS
    assert ops_after(Row(x + op(SIN, x), cosine), also_returns_the_sine=True) is ADD
    assert ops_after(Row(x + op(SIN, x), cosine, shares=True), also_returns_the_sine=True) is COS
    other_shape = Row(x + y, lambda match: match.replace(SUM, match.x, axes=(0,), keepdims=True))
    assert ops_after(other_shape) is ADD
