"""The float operators of `com.microsoft`, against ONNX Runtime."""

import numpy as np
import pytest
from exchange import one_node
from exchange.one_node import model_of, normal, pick, sizes
from onnx import numpy_helper

import wingrad as wg

seeds = pytest.mark.parametrize("seed", range(6))


def agree(operator, *inputs, **attributes):
    one_node.agree(f"com.microsoft.{operator}", 17, *inputs, tolerance=2e-5, **attributes)


def run(operator, *inputs, **attributes):
    return one_node.run(f"com.microsoft.{operator}", 17, *inputs, **attributes)


def maybe(rng, value):
    return pick(rng, value, None)


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("LeakyRelu", [0.3]),
        ("Clip", [-1.0, 2]),
        ("HardSigmoid", [0.1, 0.4]),
    ],
)
def test_fused_conv(activation, settings):
    rng = np.random.default_rng(0)
    x, weight, bias = normal(rng, 2, 4, 7, 5), normal(rng, 6, 2, 3, 3), normal(rng, 6)
    attrs = {"activation": activation, "group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    attrs |= {"activation_params": settings} if settings else {}
    agree("FusedConv", x, weight, **attrs)
    agree("FusedConv", x, weight, bias, normal(rng, 2, 6, 4, 5), **attrs)


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        ("Sigmoid", ""),
        ("Softplus", ""),
        ("Elu", "alpha"),
        ("ThresholdedRelu", "alpha"),
        ("HardSigmoid", "alpha beta"),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(activation, settings):
    rng = np.random.default_rng(0)
    attrs = {f"activation_{name}": rng.uniform(0.1, 0.9) for name in settings.split()}
    inputs = normal(rng, 3, 5), normal(rng, 7, 5), normal(rng, 7)
    agree("FusedGemm", *inputs, transB=1, alpha=0.5, beta=2.0, activation=activation, **attrs)


@seeds
def test_fused_matmul(seed):
    rng, factors, attrs = np.random.default_rng(seed), [], {"alpha": 0.25}
    for name, matrix in (("A", (5, 7)), ("B", (7, 4))):
        attrs[f"trans{name}"], attrs[f"transBatch{name}"] = flags = sizes(rng, 0, 1, 2)
        rows, columns = matrix[::-1] if flags[0] else matrix
        factors.append(normal(rng, *((rows, 2, 3) if flags[1] else (2, 3, rows)), columns))
    agree("FusedMatMul", *factors, **attrs)
    agree("FusedMatMul", normal(rng, 5), normal(rng, 2, 3, 5), transA=1, transB=1)


def test_gelus():
    rng = np.random.default_rng(0)
    x, bias = 3 * normal(rng, 2, 3, 19), normal(rng, 19)
    for operator in ("Gelu", "FastGelu", "QuickGelu"):
        agree(operator, x)
    agree("QuickGelu", x, alpha=1.0)
    agree("BiasGelu", x, bias)
    agree("FastGelu", x, bias)


@seeds
@pytest.mark.parametrize("kind", ["", "Simplified"])
def test_skip_layer_normalization(kind, seed):
    rng = np.random.default_rng(seed)
    x, skip = normal(rng, 2, 3, 13), normal(rng, *pick(rng, (2, 3), (1, 3), (3,)), 13)
    biases = [maybe(rng, normal(rng, 13)) for _ in range(1 if kind else 2)]
    inputs = x, skip, normal(rng, 13), *biases
    agree(f"Skip{kind}LayerNormalization", *inputs, epsilon=0.1, outputs=pick(rng, 1, 4))


def test_simplified_layer_normalization():
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 3, 5), normal(rng, 3, 5)
    one_node.agree("SimplifiedLayerNormalization", 17, *inputs, axis=1, epsilon=0.1)


