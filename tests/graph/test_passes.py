"""Each pass does its job, and declines where it would change a result or cost time."""

import pytest
from graph.launches import launches_of
from graph.programs import kernel, kinds, normal, optimized, steps

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn
from wingrad.graph import passes
from wingrad.graph.ir import Constant, Input, Operation

X, Y = normal(2, 8, 6, 6), normal(2, 8, 6, 6, seed=1)
HELD = Y.clone()
W, V, BIAS = kernel(8, 8), kernel(8, 8, seed=1), normal(8)
MATRIX, ROWS = normal(8, 8), normal(3, 8)
STATISTICS = normal(8, seed=1), normal(8, seed=2).abs() + 0.5, normal(8, seed=3), normal(8, seed=4)


def conv(x, weight=W, bias=None):
    return F.conv2d(x, weight, bias, padding=1)


def norm(x):
    return F.batch_norm(x, *STATISTICS)


def and_itself(function, x):
    return function(x), x


def test_pruning_drops_what_no_result_needs():
    def function(x):
        x.exp().sum()
        return x.sin()

    assert kinds(optimized(function, X)) == {"sin": 1}


def test_small_constants_are_folded():
    program = optimized(lambda x: x * (wg.arange(6.0) + 1).sqrt(), X)
    assert [node.kind for node in program.nodes if isinstance(node, Operation)] == ["mul"]


def test_a_large_constant_is_left_to_the_executor_to_compute_once():
    program = optimized(lambda x: x * wg.arange(5000.0).sqrt(), normal(5000))
    assert kinds(program) == {"mul": 1}
    assert all(node.array.size < 5000 for node in program.nodes if isinstance(node, Constant))


def test_an_error_in_a_constant_names_its_node():
    function = wg.function(lambda x: x + wg.arange(3.0).gather(0, wg.tensor([7])))
    with pytest.raises(wg.WingradError, match=r"in node 'index'.* out of range"):
        function(X)


def test_common_subexpressions_are_merged():
    (fused,) = steps(optimized(lambda x: (x * 2).sin() + (x * 2).sin(), X))
    assert str(fused.attrs["formula"]) == "mul+sin+add"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (1 / (x * 0.0), 1 / (x * -0.0)),
        lambda x: (1 / F.pad(x, (1, 0), value=0.0), 1 / F.pad(x, (1, 0), value=1e-30)),
        lambda x: (x.sum(2), x.sum(3)),
        lambda x: (x - x.sin(), x.sin() - x),
        lambda x: [piece.sin() for piece in x.chunk(2)],
        lambda x: [x + piece.sin() for piece in Y.chunk(2)],
    ],
    ids=["signed zeros", "values", "axes", "order", "outputs", "outputs of a weight"],
)
def test_expressions_that_only_look_alike_stay_apart(function):
    first, second = optimized(function, X).outputs
    assert first is not second


def test_two_random_draws_stay_apart():
    assert wg.function(lambda x: wg.rand_like(x) - wg.rand_like(x))(X).abs().min() > 0


SIMPLIFIED = {
    "moves that do nothing": (lambda x: wg.cat([x.clone().expand_as(x)]).sin(), {"sin": 1}),
    "reshapes undone": (lambda x: x.flatten().reshape(x.shape).sin(), {"sin": 1}),
    "reshapes merged": (lambda x: x.flatten().reshape(4, -1), {"reshape": 1}),
    "permutations undone": (lambda x: x.movedim(1, 3).movedim(3, 1).sin(), {"sin": 1}),
    "permutations merged": (lambda x: x.movedim(1, 3).transpose(0, 1), {"permute": 1}),
    "a cast that rounds": (lambda x: x.half().float(), {"cast": 2}),
    "zeros before a convolution": (lambda x: conv(F.pad(x, (1, 2, 0, 3))), {"fused_conv": 1}),
    "ones": (lambda x: conv(F.pad(x, (1, 1), value=1)), {"pad": 1, "fused_conv": 1}),
    "reflection": (lambda x: conv(F.pad(x, (1, 1), "reflect")), {"pad": 1, "fused_conv": 1}),
    "padded batch": (lambda x: conv(F.pad(x, (0,) * 7 + (1,))), {"pad": 1, "fused_conv": 1}),
}


