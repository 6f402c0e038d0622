"""The quantised operators of `com.microsoft`, against ONNX Runtime.

Signed weights have 7 bits, as its sums would saturate on a processor without VNNI.
"""

import numpy as np
import onnx
import pytest
from exchange.one_node import model_of, normal, pick, run, run_peer, sizes
from onnx import TensorProto, helper, numpy_helper

import wingrad as wg

seeds = pytest.mark.parametrize("seed", range(4))
either_sign = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def agree(operator, *inputs, tolerance=2e-5, **attributes):
    """Levels may be rounded the other way, but only a few of them."""
    call = f"com.microsoft.{operator}", 17, *inputs
    for ours, theirs in zip(run(*call, **attributes), run_peer(*call, **attributes), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
        else:
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            gaps = abs(ours.astype(int) - theirs)
            assert gaps.max() <= 1 and gaps.sum() <= 1 + gaps.size // 100


def levels(rng, dtype, *shape, bits=8):
    lowest = -(2 ** (bits - 1)) if dtype is np.int8 else 0
    return rng.integers(lowest, lowest + 2**bits, shape, dtype)


def grid(rng, dtype, scale=0.02, shape=()):
    """A scale, and a zero point near the middle."""
    zero = rng.integers(-20, 20, shape) + (128 if dtype is np.uint8 else 0)
    return np.asarray(scale * rng.uniform(0.5, 2, shape), np.float32), np.asarray(zero, dtype)


def quantized(rng, dtype, *shape):
    return levels(rng, dtype, *shape), *grid(rng, dtype)


def weight(rng, *shape, columns=()):
    dtype = pick(rng, np.uint8, np.int8)
    return levels(rng, dtype, *shape, bits=8 if dtype is np.uint8 else 7), *grid(
        rng, dtype, 0.004, pick(rng, (), columns)
    )


@either_sign
@pytest.mark.parametrize("operator", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("shape", [(2, 5, 37), (5, 1), ()])
def test_two_operands(operator, shape, dtype):
    rng = np.random.default_rng(0)
    a, b, y = quantized(rng, dtype, 2, 5, 37), quantized(rng, dtype, *shape), grid(rng, dtype, 0.04)
    agree(operator, *a, *b, *y)
    name, zero = f"com.microsoft.{operator}", dtype(0)
    np.testing.assert_array_equal(
        run(name, 17, *b[:2], None, *a[:2], None, y[0]),
        run(name, 17, *b[:2], zero, *a[:2], zero, y[0], zero),
        strict=True,
    )


@either_sign
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
    ],
)
def test_one_operand(operator, attributes, dtype):
    rng = np.random.default_rng(0)
    agree(operator, *quantized(rng, dtype, 2, 7, 5, 9), *grid(rng, dtype, 0.01), **attributes)