@seeds
def test_embed_layer_normalization(seed):
    rng = np.random.default_rng(seed)
    ids, segment_ids, mask = (rng.integers(0, n, (3, 5), np.int32) for n in (11, 2, 2))
    segment_ids, segments = pick(rng, (segment_ids, normal(rng, 2, 9)), (None, None))
    places = maybe(rng, rng.integers(0, 8, (pick(rng, 1, 3), 5), np.int32))
    tables = normal(rng, 11, 9), normal(rng, 8, 9), segments, normal(rng, 9), normal(rng, 9)
    agree("EmbedLayerNormalization", ids, segment_ids, *tables, maybe(rng, mask), places, outputs=3)


MASKS = {
    "none": lambda rng, queries, keys: None,
    "ends": lambda rng, queries, keys: np.int32([keys, 1, keys - 1]),
    "ends and starts": lambda rng, queries, keys: np.int32([keys, 2, keys - 1, 0, 0, 0]),
    "keys": lambda rng, queries, keys: flags(rng, 3, keys),
    "queries and keys": lambda rng, queries, keys: flags(rng, 3, queries, keys),
}


def flags(rng, *shape):
    """Each query sees the first key, as a row that is all hidden is only rounding."""
    return np.maximum(rng.integers(0, 2, shape, np.int32), np.arange(shape[-1]) == 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask, seed):
    rng, past = np.random.default_rng(seed), 3 * (seed % 2)
    widths = [10, 10, 10 if past else pick(rng, 6, 10)]
    agree(
        "Attention",
        normal(rng, 3, 4, 7),
        normal(rng, 7, sum(widths)) / 2,
        normal(rng, sum(widths)),
        MASKS[mask](rng, 4, past + 4),
        normal(rng, 2, 3, 2, past, 5) if past else None,
        None if past else maybe(rng, normal(rng, pick(rng, 1, 3), 2, 4, 4)),
        outputs=2 if past else 1,
        num_heads=2,
        unidirectional=seed // 2,
        **pick(rng, {}, {"scale": 0.3}, {"mask_filter_value": -2.0}),
        **({} if past else {"qkv_hidden_sizes": widths}),
    )


def test_padding_on_the_left():
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 5, 6), normal(rng, 6, 18), normal(rng, 18), np.int32([5, 4, 2, 1])
    agree("Attention", *inputs, num_heads=3)


def test_the_masks_that_only_a_gpu_takes_in_onnx_runtime():
    rng = np.random.default_rng(0)
    layer = normal(rng, 2, 3, 6), normal(rng, 6, 18), normal(rng, 18)
    past, longest = normal(rng, 2, 2, 3, 2, 2), flags(rng, 2, 1, 8, 8)
    for mask, plain in (
        (longest, longest[:, 0, 2:5, :5]),
        (np.int32([4, 2, 0, 3, 6, 0, 4, 6]), np.int32([4, 2])),
    ):
        ours = run("Attention", *layer, mask, past, num_heads=3)
        theirs = one_node.run_peer(
            "com.microsoft.Attention", 17, *layer, plain, past, num_heads=3, outputs=2
        )
        np.testing.assert_allclose(ours[0], theirs[0], atol=2e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "queries and keys"])
def test_multi_head_attention(mask, seed):
    rng, past, is_causal = np.random.default_rng(seed), 3 * (seed % 2), seed // 2
    keys = 4 if past or is_causal else 6
    agree(
        "MultiHeadAttention",
        *(normal(rng, 3, length, 10) for length in (4, keys, keys)),
        maybe(rng, normal(rng, 30)),
        MASKS[mask](rng, 4, past + keys),
        maybe(rng, normal(rng, 1, 2, 4, past + keys)),
        *[normal(rng, 3, 2, past, 5) for _ in range(2 if past else 0)],
        outputs=3 if past else 1,
        num_heads=2,
        unidirectional=is_causal,
    )


