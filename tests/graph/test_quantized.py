"""What the optimiser makes of quantised programs, each checked against eager mode."""

from collections import Counter

import numpy as np
import pytest
from graph.programs import normal, steps
from graph.rewritten import work

import wingrad as wg
from wingrad.backends.cpu.launches import is_native
from wingrad.core.dispatch import apply
from wingrad.nn import functional as F
from wingrad.onnx.importers import quantization as onnx
from wingrad.ops.quantization import DEQUANTIZE, QUANTIZE

U8, I8 = np.uint8, np.int8
ZERO = U8(120)


def levels(*shape, dtype=U8, seed=0):
    limits, rng = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return np.random.default_rng(shape).uniform(1e-3, 2e-3, shape).astype(np.float32)


def tensor(x):
    """Made within a traced call, it is a constant of the graph."""
    return x if wg.is_tensor(x) else wg.tensor(np.float32(x) if type(x) is float else x)


def q(x, scale=0.037, zero=ZERO):
    return apply(QUANTIZE, x, tensor(scale), tensor(zero))


def dq(x, scale=0.037, zero=ZERO):
    return apply(DEQUANTIZE, tensor(x), tensor(scale), tensor(zero))


def weight(*shape, axis=0, seed=0):
    along = [size if at == axis else 1 for at, size in enumerate(shape)]
    return dq(levels(*shape, dtype=I8, seed=seed), scales(*along), I8(0))


def conv(x, bias=None, outputs=5, seed=0, **options):
    return F.conv2d(x, weight(outputs, 5, 3, 3, seed=seed), bias, padding=1, **options)


def linear(x, outputs=6):
    return F.linear(x, weight(outputs, 6))


def integer_bias(scale):
    return dq(np.int32([900, -4000, 7, 0, 2500]), scale, np.int32(0))


IMAGE, OTHER, TOKENS = levels(2, 5, 7, 6), levels(2, 5, 7, 6, seed=1), levels(2, 9, 6)


def optimized(function, *arrays, is_exact=False):
    """Integer sums do not round as floats do, so a rare level may be the next one."""
    traced, inputs = wg.function(function), [*map(tensor, arrays)]
    with wg.no_grad():
        results, expected = traced(*inputs), function(*inputs)
        program = traced.graph(*inputs)
    if wg.is_tensor(results):
        results, expected = [results], [expected]
    for ours, wanted in zip(results, expected, strict=True):
        ours, wanted = ours.numpy(), wanted.numpy()
        assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
        assert len(np.unique(wanted)) > 3
        if is_exact:
            np.testing.assert_array_equal(ours, wanted)
        elif ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, wanted, 1e-5, 1e-5 * wanted.std())
        else:
            errors = np.abs(ours.astype(int) - wanted)
            assert errors.max() <= 1 and errors.mean() < 0.01
    for node in steps(program):
        assert is_native(node.op, [each.spec for each in node.inputs], node.attrs), node.kind
    return program


def described(program):
    """The steps that are no views, with what their products do to their sums."""
    return Counter(
        " ".join([node.kind, *(str(text) for text in details if text)])
        for node in steps(program)
        if work({node.kind: 1})
        for details in [map(node.attrs.get, ("requantization", "activation", "formula"))]
    )


def only(description, function, *arrays, **options):
    program = optimized(function, *arrays, **options)
    assert described(program) == Counter([description] if type(description) is str else description)
    return next((node for node in steps(program) if node.kind.startswith("quantized")), None)


def silu(x):
    return q(x * dq(q(x.sigmoid(), 1 / 255, U8(0)), 1 / 255, U8(0)), 0.02, I8(-100))


