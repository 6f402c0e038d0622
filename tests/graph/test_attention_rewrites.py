"""Attention is recognised in its many spellings, and gives what they give, NaN included."""

import random
from math import inf

import numpy as np
import pytest
from graph.launches import Recorded, launches_of
from graph.programs import kinds, normal, optimized
from graph.rewritten import rewritten, work

import wingrad as wg
import wingrad.nn.functional as F

QUERIES, KEYS, MASK = ("n", 4, "l", 8), ("n", 4, "s", 8), ("n", 1, "l", "s")
PARTS = {"matmul", "softmax"}


def flat(x):
    return x.flatten(0, 1)


PRODUCTS = [
    lambda q, k: q @ k.mT / 8**0.5,
    lambda q, k: (q * 0.3) @ k.mT,
    lambda q, k: (q * 0.6) @ (k.mT * 0.6),
    lambda q, k: (k @ (q * 0.3).mT).mT,
    lambda q, k: (flat(q) @ flat(k / 3).mT).unflatten(0, q.shape[:2]),
]
MASKS = [
    lambda scores, mask: scores + mask,
    lambda scores, mask: wg.where(mask > 0, 0, -inf) + scores,
    lambda scores, mask: scores.masked_fill(mask > 0, -inf),
    lambda scores, mask: scores.where(mask[:, :, :1] > -1, -inf),
    lambda scores, mask: scores * (mask > 0).float(),
    lambda scores, mask: scores / 2,
    lambda scores, mask: scores + wg.arange(4.0).reshape(4, 1, 1),
    lambda scores, mask: scores + 0.0,
]
GUARDS = [
    lambda weights, mask: weights,
    lambda weights, mask: wg.where(weights.isnan(), 0, weights),
    lambda weights, mask: wg.where(mask.amax(-1, keepdim=True) < 1, 0, weights),
]


@pytest.mark.parametrize("seed", range(25))
def test_random_spellings(seed):
    rng = random.Random(seed)
    product, guard = rng.choice(PRODUCTS), rng.choice(GUARDS)
    masks, is_flat = rng.sample(MASKS, rng.randrange(4)), rng.random() < 0.3

    def attention(q, k, v, mask):
        scores = product(q, k)
        for each in masks:
            scores = each(scores, mask)
        weights = guard(scores.softmax(-1), mask)
        return flat(weights) @ flat(v) if is_flat else weights @ v

    found = rewritten(attention, QUERIES, KEYS, KEYS, MASK)
    assert found["attention"] == 1 and PARTS.isdisjoint(found)


def test_a_finite_fill_and_then_a_bias():
    def gpt2(q, k, v, mask):
        return (wg.where(mask > 0, q @ k.mT / 3, -1e4) + mask[:, :, :1]).softmax(-1) @ v

    assert work(rewritten(gpt2, QUERIES, KEYS, KEYS, MASK)) == {"gt": 1, "attention": 1}


def test_grouped_queries_do_not_copy_keys():
    def for_each_head(x):
        return x.unsqueeze(2).expand(x.shape[0], 2, 2, *x.shape[2:]).flatten(1, 2)

    def llama(q, k, v, mask):
        return (q @ for_each_head(k).mT * 0.3 + mask).softmax(-1) @ for_each_head(v)

    def repeated(q, k, v, mask):
        return F.scaled_dot_product_attention(q, for_each_head(k), for_each_head(v), mask)

    def grouped(*inputs):
        return F.scaled_dot_product_attention(*inputs, enable_gqa=True)

    shared = ("n", 2, "s", 8)
    for function in (llama, repeated, grouped):
        assert work(rewritten(function, QUERIES, shared, shared, MASK)) == {"attention": 1}
        inputs = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8), normal(2, 1, 3, 5)
        assert launches_of(function, *inputs).kernels == ["attention"]


def test_windows_with_a_bias_and_a_mask():
    def swin(x, bias, mask):
        q = flat(x)
        scores = (q * 0.3 @ q.mT + bias).unflatten(0, x.shape[:2]) + mask
        return flat(scores).softmax(-1) @ q

    weights = [(1, 2, 5, 5), (1, 3, 1, 5, 5)]
    assert work(rewritten(swin, ("n", 3, 2, 5, 4), weights=weights)) == {"attention": 1}


