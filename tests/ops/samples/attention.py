import math

import numpy as np
from ops.samples import Sample, booleans, integers, normal

import wingrad as wg
from wingrad.core.dispatch import apply
from wingrad.ops.attention import ATTENTION, CAUSAL, EVERY_KEY

PLAIN = {"scale": 0.3, "masking": (), "fill": -math.inf, "band": EVERY_KEY, "guard": "none"}


def as_op(**attrs):
    return lambda m, *inputs: apply(ATTENTION, *inputs, dropout=0.0, **PLAIN | attrs)


def public(**options):
    return lambda m, *inputs: m.nn.functional.scaled_dot_product_attention(*inputs, **options)


def heads(queries=3, keys=5):
    return normal(2, 2, queries, 4), normal(2, 2, keys, 4), normal(2, 2, keys, 3)


def masked(m, q, k, v, visible, bias):
    return ((q @ k.mT * 0.3).masked_fill(~visible, -2.0) + bias).softmax(-1) @ v


def weighted(m, q, k, v, factors, blank):
    return (q @ k.mT * 0.3 * factors).softmax(-1).masked_fill(blank, 0.0) @ v


def windowed(m, q, k, v):
    return public(scale=0.3)(m, q, k, v, m.ones(3, 5).tril(2).triu(-1).bool())


def with_dropout(m, *inputs):
    return apply(ATTENTION, *inputs, dropout=0.4, **PLAIN)


def random_bits(*shape):
    return integers(-(2**31), 2**31, *shape, dtype=np.int32)


ONE_ROW_HIDDEN = booleans(3, 5) & np.array([[True], [False], [True]])

SAMPLES = [
    Sample("plain", as_op(), *heads(), oracle=public(scale=0.3)),
    Sample("causal", as_op(band=CAUSAL), *heads(), oracle=public(scale=0.3, is_causal=True)),
    Sample(
        "shared_keys",
        as_op(),
        *(normal(2, 3, 4, 4), normal(2, 1, 5, 4), normal(5, 2)),
        oracle=lambda m, q, k, v: (q @ k.mT * 0.3).softmax(-1) @ v,
    ),
    Sample(
        "hidden_row",
        as_op(masking=("select",), guard="hidden"),
        *(*heads(), ONE_ROW_HIDDEN),
        oracle=public(scale=0.3),
    ),
    Sample(
        "select_and_add",
        as_op(masking=("select", "add"), fill=-2.0),
        *(*heads(), booleans(3, 5), normal(2, 1, 1, 5)),
        oracle=masked,
    ),
    Sample(
        "multiply_and_blank",
        as_op(masking=("multiply", "blank"), guard="nan"),
        *(*heads(), normal(5), booleans(3, 1)),
        oracle=weighted,
    ),
    Sample("public", public(), *heads(), normal(3, 5)),
    Sample("bias_for_each_key", public(), *heads(), normal(2, 1, 1, 5)),
    Sample("grouped", public(enable_gqa=True), normal(2, 4, 3, 4), *heads()[1:], normal(4, 3, 5)),
    Sample("window", as_op(band=(-1, 2)), *heads(), oracle=windowed),
    Sample(
        "dropout",
        with_dropout,
        *(*heads(), random_bits(2, 2, 3, 1), random_bits(5)),
        oracle=False,
    ),
    Sample(
        "groups_differ",
        public(enable_gqa=True),
        *(normal(3, 3, 4), normal(2, 5, 4), normal(2, 5, 4)),
        error=wg.ShapeError,
        match="3 heads of queries cannot share 2",
    ),
    Sample("no_keys", public(), *heads(keys=0)),
    Sample(
        "features_differ",
        as_op(),
        *(normal(3, 4), normal(5, 2), normal(5, 2)),
        error=wg.ShapeError,
        match="4 features, but a key 2",
    ),
    Sample(
        "values_missing",
        as_op(),
        *(normal(3, 4), normal(5, 4), normal(6, 2)),
        error=wg.ShapeError,
        match="5 keys, but 6 values",
    ),
    Sample(
        "vector", public(), normal(4), normal(4), normal(4), error=wg.ShapeError, match="length"
    ),
]