CONVOLUTIONS = {
    "floats": ("", lambda x, _: conv(x, normal(5))),
    "float_epilogue": (" silu", lambda x, _: F.silu(conv(x) * 0.5 + normal(5, 1, 1))),
    "formula": (" mul+tanh", lambda x, _: (conv(x) * normal(2, 5, 7, 6)).tanh()),
    "rounded": (" round", lambda x, _: q(conv(x, normal(5), stride=2))),
    "signed": (" round", lambda x, _: q(conv(x, dilation=2), 0.05, I8(-9))),
    "relu": (" round", lambda x, _: q(conv(x).relu())),
    "clamps": (" round", lambda x, _: q(conv(x).clamp(-1.01, 2.5).relu())),
    "rounded_relu": (" round", lambda x, _: q(dq(q(conv(x))).relu())),
    "batch_norm": (" round", lambda x, _: q(batch_norm(conv(x, normal(5))).relu())),
    "pad": (" round", lambda x, _: q(conv(dq(q(F.pad(x, (0, 1, 2, 0))))))),
    "added": (" add", lambda x, y: q((conv(x) + y).relu(), 0.05)),
    "rounded_added": (" round+add", lambda x, y: q((y + dq(q(conv(x)))).relu(), 0.05)),
    "table": (" round+table", lambda x, _: silu(dq(q(conv(x))))),
    "two_tables": (" round+table", lambda x, _: q(dq(silu(dq(q(conv(x)))), 0.02, I8(-100)).tanh())),
    "added_table": (" round+add+table", lambda x, y: silu(dq(q(dq(q(conv(x))) + y)))),
}


def batch_norm(x):
    return F.batch_norm(x, normal(5), normal(5).exp(), normal(5, seed=1), normal(5, seed=2))


def of_levels(function):
    return lambda x, y: function(dq(x), dq(y, 0.021, U8(77)))


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_takes_in_what_follows_it(name):
    details, function = CONVOLUTIONS[name]
    only(f"quantized_conv{details}", of_levels(function), IMAGE, OTHER)


@pytest.mark.parametrize(
    ("details", "function"),
    [
        ("", lambda x, _: linear(x) + normal(6)),
        (" gelu", lambda x, _: F.gelu(linear(x) + normal(6))),
        (" round", lambda x, _: q((linear(x) + normal(6)).relu())),
        (" round", lambda x, _: q(linear(x).unflatten(2, (2, 3)).transpose(1, 2))),
        (" add", lambda x, y: q(linear(x) + y)),
        (" round+add", lambda x, y: q(dq(q(linear(x))) + y, 0.05)),
        (" round+add+table", lambda x, _: silu(dq(q(dq(q(linear(x))) + dq(levels(6), 0.01))))),
        (" round", lambda x, _: q(x @ weight(6, 4, axis=1))),
        (" round", lambda x, _: q(x @ weight(4, 2, 3).flatten(1).T)),
        (" round", lambda x, _: q(x @ dq(q(normal(6, 4), 0.02, I8(0)), 0.02, I8(0)))),
    ],
)
def test_a_linear_layer_is_one_product_of_matrices(details, function):
    node = only(f"quantized_matmul{details}", of_levels(function), TOKENS, TOKENS[::-1].copy())
    assert node.inputs[0].spec.shape == (18, 6)
    assert node.inputs[1].node.is_stable


def test_a_listing_says_how_sums_become_levels():
    program = optimized(of_levels(CONVOLUTIONS["added_table"][1]), IMAGE, OTHER)
    assert "requantization=round+add+table" in str(program)


def test_two_activations_are_multiplied_as_integers():
    scores = of_levels(lambda x, y: q(x @ y.mT / 3, 0.1))
    only("quantized_matmul round", scores, TOKENS, levels(2, 4, 6))


def test_a_bias_in_the_steps_of_the_sums_is_added_to_them():
    steps_of_sums = np.float32(0.037) * scales(5, 1, 1, 1).ravel()
    for scale, is_offset in ((steps_of_sums, True), (steps_of_sums * 2, False)):
        function = lambda x, scale=scale: q(conv(dq(x), integer_bias(scale)))  # noqa: E731
        offset = only("quantized_conv round", function, IMAGE).inputs[4]
        assert offset.read().any() == is_offset