@pytest.mark.parametrize(("function", "expected"), SIMPLIFIED.values(), ids=SIMPLIFIED)
def test_simplification(function, expected):
    assert kinds(optimized(function, X)) == expected


def test_zeros_are_not_folded_into_a_max_pool():
    function = wg.function(lambda x: F.max_pool1d(F.pad(x, (1, 0)), 2, stride=1))
    assert function(wg.tensor([[[-1.0, -2.0]]])).tolist() == [[[0, -1]]]


CONV, MATMUL = {"fused_conv": 1}, {"fused_matmul": 1}
FUSIONS = {
    "bias, residual, activation": (lambda x, y: (y + conv(x, W, BIAS)).relu(), CONV),
    "bias added later": (lambda x, y: F.silu(conv(x, W, BIAS) + BIAS[:, None, None]), CONV),
    "two products": (lambda x, y: (conv(x) + conv(y, V)).relu(), {"fused_conv": 2}),
    "transposed": (
        lambda x, y: (F.conv_transpose2d(x, W, padding=1) + y).tanh(),
        {"fused_conv_transpose": 1},
    ),
    "read twice": (lambda x, y: and_itself(F.relu, conv(x)), CONV | {"relu": 1}),
    "added to itself": (lambda x, y: conv(x) + conv(x), CONV),
    "sum after the activation": (lambda x, y: conv(x).relu() + y, CONV),
    "second activation": (lambda x, y: conv(x).relu().tanh(), CONV),
    "second residual": (lambda x, y: conv(x) + y + x, CONV),
    "addend along the width": (lambda x, y: conv(x) + BIAS[:6], CONV),
    "addend that widens": (lambda x, y: conv(x[:1]) + y, CONV | {"slice": 1, "add": 1}),
    "float64": (
        lambda x, y: conv(x.double(), W.double()).relu(),
        {"cast": 1, "conv": 1, "relu": 1},
    ),
    "product of weights alone": (lambda x, y: conv(HELD) + x, {"add": 1}),
}


@pytest.mark.parametrize(("function", "expected"), FUSIONS.values(), ids=FUSIONS)
def test_fusion(function, expected):
    assert kinds(optimized(function, X, Y)) == expected


@pytest.mark.parametrize("shape", [(3, 8), (2, 5, 8), (1, 1, 8), (8,)])
def test_a_linear_layer_takes_its_residual_and_activation(shape):
    found = kinds(optimized(lambda x: F.gelu(F.linear(x, MATRIX, BIAS) + x), normal(*shape)))
    del found["reshape"]
    assert found == MATMUL


def test_a_bias_along_another_axis_of_a_reshaped_product_is_not_fused():
    found = kinds(optimized(lambda x: (x @ MATRIX).reshape(8, 3) + BIAS[:3], ROWS))
    assert found == MATMUL | {"reshape": 1, "add": 1}


def test_folded_batch_norm_keeps_the_bias_of_the_convolution():
    model = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1, eps=1e-12)).eval()
    values = {"0.weight": 2, "0.bias": 3, "1.running_mean": 1, "1.running_var": 4}
    values |= {"1.weight": 6, "1.bias": 1, "1.num_batches_tracked": 0}
    model.load_state_dict({k: wg.full_like(t, values[k]) for k, t in model.state_dict().items()})
    x = wg.ones(1, 1, 1, 1)
    assert kinds(optimized(model, x)) == CONV
    assert wg.function(model)(x).item() == 13


