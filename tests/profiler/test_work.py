"""FLOPs against PyTorch's counter, and bytes and Winograd's products against hand arithmetic."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn


def rows_of(run):
    with wg.profiler.profile() as profiled:
        run()
    return profiled.report().rows


def products(rows):
    return [row for row in rows if "conv" in row.op or "matmul" in row.op]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("layer", "arguments", "shape"),
    [
        ("Conv2d", (32, 24, 3), (2, 32, 17, 19)),
        ("Conv2d", (3, 8, 7, 2, 3), (2, 3, 20, 21)),
        ("Conv1d", (16, 8, 5), (3, 16, 40)),
        ("ConvTranspose2d", (6, 4, 3, 2), (2, 6, 5, 7)),
        ("Linear", (33, 20), (5, 7, 33)),
    ],
)
def test_flops_of_a_training_step_are_those_that_pytorch_counts(layer, arguments, shape, traced):
    with FlopCounterMode(display=False) as counter:
        getattr(torch.nn, layer)(*arguments)(torch.ones(shape, requires_grad=True)).sum().backward()
    model, x = getattr(nn, layer)(*arguments), wg.ones(shape, requires_grad=True)
    model = wg.function(model) if traced else model
    model(x).sum().backward()  # traces
    rows = rows_of(lambda: model(x).sum().backward())
    assert sum(row.flops for row in products(rows)) == counter.get_total_flops()


@pytest.mark.parametrize(("is_causal", "pairs"), [(False, 5 * 7), (True, 1 + 2 + 3 + 4 + 5)])
def test_attention_counts_its_products(is_causal, pairs):
    q, k, v = (wg.ones(3, *shape, requires_grad=True) for shape in ((5, 8), (7, 8), (7, 4)))
    rows = rows_of(
        lambda: F.scaled_dot_product_attention(q, k, v, is_causal=is_causal).sum().backward()
    )
    flops = {row.op: row.flops / (2 * 3 * pairs) for row in rows}
    assert (flops["attention"], flops["attention_grad"]) == (8 + 4, 3 * 8 + 2 * 4)


def test_a_depthwise_layer():
    x, weight = wg.ones(2, 8, 10, 10), wg.ones(8, 1, 3, 3)
    (row,) = rows_of(lambda: F.conv2d(x, weight, groups=8))
    assert (row.algorithm, row.flops) == ("depthwise", 2 * 2 * 8 * 8 * 8 * 9)
    assert (row.executed_flops, row.bytes) == (row.flops, 4 * (1600 + 72 + 1024))


def test_winograd_executes_its_tiles_on_larger_weights(device):
    x, weight = (
        wg.ones(1, 32, 32, 32, requires_grad=True),
        wg.ones(16, 32, 3, 3, requires_grad=True),
    )
    with wg.conv_algorithm("winograd"):
        rows = products(rows_of(lambda: F.conv2d(x, weight).sum().backward()))
    assert {row.op for row in rows} == {"conv", "conv_transpose", "conv_weight_grad"}
    for row in rows:
        # The gradient of the input is 32 wide, and the output 30.
        across = 16 if row.op == "conv_transpose" else 15
        tiles, points = {"F(4x4,3x3)": (8 * 8, 36), "F(2x2,3x3)": (across**2, 16)}[row.algorithm]
        assert row.flops == 2 * 30 * 30 * 9 * 32 * 16
        executed = tiles * points
        if (row.algorithm, across, row.device) == ("F(4x4,3x3)", 15, "cpu"):
            executed = 46 * 46  # of 48 points along an axis, the outermost reach no output
        assert row.executed_flops == 2 * executed * 32 * 16
        assert row.bytes == 4 * (32 * 32 * 32 + points * 32 * 16 + 16 * 30 * 30)
        assert row.device == str(x.device)


def test_a_column_executes_what_a_row_does():
    x, weight = wg.ones(1, 64, 44, 1), wg.ones(64, 64, 5, 1)
    with wg.conv_algorithm("winograd"):
        column, row = products(rows_of(lambda: (F.conv2d(x, weight), F.conv2d(x.mT, weight.mT))))
    assert column.executed_flops == row.executed_flops < row.flops


def test_the_phases_of_a_transposed_convolution_have_tiles_of_their_own():
    x, weight = wg.ones(1, 64, 38), wg.ones(64, 64, 5)
    with wg.conv_algorithm("winograd"):
        (row,) = rows_of(lambda: F.conv_transpose1d(x, weight, stride=2))
    # Of 79 outputs, 40 meet three taps, and 39 meet two.
    assert row.algorithm == "F(2,3)/F(4,2)"
    assert row.executed_flops == 2 * 64 * 64 * (20 * 4 + 10 * 5 - 1)


def test_bytes_are_those_that_move():
    x, picks = wg.ones(100, 50, dtype=wg.float64), wg.tensor([1, 2])
    rows = rows_of(lambda: (x + x, x.reshape(-1), x.t().reshape(-1), F.embedding(picks, x)))
    moved = sorted((row.op, row.bytes) for row in rows if row.bytes)
    assert moved == [("add", 120000), ("index", 2 * 800 + 16), ("reshape", 80000)]


def test_pieces_that_were_written_in_place_are_not_copied():
    layer, x = nn.Conv2d(4, 6, 1), wg.ones(1, 4, 5, 5)
    joined = wg.no_grad()(wg.function(lambda x: wg.cat([layer(x), layer(-x)], 1).exp()))
    assert "cat" not in [row.op for row in rows_of(lambda: joined(x))]