def test_the_bias_of_a_gemm_is_added_to_its_sums():
    def gemm(x):
        return q(linear(dq(x), 5) + integer_bias(np.float32(0.037) * scales(5, 1).ravel()))

    assert only("quantized_matmul round", gemm, TOKENS[0]).inputs[4].read().any()


def test_sums_do_not_wrap_around_where_floats_would_not():
    def huge_bias(x):
        scale = np.float32(0.037) * scales(5, 1, 1, 1).ravel()
        return conv(dq(x), dq(np.full(5, 2**31 - 1, np.int32), scale, np.int32(0)))

    def long_sums(x):
        return dq(x, 1.0, U8(0)) @ dq(np.full((40000, 2), 255, U8), np.float32([1, 2]), U8(0))

    only("quantized_conv", huge_bias, IMAGE)
    rows = np.full((3, 40000), [[255], [128], [0]], U8)
    result = wg.function(long_sums)(wg.tensor(rows)).numpy()
    np.testing.assert_allclose(result[0], [255 * 255 * 4e4, 255 * 255 * 8e4], 1e-4)


def test_scales_and_zero_points_may_change_from_run_to_run():
    def layer(x, scale, zero):
        return q(conv(dq(x, scale, zero)).relu(), scale, zero)

    traced = wg.function(layer)
    for settings in ((0.03, U8(100)), (-0.05, U8(7))):
        only(["quantized_conv relu", "quantize", "mul", "expand"], layer, IMAGE, *settings)
        inputs = [*map(tensor, (IMAGE, *settings))]
        assert (traced(*inputs) != layer(*inputs)).float().mean() < 0.01


@pytest.mark.parametrize(
    "function",
    [
        lambda x: dq(x) @ weight(6, 4, axis=0),
        lambda x: dq(x, scales(6)) @ weight(6, 4, axis=1),
        lambda x: dq(x) @ dq(levels(6, 4), scales(2, 4).repeat(3, 0)),
    ],
)
def test_scales_along_the_summed_axis_stay_floats(function):
    only(["dequantize", "fused_matmul"], function, TOKENS)


def test_a_quantised_weight_alone_is_dequantised_and_packed_once():
    program = optimized(lambda x: linear(conv(x).relu()), normal(2, 5, 7, 6))
    assert described(program) == {"fused_conv relu": 1, "fused_matmul": 1}
    assert all(node.attrs.get("packs_once", True) for node in steps(program))


def test_dynamic_quantisation_leaves_attention_norms_and_gelu_to_be_found():
    def dense(x, seed):
        x, scale, zero = onnx.dynamic_quantize_linear(x)
        sums = onnx.matmul_integer(x, tensor(levels(6, 6, dtype=I8, seed=seed)), zero)
        return sums.float() * (scale * tensor(scales(6))) + normal(6, seed=seed)

    def block(x):
        centred = x - x.mean(-1, True)
        x = centred / ((centred**2).mean(-1, True) + 1e-5).sqrt()
        y = dense(x, 3)
        mixed = (dense(x, 0) @ dense(x, 1).mT / 2).softmax(-1) @ (dense(x, 2) + x)
        return mixed, y * (1 + (y / 2**0.5).erf()) * 0.5

    found = described(optimized(block, normal(2, 9, 6)))
    products = {"quantized_matmul": 3, "quantized_matmul gelu": 1, "mul": 1}
    assert found == {"layer_norm": 1, "quantize_dynamically": 1, "attention": 1, **products}


def test_integer_operators_keep_their_bits():
    def layers(x):
        filters = map(tensor, (levels(4, 5, 3, 3, dtype=I8), scales(4), np.zeros(4, I8)))
        own, bias = (tensor(0.037), tensor(U8(120))), tensor(np.int32([5, -900, 0, 3000]))
        y = onnx.qlinear_conv(x, *own, *filters, *own, bias)
        return onnx.qlinear_matmul(y, *own, *map(tensor, (levels(4, 3), 2e-3, U8(130))), *own)

    only(["quantized_conv round", "quantized_matmul round"], layers, IMAGE, is_exact=True)


