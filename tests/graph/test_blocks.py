"""The fusions within the blocks of mobile networks and of DenseNet."""

import numpy as np
import pytest
from graph.programs import assert_same, kernel, kinds, normal, optimized, steps

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn

X, BIAS = normal(2, 6, 9, 11), normal(20)
EXPAND, FILTERS, PROJECT = kernel(20, 6, 1), kernel(20, 1), kernel(6, 20, 1)


def expanded(x):
    return F.silu(F.conv2d(x, EXPAND, BIAS))


def filtered(x, **options):
    return F.relu6(F.conv2d(x, FILTERS, BIAS, **{"padding": 1, "groups": 20} | options))


def test_an_inverted_residual_block_is_two_nodes():
    program = optimized(lambda x: x + F.conv2d(filtered(expanded(x)), PROJECT), X)
    assert kinds(program) == {"fused_depthwise": 1, "fused_conv": 1}
    assert "kernel=3x3, padding=1, groups=20, expansion_activation=silu" in str(program)


@pytest.mark.parametrize(
    "squeeze",
    [
        lambda y: y.mean((2, 3), keepdim=True),
        lambda y: y.sum((-1, -2)),
        lambda y: F.adaptive_avg_pool2d(y, 1),
    ],
)
@pytest.mark.parametrize("first", [expanded, lambda x: x.repeat(1, 4, 1, 1)[:, :20]])
def test_the_squeeze_joins_the_convolution(first, squeeze):
    program = optimized(lambda x: [y := filtered(first(x), stride=2), squeeze(y)], X)
    assert kinds(program).keys().isdisjoint({"sum", "avg_pool", "fused_conv"})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [filtered(y := expanded(x)), y],
        lambda x: filtered(F.conv2d(x, EXPAND, stride=2)),
        lambda x: filtered(F.conv2d(x, EXPAND, padding=1)),
        lambda x: filtered(F.conv2d(x, EXPAND) + x[:, :1]),
        lambda x: filtered(F.conv2d(x, EXPAND * x.mean())),
        lambda x: filtered(expanded(x), dilation=9, padding=9),
        lambda x: F.conv2d(expanded(x), kernel(40, 1), groups=20),
        lambda x: filtered(x.repeat(1, 4, 1, 1)[:, :20]).mean((1, 2)),
        lambda x: F.avg_pool2d(filtered(x.repeat(1, 4, 1, 1)[:, :20]), (9, 11), padding=1),
    ],
)
def test_look_alikes_stay_apart(function):
    assert "fused_depthwise" not in kinds(optimized(function, X))


def norm_for(channels):
    mean, weight, bias, spread = (normal(channels, seed=seed) for seed in range(4))
    variance = spread.abs() + 1
    return lambda x: F.batch_norm(x, mean, variance, weight, bias)


@pytest.mark.parametrize(
    ("inputs", "outputs", "shape"),
    [(2, 3, (3, 5)), (21, 40, (2, 9, 11)), (150, 130, (3, 8, 7)), (530, 200, (1, 14, 13))],
)
@pytest.mark.parametrize("value", [1, np.nan, -np.inf])
def test_a_gate_or_a_norm_joins_the_product_after_it(inputs, outputs, shape, value):
    (batch, *size), norm = shape, norm_for(inputs)
    x, added = normal(batch, inputs, *size), normal(batch, outputs, *size)
    x[-1, 1, 2] = value
    pixel, convolve = [1] * len(size), getattr(F, f"conv{len(size)}d")
    weight = normal(outputs, inputs, *pixel) / inputs**0.5
    for gate in (normal(batch, inputs, *pixel), normal(1, inputs, *pixel)):
        program = optimized(lambda x, gate: convolve(gate * x, weight) + added, x, gate)
        assert kinds(program) == {"fused_gated_conv": 1}
    for clamp in (F.relu, F.relu6):
        program = optimized(lambda x, f=clamp: F.silu(convolve(f(norm(x)), weight)), x)
        assert kinds(program) == {"fused_normed_conv": 1}


