import math
import random

import numpy as np
import pytest
import torch

from kernels.harness import assert_close, exact, in_layouts, native, normal
from wingrad.ops.attention import ATTENTION

pytestmark = pytest.mark.usefixtures("each_build")

PLAIN = {"scale": 0.25, "masking": (), "fill": -math.inf, "is_causal": False, "guard": "none"}


def expected(q, k, v, *masks, scale, masking, fill, is_causal, guard):
    """In PyTorch and float64."""
    scores, blank = exact(q) @ exact(k).mT * scale, torch.tensor(False)
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1).bool(), -math.inf)
    for mask, how in zip(map(exact, masks), masking, strict=True):
        if how == "select":
            scores = scores.where(mask.bool(), fill)
        elif how == "blank":
            blank = blank | mask.bool()
        else:
            scores = scores + mask if how == "add" else scores * mask
    weights = scores.softmax(-1)
    if guard != "none":
        is_hidden = (scores == -math.inf).all(-1, keepdim=True)
        blank = blank | (is_hidden if guard == "hidden" else weights.isnan())
    return (weights.where(~blank, 0) @ exact(v)).numpy()


def check(*arrays, **attrs):
    attrs = PLAIN | attrs
    assert_close(native(ATTENTION, *arrays, **attrs), expected(*arrays, **attrs), 5e-6, attrs)


def heads(batch, queries, keys, depth, width, seed=0):
    shapes = (queries, depth), (keys, depth), (keys, width)
    return [normal((*batch, *shape), seed + i) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1), (1, 211, 64, 80), (3, 17, 5, 3), (49, 49, 32, 32), (131, 200, 19, 70)]
)
@pytest.mark.parametrize("is_causal", [False, True])
def test_sizes(sizes, is_causal):
    check(*heads((2, 3), *sizes), is_causal=is_causal)


@pytest.mark.parametrize("queries", [1, 21])
def test_layouts(queries):
    for arrays in in_layouts(*heads((2, 2), queries, 19, 9, 7), normal((2, 1, queries, 19), 5)):
        check(*arrays, masking=("add",))
    visible = normal((19, 2 * queries), 6)[:, ::2].T > -1
    check(*heads((), queries, 19, 9, 7), visible, masking=("select",))


def test_keys_that_heads_share():
    q, (_, k, v) = normal((2, 2, 3, 20, 8), 9), heads((2, 2, 1), 1, 30, 8, 8)
    check(q, k, v[0])
    check(q[:1, :, :1, :1], k, v, normal((3, 20, 30), 8), masking=("add",))


@pytest.mark.parametrize("queries", [1, 20])
def test_scores_that_rise_or_fall_steeply_from_block_to_block(queries):
    ramp = np.linspace(-150, 150, 301, dtype=np.float32).round()
    q, k, v = heads((2,), queries, 301, 4, 4)
    for mask in (ramp, -ramp, np.where(ramp > 100, 0, -np.inf).astype(np.float32)):
        check(q * 0, k, v, mask, masking=("add",))


def test_the_result_lies_as_the_queries_do():
    q, k, v = (x.transpose(0, 2, 1, 3) for x in normal((3, 2, 9, 4, 8), 0))
    assert native(ATTENTION, q, k, v, **PLAIN).transpose(0, 2, 1, 3).flags.c_contiguous


def random_mask(rng, how, queries, keys):
    shape = rng.choice([1, 2]), rng.choice([1, queries]), rng.choice([1, keys, keys])
    values = normal((*shape[:2], 1) if how == "blank" else shape, rng.randrange(99))
    if how in ("select", "blank"):
        return values > rng.choice([-1, 1, 2.5])
    is_hidden = values < rng.choice([-9, 0, 2]) if how == "add" else False
    return np.where(is_hidden, -np.inf, values / 2)


@pytest.mark.parametrize("seed", range(6))
def test_random_masks_and_values_that_are_not_finite(seed):
    rng = random.Random(seed)
    for _ in range(25):
        queries, keys = rng.choice([1, 2, 7, 33, 70]), rng.choice([1, 5, 40, 101])
        arrays = heads((2,), queries, keys, rng.randint(1, 20), rng.randint(1, 20), seed)
        masking = tuple(rng.choices(["add", "multiply", "select", "blank"], k=rng.randrange(3)))
        arrays += [random_mask(rng, how, queries, keys) for how in masking]
        spoilt = rng.choice([each for each in arrays if each.dtype == np.float32])
        spoilt.flat[rng.randrange(spoilt.size)] = rng.choice([np.nan, np.inf, -np.inf, 0])
        check(
            *arrays,
            masking=masking,
            fill=rng.choice([-math.inf, -3.0]),
            is_causal=rng.random() < 0.4,
            guard=rng.choice(["none", "hidden", "nan"]),
        )