def test_sums_with_a_zero_point_for_each_row_are_scaled_afterwards():
    def layer(x):
        return onnx.matmul_integer(x, tensor(levels(6, 4)), tensor(levels(9))).float() * 0.5

    expected = (TOKENS[0].astype(int) - levels(9)[:, None]) @ levels(6, 4) / 2
    np.testing.assert_array_equal(wg.function(layer)(tensor(TOKENS[0])).numpy(), expected)


@pytest.mark.parametrize(
    ("left", "move"),
    [
        ([], lambda x: x),
        ([], lambda x: x.flatten(2).mT[:, 1::2]),
        (["cat"], lambda x: wg.cat(x.split([2, 3], 1)[::-1], 1)),
        (["pad"], lambda x: F.pad(x, (1, 2))),
        (["pad"], lambda x: F.pad(x, (1, 2, 1, 0), "reflect")),
        (["resize"], lambda x: F.interpolate(x, scale_factor=2)),
        (["max_pool"], lambda x: F.max_pool2d(x, 3, 2, 1)),
        (["index"], lambda x: x[:, wg.tensor([3, 0, 3])]),
        (["look_up"], lambda x: x * 0.7),
        (["look_up"], lambda x: F.hardswish(dq(q(x + 0.5))).where(x > -2, x.abs())),
        (["look_up", "max_pool"], lambda x: F.max_pool2d(x, 2).relu()),
        (["look_up", "cat"], lambda x: wg.cat([x, x.tanh()], 1)),
        (["look_up", "look_up", "cat"], lambda x: wg.cat([x[:, :1] / 3, x.mT.tanh().mT], 1)),
        (["max_pool", "look_up", "cat"], lambda x: wg.cat([F.max_pool2d(x, 3, 1, 1) / 3, x], 1)),
        (["fused_elementwise dequantize+mul+quantize"], lambda x: x * normal(5, 1, 1)),
        (["fused_elementwise dequantize+mul+add+relu+quantize"], lambda x: batch_norm(x).relu()),
    ],
)
def test_what_moves_or_maps_levels_stays_in_bytes(left, move):
    program = optimized(lambda x: q(move(dq(x))), IMAGE, is_exact=True)
    assert described(program) - Counter(["split"]) == Counter(left)
    assert not any(node.output.spec.dtype.is_floating_point for node in steps(program))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_pool2d(dq(x, -0.037), 2),
        lambda x: F.max_pool2d(dq(x)[..., :2], 2, 1, 1, 3).maximum(dq(x)[..., 1:, :1] - 9),
        lambda x: q(dq(x).softmax(1), 0.003),
        lambda x: F.pad(dq(x), (1, 1), value=0.01),
        lambda x: q(F.pad(dq(x).sin(), (1, 1)).clamp(0.5, 0.9)),
        lambda x: q(dq(x), 0.037, U8(121)),
        lambda x: q(dq(x) * normal(1).expand(3, 1, 1, 1, 1)),
        lambda x: q(dq(x) + dq(x.flip(0))),
        lambda x: wg.cat([dq(x), dq(x, 0.02)]),
        lambda x: q(wg.cat([dq(x[:, :1]) * normal(7, 6), dq(x, 0.02)], 1)),
        lambda x: dq(x, scales(5, 1, 1)).transpose(1, 2),
        lambda x: q(F.interpolate(dq(x), scale_factor=2, mode="bilinear")),
    ],
)
def test_what_levels_cannot_do_keeps_its_values(function):
    optimized(function, IMAGE, is_exact=True)


def test_a_result_with_other_readers_keeps_its_values():
    def block(x, y):
        floats, rounded = conv(x), q(conv(x, seed=1))
        return floats, q(floats), rounded, q(dq(rounded) + y), silu(dq(rounded))

    optimized(of_levels(block), IMAGE, OTHER)