NORM = {"channel_affine": 1}
FOLDS = {
    "block": (lambda x, y: (norm(conv(x, W, BIAS)) + y).relu(), CONV),
    "twice": (lambda x, y: norm(norm(conv(x))), CONV),
    "grouped": (lambda x, y: norm(F.conv2d(x, W[:, :2], groups=4)), CONV),
    "transposed": (lambda x, y: norm(F.conv_transpose2d(x, W)), {"fused_conv_transpose": 1}),
    "linear": (lambda x, y: norm(F.linear(x[..., 0, 0], MATRIX)), MATMUL | {"slice": 1}),
    "tied weights": (lambda x, y: (norm(conv(x)), conv(y)), {"fused_conv": 2}),
    "read twice": (lambda x, y: and_itself(norm, conv(x)), CONV | NORM),
    "after the activation": (lambda x, y: norm(conv(x).relu()), CONV | NORM),
    "after the residual": (lambda x, y: norm(conv(x) + y), CONV | NORM),
    "grouped and transposed": (
        lambda x, y: norm(F.conv_transpose2d(x, W[:, :2], groups=4)),
        {"fused_conv_transpose": 1} | NORM,
    ),
}


@pytest.mark.parametrize(("function", "expected"), FOLDS.values(), ids=FOLDS)
def test_batch_norm_folding(function, expected):
    assert kinds(optimized(function, X, Y)) == expected


def test_batch_norm_is_not_folded_into_weights_that_each_call_brings():
    assert kinds(optimized(lambda x, w: norm(conv(x, w)), X, W)) == CONV | NORM


def test_batch_norm_over_the_positions_of_a_sequence_is_not_folded():
    found = kinds(optimized(lambda x: norm(F.linear(x, MATRIX)), normal(2, 8, 8)))
    assert found["channel_affine"] == 1


def test_batch_statistics_are_not_folded():
    found = kinds(optimized(lambda x: F.batch_norm(conv(x), None, None, training=True), X))
    assert found == CONV | {"batch_statistics": 1, "fused_affine": 1}


def test_an_image_is_made_channels_last_once_for_all_its_readers():
    def copies(function):
        with wg.conv_algorithm("direct"):
            return launches_of(function, normal(2, 16, 6, 6)).kernels.count("copy")

    def pair(x):
        return F.conv2d(x, wide), F.max_pool2d(x, 2)

    wide = normal(16, 16, 3, 3)
    assert copies(pair) == copies(lambda x: pair(F.conv2d(x, wide).sin())) == 1
    assert copies(lambda x: pair(F.conv2d(x, wide, padding=2)[:, :, 1:].chunk(2, 3)[1])) == 1


def test_only_weights_that_outlast_a_run_are_packed_once():
    program = optimized(lambda x, w: conv(conv(x), w), X, V)
    assert [node.attrs["packs_once"] for node in steps(program)] == [True, False]


def reverse(program):
    program.nodes.reverse()


def repeat(program):
    program.nodes.append(program.nodes[-1])


def lose_an_input(program):
    program.inputs.clear()


def lose_a_result(program):
    program.nodes.pop()


def return_the_input(program):
    program.outputs = program.inputs


def skip_a_node(program):
    program.nodes[-1].inputs = tuple(program.inputs)


def freeze(program):
    program.nodes[-1].is_stable = True


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (reverse, "no earlier node makes"),
        (repeat, "listed twice"),
        (lose_an_input, "nothing supplies 'x'"),
        (lose_a_result, "no node makes one of the results"),
        (return_the_input, "another shape or dtype"),
        (skip_a_node, "outputs of 'sin'.* no longer follow"),
        (freeze, "would not see its inputs change"),
    ],
)
def test_the_verifier_names_a_broken_pass(monkeypatch, damage, message):
    def broken(program):
        damage(program)
        return True

    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, broken))
    with pytest.raises(AssertionError, match=f"the pass broken broke the graph: .*{message}"):
        wg.function(lambda x: x.sum(0).sin())(X)


def test_a_fused_node_keeps_the_name_and_line_of_its_product():
    program = optimized(lambda x: norm(conv(x)).relu(), X)
    (node,) = steps(program)
    assert node.origin[:] == ("conv", __file__, conv.__code__.co_firstlineno + 1)
    assert isinstance(node.inputs[0].node, Input)