def test_a_mask_whose_sizes_have_other_names():
    def attention(q, mask):
        return (q @ q.mT + mask[:, :, :1, :1]).softmax(-1) @ q

    assert work(rewritten(attention, QUERIES, MASK)) == {"attention": 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda q: (q @ q.mT).softmax(-2) @ q,
        lambda q: (q @ q.mT).tanh().softmax(-1) @ q,
        lambda q: (1 / (q @ q.mT)).softmax(-1) @ q,
        lambda q: (q @ q.mT).softmax(-1).mT @ q,
        lambda q: (q @ q.mT + 1).mT.softmax(-1) @ q,
        lambda q: ((weights := (q @ q.mT).softmax(-1)) @ q, weights),
        lambda q: (((scores := q @ q.mT) + 1).softmax(-1) @ q, scores),
        lambda q: (q @ q.mT).where(q[..., :1] > 0, -1).where(q[..., 1:2] > 0, -2).softmax(-1) @ q,
        lambda q: (q[0, 0] @ q[0, 0].T).softmax(-1) @ q[0, 0],
    ],
)
def test_look_alikes(function):
    assert "attention" not in rewritten(function, QUERIES)


@pytest.mark.parametrize("is_causal", [False, True])
def test_the_function_is_one_op_in_each_pass(is_causal):
    def attention(q, mask):
        return F.scaled_dot_product_attention(q, q, q, mask > 0, is_causal=is_causal)

    def for_training(q, mask):
        return attention(q.clone().requires_grad_(), mask).detach()

    def step(q, mask):
        q = q.clone().requires_grad_()
        return wg.autograd.grad(attention(q, mask).sum(), [q])

    assert kinds(optimized(attention, normal(2, 3, 4), normal(3, 3)))["attention"] == 1
    assert PARTS.isdisjoint(rewritten(for_training, QUERIES, ("l", "l")))
    found = rewritten(step, QUERIES, ("l", "l"))
    assert found["attention_grad"] == 1 and PARTS.isdisjoint(found)


@pytest.mark.parametrize("merged", [flat, lambda x: x])
def test_no_head_is_copied(merged):
    into, back = normal(8, 24), normal(8, 8)

    def layer(x):
        q, k, v = map(merged, (x @ into).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4))
        mixed = (q @ k.mT / 2).softmax(-1) @ v
        return mixed.reshape(2, 2, 5, 4).transpose(1, 2).flatten(2) @ back

    kernels = launches_of(layer, normal(2, 5, 8) / 4).kernels
    assert kernels.count("attention") == 1 and {"copy", "python", "softmax"}.isdisjoint(kernels)


def test_symbolic_sizes_that_turn_out_not_to_match():
    with wg.Graph() as graph:
        q, k, v = (wg.placeholder((2, length, 4)) for length in ("l", "s", "t"))
        y = (q @ k.mT).softmax(-1) @ v
    with wg.Session(graph) as session:

        def run(*lengths):
            arrays = [np.ones((2, n, 4)) for n in lengths]
            return session.run(y, dict(zip((q, k, v), arrays, strict=True)))

        assert run(3, 5, 5).shape == (2, 3, 4) and run(0, 5, 5).shape == (2, 0, 4)
        assert not run(3, 0, 0).any()
        for keys in (1, 4):
            with pytest.raises(wg.ShapeError, match=f"{keys} keys, but 5 values"):
                run(3, keys, 5)


def test_a_growing_cache_keeps_its_layout_and_its_launches():
    with wg.Graph() as graph:
        past, new = wg.placeholder((1, 3, "past", 4)), wg.placeholder((1, "new", 3, 4))
        present = wg.cat([past, new.transpose(1, 2)], 2)
    cache, rows = np.zeros((1, 3, 0, 4), "f"), normal(1, 5, 3, 4).numpy()
    with wg.Session(graph) as session, Recorded() as recorded:
        for at in range(5):
            cache = np.asarray(session.run(present, {past: cache, new: rows[:, at : at + 1]}))
    assert recorded.routines == 1 and (cache == rows.swapaxes(1, 2)).all()