def test_cached_and_packed_keys():
    rng = np.random.default_rng(0)
    q, k, v = (normal(rng, 3, 4, 2, 5) for _ in range(3))
    flat = [each.reshape(3, 4, 10) for each in (q, k, v)]
    agree(
        "MultiHeadAttention",
        flat[0],
        k.swapaxes(1, 2),
        v.swapaxes(1, 2),
        normal(rng, 30),
        num_heads=2,
    )
    (expected,) = one_node.run_peer("com.microsoft.MultiHeadAttention", 17, *flat, num_heads=2)
    for packed in ([np.stack([q, k, v], 3)], [flat[0], np.stack([k, v], 3)]):
        (result,) = run("MultiHeadAttention", *packed, num_heads=2)
        np.testing.assert_allclose(result, expected, atol=1e-5)


@seeds
def test_rotary_embedding(seed):
    rng = np.random.default_rng(seed)
    x = normal(rng, *pick(rng, (2, 3, 16), (2, 2, 3, 8)))
    positions = pick(rng, np.array([4]), rng.integers(0, 9, (2, 3)))
    pairs, attrs = pick(rng, (4, {}), (3, {"num_heads": 2, "rotary_embedding_dim": 6}))
    tables = normal(rng, 9, pairs), normal(rng, 9, pairs)
    agree("RotaryEmbedding", x, positions, *tables, interleaved=seed % 2, **attrs)


def test_a_fused_layer_trains_and_serves_any_size():
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 5, 6), normal(rng, 6, 18), normal(rng, 18), np.int32([5, 2])
    model = model_of("com.microsoft.Attention", 17, inputs, num_heads=2)
    model.graph.initializer.extend(numpy_helper.from_array(inputs[i], f"x{i}") for i in (1, 2))
    for at, axis, name in ((0, 0, "batch"), (0, 1, "length"), (3, 0, "sentences")):
        model.graph.input[at].type.tensor_type.shape.dim[axis].dim_param = name
    module = wg.onnx.load(model)
    assert [name for name, _ in module.named_parameters()] == ["x1", "x2"]
    traced = wg.function(module)
    for batch, mask in ((2, [5, 2]), (3, [1, 6, 3]), (2, [4, 3, 1, 2])):
        x, mask = normal(rng, batch, 4 + batch, 6), np.int32(mask)
        (expected,) = one_node.run_peer(
            "com.microsoft.Attention", 17, x, *inputs[1:3], mask, num_heads=2
        )
        np.testing.assert_allclose(traced(x, mask).detach().numpy(), expected, atol=2e-5)


X = np.ones((1, 2, 6), np.float32)
WEIGHT = np.ones((6, 18), np.float32)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "cause"),
    [
        ("Attention", [X, WEIGHT], {}, "without its attribute num_heads"),
        ("Attention", [X, WEIGHT], {"num_heads": 2.0}, "with the attribute num_heads"),
        ("Attention", [X, WEIGHT], {"num_heads": 2, "outputs": 3}, "only 2 of its outputs"),
        ("Attention", [X, WEIGHT], {"num_heads": 4}, "num_heads=4"),
        ("Attention", [X, WEIGHT], {"num_heads": 2, "do_rotary": 1}, "do_rotary=1 is not"),
        ("Attention", [X, WEIGHT, None, np.int32([1] * 3)], {"num_heads": 2}, "a batch of 1"),
        ("BiasGelu", [X], {}, "with 1 inputs"),
        ("BiasGelu", [X, None], {}, "without its input bias"),
        ("Gelu", [X], {"approximate": "tanh"}, "with the attribute approximate"),
        ("FusedGemm", [X[0], WEIGHT], {"activation": "Swirl"}, "activation='Swirl' is not"),
        ("FusedConv", [X, X], {"activation": "Clip"}, "activation_params for min and max"),
        ("BeamSearch", [X], {}, r"com.microsoft.BeamSearch \(opset 1\): 1 node"),
        ("nchwc.ReorderInput", [X], {}, "ORT_ENABLE_EXTENDED"),
    ],
)
def test_what_is_not_supported_is_named(operator, inputs, attributes, cause):
    with pytest.raises(wg.WingradError, match=cause):
        run(operator, *inputs, **attributes)
