"""Multi-head attention and the Transformer's encoder, against PyTorch."""

import numpy as np
import pytest
from nn.sequences import assert_starts_alike, compare_layers, twins
from nn.twins import normal

import wingrad as wg
from wingrad import nn

pytestmark = pytest.mark.usefixtures("device")


def random_mask(kind, *shape):
    """The first key is never hidden."""
    if kind is None:
        return None
    values = normal(*shape, seed=len(shape))
    hidden = (values > 0.5) & (np.arange(shape[-1]) > 0)
    return hidden if kind is bool else np.where(hidden, -np.inf, values)


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("padding", "attention", "per_head", "returns"),
    [
        (None, None, False, {}),
        (bool, None, False, {"need_weights": False}),
        (None, bool, False, {"average_attn_weights": False}),
        (bool, bool, True, {"need_weights": False}),
        (float, float, True, {}),
        (bool, float, False, {"need_weights": False}),
    ],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "bias": False},
        {"kdim": 3, "vdim": 7},
        {"add_bias_kv": True, "add_zero_attn": True},
    ],
)
def test_attention(options, padding, attention, per_head, returns, batch):
    pair = twins(lambda nn: nn.MultiheadAttention(6, 2, **options))
    layer = pair[0]
    inputs = [
        normal(*((*batch, length) if layer.batch_first else (length, *batch)), width, seed=seed)
        for seed, (length, width) in enumerate([(4, 6), (5, layer.kdim), (5, layer.vdim)])
    ]
    heads = [6 if batch else 2] if per_head else []
    masks = random_mask(padding, *batch, 5), random_mask(attention, *heads, 4, 5)

    def call(_, layer, query, key, value, padding, mask):
        return layer(query, key, value, padding, attn_mask=mask, **returns)

    compare_layers(pair, call, *inputs, *masks)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("gives_mask", [True, False])
def test_causal_self_attention(need_weights, gives_mask):
    def call(library, layer, x):
        mask = library.ones(4, 4).triu(1).bool() if gives_mask or library is not wg else None
        return layer(x, x, x, None, need_weights, mask, is_causal=True)

    compare_layers(twins(lambda nn: nn.MultiheadAttention(6, 2)), call, normal(4, 3, 6))


@pytest.mark.parametrize("need_weights", [True, False])
def test_a_query_that_sees_no_key(need_weights):
    layer, _ = twins(lambda nn: nn.MultiheadAttention(6, 2, batch_first=True))
    x = wg.tensor(normal(2, 3, 6), requires_grad=True)
    padding = wg.tensor([[True, False, False], [True, True, True]])
    output, weights = layer(x, x, x, padding, need_weights, is_causal=True)
    output.square().sum().backward()
    blind = wg.tensor([[True, False, False], [True, True, True]])
    assert (output[blind] == layer.out_proj.bias).all()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *layer.parameters()))
    if need_weights:
        assert wg.allclose(weights.sum(-1), (~blind).double())


@pytest.mark.parametrize("need_weights", [True, False])
def test_dropout_acts_only_in_training(need_weights):
    layer, x = nn.MultiheadAttention(6, 2, dropout=0.5), wg.randn(4, 3, 6)
    for training in (True, False):
        first, second = (layer.train(training)(x, x, x, None, need_weights)[0] for _ in range(2))
        assert wg.equal(first, second) != training


@pytest.mark.parametrize("shape", [(4, 6), (4, 4, 6)])
@pytest.mark.parametrize(
    "options",
    [
        lambda nn: {},
        lambda nn: {"norm_first": True, "activation": "gelu", "batch_first": True},
        lambda nn: {"bias": False, "activation": nn.PReLU(), "layer_norm_eps": 0.1},
        lambda nn: {"dropout": 1.0, "activation": nn.functional.silu},
    ],
)
def test_encoder(options, shape):
    def build(nn):
        layer = nn.TransformerEncoderLayer(6, 2, 8, **{"dropout": 0.0, **options(nn)})
        return nn.TransformerEncoder(layer, 2, nn.LayerNorm(6), enable_nested_tensor=False)

    def call(library, encoder, x, mask, padding):
        causal = library.ones(4, 4).triu(1).bool()
        return encoder(x), encoder(x, mask, padding), encoder(x, causal, is_causal=True)

    masks = random_mask(bool, 4, 4), random_mask(bool, *shape[:-1])
    compare_layers(twins(build), call, normal(*shape), *masks)


def test_initial_weights():
    assert_starts_alike(lambda nn: nn.TransformerEncoderLayer(128, 4, 256))
    assert_starts_alike(lambda nn: nn.MultiheadAttention(256, 4, add_bias_kv=True, kdim=16))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer, x: nn.MultiheadAttention(6, 4), "multiple of the 4 heads"),
        (lambda layer, x: nn.TransformerEncoderLayer(6, 2, activation="tanh"), "'gelu'"),
        (lambda layer, x: layer(x, x[:, :1], x[:, :1]), r"a key \(S, batch, 6\)"),
        (lambda layer, x: layer(x, x, x[:2]), "a value"),
        (lambda layer, x: layer(x, x, x, wg.zeros(4, 3)), r"key_padding_mask must be \(3, 4\)"),
        (lambda layer, x: layer(x, x, x, wg.zeros(3, 4).long()), "True where a key is hidden"),
        (lambda layer, x: layer(x, x, x, attn_mask=wg.zeros(3, 4, 4)), r"or \(6, 4, 4\)"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call(nn.MultiheadAttention(6, 2), wg.zeros(4, 3, 6))
