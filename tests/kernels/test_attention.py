import math
import random

import numpy as np
import pytest
import torch

import wingrad as wg
import wingrad.nn.functional as F
from kernels.harness import assert_close, assert_passes_match, exact, in_layouts, native, normal
from wingrad.ops.attention import ATTENTION, ATTENTION_GRAD, CAUSAL, EVERY_KEY

pytestmark = pytest.mark.usefixtures("each_build")

PLAIN = {"scale": 0.25, "masking": (), "fill": -math.inf, "band": EVERY_KEY, "guard": "none"}
PLAIN["dropout"] = 0.0
LOWEST = np.finfo(np.float32).min


def ahead(queries, keys):
    """Each key's position less each query's."""
    return np.arange(keys) - np.arange(queries)[:, None]


def expected(q, k, v, *masks, scale, masking, fill, band, guard, dropout, kept=1):
    """In PyTorch and float64."""
    scores, blank = q @ k.mT * scale, torch.tensor(False)
    offsets = torch.tensor(ahead(*scores.shape[-2:]))
    if band != EVERY_KEY:
        scores = scores.where(offsets.clamp(*band) == offsets, -math.inf)
    for mask, how in zip(masks, masking, strict=True):
        if how == "select":
            scores = scores.where(mask.bool(), fill)
        elif how == "blank":
            blank = blank | mask.bool()
        else:
            scores = scores + mask if how == "add" else scores * mask
    is_hidden = (scores == -math.inf).all(-1, keepdim=True)
    weights = (scores.where(~is_hidden, 0) if guard == "hidden" else scores).softmax(-1)
    if guard != "none":
        blank = blank | (is_hidden if guard == "hidden" else weights.isnan())
    return (weights.where(~blank, 0) * kept / (1 - dropout)) @ v


def check(*arrays, **attrs):
    attrs = PLAIN | attrs
    wanted = expected(*map(exact, arrays), **attrs)
    assert_close(native(ATTENTION, *arrays, **attrs), wanted, 5e-6, attrs)


def check_gradients(*arrays, bits=(), kept=1, **attrs):
    """The result, and the gradients of all floats."""
    attrs = PLAIN | {"guard": "hidden"} | attrs
    floats = [at for at, array in enumerate(arrays) if array.dtype == np.float32]
    tensors = [exact(array).requires_grad_(at in floats) for at, array in enumerate(arrays)]
    y = expected(*tensors, kept=kept, **attrs)
    y.backward(exact(grad := normal(tuple(y.shape), 77)))
    assert_close(native(ATTENTION, *arrays, *bits, **attrs), y.detach(), 5e-6, attrs)
    found = native(ATTENTION_GRAD, grad, *arrays, *bits, learned=(*floats[3:],), **attrs)
    for at, actual in zip(floats, found, strict=True):
        assert_close(actual, tensors[at].grad, 1e-5, (at, attrs))


def heads(batch, queries, keys, depth, width, seed=0):
    shapes = (queries, depth), (keys, depth), (keys, width)
    return [normal((*batch, *shape), seed + i) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1), (1, 211, 64, 80), (3, 17, 5, 3), (49, 49, 32, 32), (131, 200, 19, 70)]
)
@pytest.mark.parametrize("band", [EVERY_KEY, CAUSAL, (-20, 3), (9, None)])
def test_sizes(sizes, band):
    check(*heads((2, 3), *sizes), band=band)
    check_gradients(*heads((2, 1), *sizes), band=band)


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
        queries, keys = rng.choice([1, 2, 7, 33, 70]), rng.choice([1, 5, 40, 101, 230])
        arrays = heads((2,), queries, keys, rng.randint(1, 20), rng.randint(1, 20), seed)
        masking = tuple(rng.choices(["add", "multiply", "select", "blank"], k=rng.randrange(3)))
        arrays += [random_mask(rng, how, queries, keys) for how in masking]
        spoilt = rng.choice([each for each in arrays if each.dtype == np.float32])
        spoilt.flat[rng.randrange(spoilt.size)] = rng.choice([np.nan, np.inf, -np.inf, 0])
        check(
            *arrays,
            masking=masking,
            fill=rng.choice([-math.inf, -3.0]),
            band=rng.choice([EVERY_KEY, EVERY_KEY, CAUSAL, (-5, 30)]),
            guard=rng.choice(["none", "hidden", "nan"]),
        )


def test_gradients_in_all_layouts():
    def attention(api, *inputs):
        return api.nn.functional.scaled_dot_product_attention(*inputs)

    assert_passes_match(
        attention, *heads((2, 2), 21, 19, 9, 7), normal((21, 19), 5), tolerance=1e-5
    )