@seeds
@either_sign
def test_pools(dtype, seed):
    rng = np.random.default_rng(seed)
    x = quantized(rng, dtype, 2, 7, 8, 9)
    window = {"kernel_shape": sizes(rng, 2, 3, 2), "strides": sizes(rng, 1, 2, 2)}
    window |= {"pads": sizes(rng, 0, 1, 4), "ceil_mode": seed // 2}
    agree("NhwcMaxPool", x[0], **window)
    options = {"channels_last": seed % 2, "count_include_pad": pick(rng, 0, 1 - seed // 2)}
    agree("QLinearAveragePool", *x, *grid(rng, dtype), **window, **options)


@either_sign
@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (11, 1)])
def test_softmax(opset, axis, dtype):
    rng, y = np.random.default_rng(0), (np.float32(1 / 256), dtype(np.iinfo(dtype).min))
    agree("QLinearSoftmax", *quantized(rng, dtype, 4, 5, 7), *y, opset=opset, axis=axis)


@either_sign
def test_concat_and_where(dtype):
    rng = np.random.default_rng(0)
    a, b, y = quantized(rng, dtype, 2, 3, 9), quantized(rng, dtype, 2, 1, 9), grid(rng, dtype)
    agree("QLinearConcat", *y, *a, *b, a[0], *y, axis=-2)
    agree("QLinearWhere", normal(rng, 3, 9) > 0, *a, *b, *y)


def test_reduce_mean():
    """ONNX Runtime defines it, but has no kernel for it."""
    rng = np.random.default_rng(0)
    (x, scale, zero), y = quantized(rng, np.uint8, 3, 5, 7), grid(rng, np.uint8)
    (result,) = run(
        "com.microsoft.QLinearReduceMean", 17, x, scale, zero, *y, axes=[0, -1], keepdims=0
    )
    expected = np.rint((x.mean((0, 2)) - zero) * scale / y[0]) + y[1]
    np.testing.assert_array_equal(result, expected.astype(np.uint8), strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_quantize_and_dequantize(dtype):
    rng = np.random.default_rng(0)
    steps = grid(rng, dtype, shape=4)
    agree("QuantizeLinear", normal(rng, 3, 4, 5), *steps, axis=1)
    agree("DequantizeLinear", levels(rng, dtype, 4, 5), *steps, axis=0)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_conv(channels_last):
    rng = np.random.default_rng(0)
    x, kernel = quantized(rng, np.uint8, 2, 6, 7, 6), levels(rng, np.int8, 4, 3, 3, 2, bits=7)
    kernel = kernel, grid(rng, np.int8, 0.004, 4)[0], np.zeros(4, np.int8)
    y, bias = grid(rng, np.uint8), rng.integers(-999, 999, 4, np.int32)
    options = {"group": 2, "pads": [1, 0, 0, 1], "channels_last": channels_last}
    agree("QLinearConv", *x, *kernel, *y, bias, **options)


@pytest.mark.parametrize("seed", range(8))
def test_gemm(seed):
    rng = np.random.default_rng(seed)
    flip_a, flip_b = sizes(rng, 0, 1, 2)
    agree(
        "QGemm",
        *quantized(rng, np.uint8, *((19, 5) if flip_a else (5, 19))),
        *weight(rng, *((7, 19) if flip_b else (19, 7)), columns=7),
        pick(rng, None, *(rng.integers(-999, 999, shape, np.int32) for shape in (7, (5, 1)))),
        *(grid(rng, np.uint8) if seed % 2 else ()),
        alpha=pick(rng, 1.0, 0.7),
        transA=flip_a,
        transB=flip_b,
    )


@pytest.mark.parametrize("seed", range(6))
def test_products_that_give_floats(seed):
    rng = np.random.default_rng(seed)
    shape, bias = pick(rng, (5, 19), (2, 3, 19)), pick(rng, None, normal(rng, 7))
    (a, a_scale, a_zero), (b, b_scale, b_zero) = (
        quantized(rng, np.uint8, *shape),
        weight(rng, 19, 7, columns=7),
    )
    b_zero = pick(rng, b_zero, None)
    agree("MatMulIntegerToFloat", a, b, a_scale, b_scale, pick(rng, a_zero, None), b_zero, bias)
    agree("DynamicQuantizeMatMul", normal(rng, *shape), b, b_scale, b_zero, bias)


@seeds
def test_attention(seed):
    rng, past = np.random.default_rng(seed), 2 * (seed % 2)
    (x, x_scale, x_zero), (w, w_scale, w_zero) = (
        quantized(rng, np.uint8, 2, 4, 6),
        weight(rng, 6, 18, columns=18),
    )
    inputs = x, w, normal(rng, 18), x_scale, w_scale, np.int32([4, 2]), x_zero, w_zero
    cache = [normal(rng, 2, 2, 3, past, 2)] if past else []
    agree(
        "QAttention", *inputs, *cache, num_heads=3, unidirectional=seed // 2, outputs=1 + len(cache)
    )


def test_embeddings():
    rng = np.random.default_rng(0)
    ids, segment_ids, mask = (rng.integers(0, n, (3, 5), np.int32) for n in (11, 2, 2))
    shapes = (11, 9), (8, 9), (2, 9), (9,), (9,)
    tables, scales, zeros = zip(*(quantized(rng, np.uint8, *each) for each in shapes), strict=True)
    agree("QEmbedLayerNormalization", ids, segment_ids, *tables, mask, *scales, *zeros, outputs=2)


@pytest.mark.parametrize("columns", [(), (20,)])
def test_lstm(columns):
    """The first step is the same. After it ONNX Runtime rounds the state, by half a level."""
    rng = np.random.default_rng(0)
    weights = [levels(rng, np.int8, 2, inputs, 20, bits=7) for inputs in (7, 5)]
    grids = [
        (grid(rng, np.int8, 0.004, (2, *columns))[0], np.zeros((2, *columns), np.int8))
        for _ in weights
    ]
    rest = (
        *weights,
        normal(rng, 2, 40),
        None,
        None,
        normal(rng, 2, 3, 5),
        None,
        *grids[0],
        *grids[1],
    )
    options = {"direction": "bidirectional", "hidden_size": 5, "outputs": 3}
    agree("DynamicQuantizeLSTM", normal(rng, 1, 3, 7), *rest, **options)
    agree("DynamicQuantizeLSTM", normal(rng, 6, 3, 7), *rest, tolerance=2e-3, **options)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_weights_of_a_few_bits(bits, has_zero_points):
    rng = np.random.default_rng(bits)
    packed, scales = levels(rng, np.uint8, 5, 3, 2 * bits), normal(rng, 5, 3) / 2**bits
    zeros = levels(rng, np.uint8, 5, -(-3 * bits // 8)) if has_zero_points else None
    inputs = normal(rng, 2, 3, 41), packed, scales, zeros, None, normal(rng, 5)
    agree("MatMulNBits", *inputs, K=41, N=5, bits=bits, block_size=16)
    with pytest.raises(wg.ShapeError, match="not 5 rows of 49 in blocks of 16"):
        run("com.microsoft.MatMulNBits", 17, *inputs, K=49, N=5, bits=bits, block_size=16)


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(("kind", "lowest"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_stored_levels_of_four_bits(kind, lowest, is_external, tmp_path):
    rng, dtype = np.random.default_rng(0), helper.tensor_dtype_to_np_dtype(kind)
    x, zero = rng.integers(lowest, lowest + 16, (5, 3)), rng.integers(lowest, lowest + 16, 3)
    inputs = x.astype(dtype), normal(rng, 3), zero.astype(dtype)
    model = model_of("DequantizeLinear", 21, inputs)
    model.graph.initializer.extend(numpy_helper.from_array(inputs[i], f"x{i}") for i in (0, 2))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=0)
    result = wg.onnx.load(tmp_path / "m.onnx")(inputs[1])
    np.testing.assert_allclose(result.numpy(), (x - zero) * inputs[1], rtol=1e-6)