def test_an_embedding_table_stays_in_bytes():
    program = optimized(lambda ids: dq(levels(50, 100))[ids], np.int64([[3, 49]]), is_exact=True)
    assert [node.kind for node in steps(program)] == ["index", "dequantize"]


def test_floats_are_rounded_before_they_are_pooled_or_joined():
    def block(x, y):
        return q(wg.cat([F.max_pool2d(conv(x).relu(), 2), conv(y, stride=2)[:, :, 1:]], 1))

    expected = ["quantized_conv round"] * 2 + ["max_pool", "cat"]
    only(expected, of_levels(block), IMAGE, OTHER)


@pytest.mark.parametrize(
    "average",
    [
        lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        lambda x: F.avg_pool1d(x.flatten(2), 3),
        lambda x: x.mean((2, 3)),
    ],
)
def test_averages_are_taken_of_levels(average):
    only("quantized_avg_pool", lambda x: q(average(dq(x)), 0.0213), IMAGE)
    only("quantized_avg_pool", lambda x: average(dq(x)), IMAGE)


def test_squeeze_and_excite_multiplies_in_one_pass():
    gated = of_levels(lambda x, gate: q(x * gate))
    expected = ["dequantize", "fused_elementwise dequantize+mul+quantize"]
    only(expected, gated, IMAGE, levels(2, 5, 1, 1), is_exact=True)


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ((2, 2), {"stride": 2}),
        ((4, 4), {"stride": 2, "padding": 1}),
        ((3, 5), {"stride": (2, 3), "padding": (1, 4), "output_padding": 1}),
        ((3, 2), {"stride": (1, 3)}),
        ((7,), {"stride": 4, "padding": 2}),
    ],
)
def test_a_transposed_convolution_is_an_integer_one_by_phases(kernel, options):
    convolve = getattr(F, f"conv_transpose{len(kernel)}d")

    def layer(x):
        return q(convolve(dq(x), weight(5, 3, *kernel, axis=1), normal(3), **options).relu())

    only("quantized_conv round", layer, IMAGE if kernel[1:] else IMAGE[:, :, 0])


@pytest.mark.parametrize("zero", [np.uint16(30001), np.int16(-7), np.uint16(0)])
def test_levels_of_16_bits_are_rounded_in_floats(zero):
    x = np.random.default_rng(0).normal(0, 20, (3, 37)).astype(np.float32)
    x[0, :6] = np.nan, np.inf, -np.inf, 2.0**-11, 3 * 2.0**-11, -1e-9
    program = optimized(lambda x: dq(q(x.T, 2.0**-10, zero), 0.003, zero), x, is_exact=True)
    assert described(program).total() == 1


@pytest.mark.parametrize(("groups", "stride", "dilation"), [(1, 1, 1), (2, 2, 1), (4, 3, 2)])
def test_an_integer_convolution_in_3_d_runs_by_planes(groups, stride, dilation):
    x, filters = levels(2, 4, 7, 5, 6), levels(8, 4 // groups, 3, 2, 3, dtype=I8)
    zeros, strides, dilations = levels(8, dtype=I8), (stride, 1, 2), (dilation, 2, 1)
    options = {"strides": strides, "dilations": dilations, "pads": (2, 0, 1, 0, 1, 1)}

    def sums(x):
        return onnx.conv_integer(x, *map(tensor, (filters, ZERO, zeros)), group=groups, **options)

    assert described(optimized(sums, x, is_exact=True))["integer_conv"] == 1
    left = F.pad(tensor(x).double() - int(ZERO), (1, 1, 0, 1, 2, 0))
    right = tensor(filters).double() - tensor(zeros).double().reshape(-1, 1, 1, 1, 1)
    expected = F.conv3d(left, right, None, strides, 0, dilations, groups).round()
    np.testing.assert_array_equal(sums(tensor(x)).numpy(), expected.numpy())