@pytest.mark.parametrize("batch", [(1, 1), (3, 2), (7, 5)])
def test_gradients_of_biases_and_keys_that_are_shared(batch):
    """Few heads have their queries split among the threads, and many their shared sums."""
    queries, keys = (530, 37) if batch == (1, 1) else (35, 101)
    q, k, v = heads(batch, queries, keys, 6, 5)
    samples, count = batch
    for shape in [(queries, keys), (count, 1, keys), (samples, 1, queries, keys), (keys,)]:
        check_gradients(q, k[:, :1], v[:1], normal(shape, 3), masking=("add",))
    masks = normal((count, queries, keys), 4), normal((queries, keys), 5) > 1.9, normal(keys, 6)
    check_gradients(q, k, v, *masks, masking=("add", "select", "add"))


def test_a_bias_for_whole_rows_has_no_gradient():
    inputs, attrs = (*heads((2,), 9, 7, 4, 3), normal((9, 1), 3)), PLAIN | {"masking": ("add",)}
    of_bias = native(ATTENTION_GRAD, normal((2, 9, 3), 4), *inputs, learned=(3,), **attrs)[3]
    assert of_bias.shape == (9, 1) and not of_bias.any()


def sparse_masks(queries, keys):
    offsets, columns = ahead(queries, keys), np.arange(keys)
    yield abs(offsets) < 20
    yield columns < 70
    yield (offsets <= 0) & (columns >= 110)  # padding on the left, whose queries see nothing
    yield (columns - offsets) // 50 == columns // 50
    yield np.asfortranarray(columns // 40 % 3 == (columns - offsets) // 70)


@pytest.mark.parametrize("hidden", [False, -np.inf, -1e4, LOWEST])
def test_masks_that_hide_whole_blocks(hidden):
    q, k, v = heads((2,), 150, 210, 5, 3)
    for shown in sparse_masks(150, 210):
        if hidden is False:
            check_gradients(q, k, v, shown, masking=("select",))
        elif hidden == -np.inf or shown.any(-1).all():  # or float32 would lose the scores
            check_gradients(q, k, v, np.where(shown, 0, hidden).astype("f"), masking=("add",))
            check(q, k, v, shown, masking=("select",), fill=float(hidden))


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e6])
def test_what_lies_behind_a_mask_counts_where_it_would_unfused(position, value):
    arrays = [*heads((), 70, 200, 3, 3), np.where(ahead(70, 200) < 9, 0, -1e4).astype("f")]
    arrays[position][-1, -1] = value
    arrays[0] = abs(arrays[0]) + 1
    actual = native(ATTENTION, *arrays, **PLAIN | {"masking": ("add",)})
    assert_close(actual, expected(*map(exact, arrays), **PLAIN | {"masking": ("add",)}), 5e-6)


def test_skipping_changes_no_bit():
    q, k, v = heads((), 200, 200, 8, 8)
    mask = np.where(abs(ahead(200, 200)) < 30, 0, -np.inf).astype("f")
    skipping = native(ATTENTION, q, k, v, mask, **PLAIN | {"masking": ("add",)})
    v[0, 0] = np.nan  # so that all keys are scored
    thorough = native(ATTENTION, q, k, v, mask, **PLAIN | {"masking": ("add",)})
    assert np.isnan(thorough[:, 0]).all() and (skipping == thorough)[:, 1:].all()


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (37, 130)])
def test_dropout_drops_the_same_weights_in_both_passes_and_in_the_parts(queries, keys):
    rng = np.random.default_rng(0)
    bits = [rng.integers(-(2**31), 2**31, n, np.int32) for n in ((3, queries, 1), keys)]
    q, k, v = heads((3,), queries, keys, 6, 5)
    inputs = map(wg.tensor, (q * 0, k, np.eye(keys, dtype="f"), *bits))
    kept = exact(ATTENTION.expand(*inputs, **PLAIN | {"dropout": 0.3}).numpy() > 0)
    check_gradients(q, k, v, bits=bits, kept=kept, dropout=0.3, band=CAUSAL)


def test_dropout_is_independent_from_weight_to_weight():
    wg.manual_seed(0)
    zeros = wg.zeros(4, 256, 1)
    weights = F.scaled_dot_product_attention(zeros, zeros, wg.eye(256), dropout_p=0.2).numpy()
    assert np.unique(weights).tolist() == [0, pytest.approx(1 / 256 / 0.8)]
    noise = ((weights == 0) - 0.2) / 0.4  # of mean 0 and variance 1
    beside = [noise * np.roll(noise, 1, axis) for axis in range(3)]
    for each in (noise, *beside, beside[1] * np.roll(beside[1], 1, 2)):
        assert abs(each.mean()) < 4.5 / 512
    for axis in (1, 2):
        assert noise.mean(axis).var() * 256 == pytest.approx(1, abs=0.2)
