"""Activations and norms are recognised where they are spelt out, and their look-alikes are not."""

from math import pi, sqrt

import pytest
from graph.programs import kinds, normal, optimized
from graph.rewritten import rewritten, work

import wingrad as wg
import wingrad.nn.functional as F

ROWS, IMAGES, SLOPE = ("n", "l", 8), ("n", 4, 3, "s"), sqrt(2 / pi)


def shifted(x):
    return x - x.amax(1, keepdim=True)


ACTIVATIONS = {
    "relu": [lambda x: x.clamp(min=0), lambda x: wg.maximum(x.new_zeros(1), x)],
    "hardtanh": [
        lambda x: x.clamp(0, 6),
        lambda x: x.clamp(-1, 0.5),
        lambda x: wg.minimum(x.relu(), wg.tensor(1.0)),
        lambda x: x.clamp(max=2).clamp(min=-1),
    ],
    "silu": [lambda x: x * x.sigmoid(), lambda x: (1.0 * x).sigmoid() * x],
    "hardswish": [
        lambda x: x * F.hardtanh(x * (1 / 6) + 0.5, 0, 1),
        lambda x: x * F.hardsigmoid(x),
        lambda x: x * (x + 3).clamp(0, 6) / 6,
        lambda x: F.relu6(3 + x) * (1 / 6) * x,
    ],
    "gelu": [
        lambda x: x * ((x / 2**0.5).erf() + 1) * 0.5,
        lambda x: 0.5 * x * (1 + (x * 0.5**0.5).erf()),
        lambda x: x * (0.5 * (1 + (x / 2**0.5).erf())),
        lambda x: x * (0.5 + (x / 2**0.5).erf() * 0.5),
        lambda x: 0.5 * x * (1 + (SLOPE * (x + 0.044715 * x**3)).tanh()),
        lambda x: x * (1 + (SLOPE * (x + 0.044715 * (x * (x * x)))).tanh()) / 2,
        lambda x: 0.5 * x * (1 + (x * SLOPE * (1 + 0.044715 * x * x)).tanh()),
    ],
    "softmax": [lambda x: shifted(x).exp() / shifted(x).exp().sum(1, keepdim=True)],
    "log_softmax": [lambda x: shifted(x) - shifted(x).exp().sum(1, keepdim=True).log()],
}


@pytest.mark.parametrize(
    ("kind", "function"), [(kind, each) for kind, forms in ACTIVATIONS.items() for each in forms]
)
def test_activations(kind, function):
    assert rewritten(function, ROWS) == {kind: 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clamp(2, 1),
        lambda x: x.clamp(float("nan"), 1),
        lambda x: x.clamp(wg.arange(8.0), wg.tensor(9.0)),
        lambda x: x * (x * 1.702).sigmoid(),
        lambda x: x * ((x / 1.41).erf() + 1) * 0.5,
        lambda x: x * ((x / 2**0.5).erf() + 1) * 0.501,
        lambda x: x.sin() * ((x / 2**0.5).erf() + 1) * 0.5,
        lambda x: 0.5 * x * (1 + (SLOPE * (x + 0.044715 * x**2)).tanh()),
        lambda x: x * ((x / 2**0.5).erf() + x.new_ones(2, 1, 1, 1)) * 0.5,
        lambda x: x - x.exp().sum(1, keepdim=True).log(),  # which overflows, unlike a log-softmax
    ],
)
def test_look_alikes_of_activations(function):
    assert ACTIVATIONS.keys().isdisjoint(rewritten(function, ROWS))


def test_constants_must_be_as_exact_as_the_dtype():
    def gelu(root):
        return rewritten(lambda x: x * ((x / root).erf() + 1) / 2, ROWS, dtype=wg.float64)

    assert "gelu" in gelu(2**0.5) and "gelu" not in gelu(1.4142135)


def mean(x, axes=-1):
    return x.mean(axes, keepdim=True)


def standard(x, axes=-1, power=2):
    centred = x - mean(x, axes)
    return centred / (mean(centred**power, axes) + 0.1).sqrt()


def as_keras(x, w, b, axes=-1):
    c = x - mean(x, axes)
    variance = wg.maximum(mean(c * c, axes) - mean(c, axes) * mean(c, axes), wg.tensor(0.0))
    return c * ((variance + 0.1).sqrt().reciprocal() * w) + b