NORM, WIDE = norm_for(6), kernel(20, 6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.conv2d(F.silu(NORM(x)), EXPAND),
        lambda x: F.conv2d((NORM(x) + x).relu(), EXPAND),
        lambda x: F.conv2d(NORM(x).relu(), EXPAND, padding=1),
        lambda x: F.conv2d(NORM(x).relu(), WIDE),
        lambda x: [F.conv2d(y := NORM(x).relu(), EXPAND), y],
        lambda x: F.conv2d(x * x[:, :1], EXPAND),
        lambda x: F.conv2d(x * x[..., :1], EXPAND),
    ],
)
def test_other_inputs_are_computed_beforehand(function):
    assert kinds(optimized(function, X))["fused_conv"] == 1


@pytest.mark.parametrize(
    ("pool", "comes_first"),
    [
        (lambda y: F.avg_pool2d(y, 2), True),
        (lambda y: F.avg_pool2d(y, 2, ceil_mode=True), True),
        (lambda y: F.adaptive_avg_pool2d(y, 1), True),
        (lambda y: F.avg_pool2d(y, 3, 2, 1), False),
        (lambda y: F.avg_pool2d(y, 3, 1), False),
        (lambda y: F.avg_pool2d(y.relu(), 2), False),
    ],
)
def test_an_average_moves_before_the_product(pool, comes_first):
    x = X.clone()
    x[0, 1, 2, 3], x[1, 2, 4, 4], x[1, 3, 5, 5] = np.nan, np.inf, -np.inf
    program = optimized(lambda x: pool(F.conv2d(x, EXPAND, BIAS)), x)
    assert (steps(program)[0].kind == "avg_pool") == comes_first


@pytest.mark.parametrize("groups", [2, 5])
def test_shuffled_channels_stay_last(groups):
    def shuffled(x):
        return expanded(x).unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)

    optimized(shuffled, X)
    with wg.no_grad():
        assert wg.function(shuffled)(X).numpy().strides[1] == 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.middle = nn.Sequential(
            *(nn.Conv2d(6, 20, 1), nn.BatchNorm2d(20), nn.Hardswish()),
            *(nn.Conv2d(20, 20, 5, 2, 2, groups=20), nn.BatchNorm2d(20), nn.Hardswish()),
        )
        self.excite = nn.Sequential(nn.Conv2d(20, 4, 1), nn.ReLU(), nn.Conv2d(4, 20, 1))
        self.project = nn.Conv2d(20, 6, 1)

    def forward(self, x):
        y = self.middle(x)
        return self.project(y * self.excite(y.mean((2, 3), keepdim=True)).sigmoid())


def test_one_program_serves_all_sizes_and_follows_the_weights():
    wg.manual_seed(0)
    block = Block().eval()
    with wg.Graph() as graph:
        result = block(given := wg.placeholder(("n", 6, "height", "width")))
    session = wg.Session(graph)
    with wg.no_grad():
        for shape in [(1, 6, 9, 9), (3, 6, 1, 2), (2, 6, 40, 31)]:
            x = normal(*shape)
            assert_same(wg.tensor(session.run(result, {given: x})), block(x))
        traced = wg.function(block)
        assert "fused_depthwise" in [node.kind for node in steps(traced.graph(X))]
        for layer in (block.middle[0], block.middle[3], block.project):
            traced(X)
            layer.weight.mul_(-2)
            assert_same(traced(X), block(X))


def test_a_traced_block_trains_as_the_eager_one():
    wg.manual_seed(0)
    block, gradients = Block().eval(), []
    for run in (block, wg.function(block)):
        block.zero_grad()
        run(X).square().sum().backward()
        gradients.append([each.grad for each in block.parameters()])
    assert_same(*gradients)