def as_tensorflow(x, w, b):
    scale = (mean((x - mean(x)).square()) + 0.1).rsqrt() * w
    return x * scale + (b - mean(x) * scale)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: b + standard(x) * w,
        lambda x, w, b: standard(x) + b,
        lambda x, w, b: (standard(x) - b) / w,
        lambda x, w, b: (F.layer_norm(x, (8,), w, b) + w) * b,
        lambda x, w, b: w[:, None] * standard(x.mT, 1) + b[:, None],
        as_keras,
        as_tensorflow,
    ],
)
def test_layer_norm(function):
    assert work(rewritten(function, ROWS, weights=[(8,), (8,)])) == {"layer_norm": 1}


def test_a_layer_norm_over_a_symbolic_axis():
    assert "layer_norm" in rewritten(lambda x: standard(x, 1), ROWS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: w * (x * (mean(x**2) + 0.1).rsqrt()),
        lambda x, w: x * (1 / (mean(x**2) + 0.1).sqrt()) * w,
        lambda x, w: x * ((mean(x * x) + 0.1) ** -0.5 * w),
        lambda x, w: x / ((x * x).sum(-1, keepdim=True) * 0.125 + 0.1).sqrt() * (1 + w),
    ],
)
def test_rms_norm(function):
    assert rewritten(function, ROWS, weights=[(8,)]) == {"rms_norm": 1}


def as_instance_norm(x, w, b):
    groups = F.group_norm(x.reshape(x.shape[0], 2, -1), 2)
    return groups.reshape(x.shape) * w[:, None, None] + b[:, None, None]


def with_channels_last(x, w, b):
    groups = x.permute(0, 2, 3, 1).unflatten(3, (2, 2))
    return as_keras(groups, w.reshape(2, 2), b.reshape(2, 2), (1, 2, 4)).flatten(3)


@pytest.mark.parametrize(
    "function",
    [as_instance_norm, with_channels_last, lambda x, w, b: standard(x, (2, 3)) * w[:, None, None]],
)
def test_group_norm(function):
    assert work(rewritten(function, IMAGES, weights=[(4,), (4,)])) == {"group_norm": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: standard(x, power=4),
        lambda x: (x - mean(x)) / (mean((x - mean(x, 1)) ** 2) + 0.1).sqrt(),
        lambda x: x / ((x * x).sum(-1, keepdim=True) / 7 + 0.1).sqrt(),
        lambda x: x / (mean(x * x.sin().square() * x) + 0.1).sqrt(),
    ],
)
def test_look_alikes_of_norms(function):
    assert {"layer_norm", "rms_norm"}.isdisjoint(rewritten(function, ROWS))


def test_only_a_weight_for_each_feature_is_taken_in():
    by_row = rewritten(lambda x, w: standard(x) * w, (8, 8), weights=[(8, 1)])
    by_data = rewritten(lambda x, y: standard(x) * y, (8, 8), (8,))
    assert by_row == by_data == {"layer_norm": 1, "mul": 1}


@pytest.mark.parametrize(
    "norm", [lambda y, a, b: y * a + b, lambda y, a, b: (y - a) / (b * b + 1) * a + b]
)
def test_a_frozen_batch_norm_is_folded(norm):
    def network(x, w, a, b):
        return norm(F.conv2d(x, w, padding=1), a, b).relu()

    shapes = [(2, 4, 3, 3), (2, 1, 1), (1, 2, 1, 1)]
    assert rewritten(network, ("n", 4, 3, 3), weights=shapes)["batch_norm"] == 1
    weights = [normal(*shape) / 4 for shape in shapes]
    program = optimized(lambda x: network(x, *weights), normal(2, 4, 5, 5))
    assert kinds(program) == {"fused_conv": 1}


@pytest.mark.parametrize("function", [ACTIVATIONS["silu"][0], ACTIVATIONS["gelu"][0], standard])
def test_parts_that_a_backward_pass_reads_are_not_computed_twice(function):
    def step(x):
        x = x.clone().requires_grad_()
        y = function(x)
        return y.detach(), *wg.autograd.grad((y * y).sum(), [x])

    assert {"silu", "gelu", "layer_norm"}.isdisjoint(rewritten(step, ROWS))
