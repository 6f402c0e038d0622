"""Random tensors: their distributions, and the generator's promises about repeating itself."""

import copy
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest

import wingrad as wg
from wingrad.ops.random import keep_mask

COUNT = 40_000
DRAWS = {
    "rand": lambda **options: wg.rand(64, **options),
    "randn": lambda **options: wg.randn(8, 8, **options),
    "randint": lambda **options: wg.randint(1000, (64,), **options),
    "randperm": lambda **options: wg.randperm(64, **options),
    "normal": lambda **options: wg.normal(wg.zeros(64), 2.0, **options),
    "bernoulli": lambda **options: wg.bernoulli(wg.full((64,), 0.5), **options),
    "multinomial": lambda **options: wg.multinomial(wg.ones(64), 32, **options),
    "uniform_": lambda **options: wg.zeros(64).uniform_(**options),
    "normal_": lambda **options: wg.zeros(64).normal_(**options),
    "exponential_": lambda **options: wg.zeros(64).exponential_(**options),
    "poisson": lambda **options: wg.poisson(wg.full((64,), 9.0), **options),
    "bernoulli_": lambda **options: wg.zeros(64).bernoulli_(**options),
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


@pytest.fixture(autouse=True)
def _seeded():
    wg.manual_seed(0)


def assert_distributed(samples, cdf):
    """The Kolmogorov-Smirnov test, at a level of about 0.001."""
    values = np.sort(samples.double().numpy().ravel())
    distance = np.abs(np.arange(values.size) / values.size - np.vectorize(cdf)(values)).max()
    assert distance < 1.95 / math.sqrt(values.size)


def assert_frequencies(samples, probabilities):
    values, probabilities = samples.long().numpy().ravel(), np.array(probabilities)
    frequencies = np.bincount(values, minlength=probabilities.size) / values.size
    deviations = np.sqrt(probabilities * (1 - probabilities) / values.size)
    assert (np.abs(frequencies - probabilities) <= 4 * deviations).all()


def normal_cdf(x):
    return (1 + math.erf(x / math.sqrt(2))) / 2


@each_draw
def test_a_seed_repeats_its_draws_and_no_others(draw):
    def two_draws(seed):
        wg.manual_seed(seed)
        return [draw().tolist(), draw().tolist()]

    first, second = two_draws(1)
    assert first != second
    assert two_draws(1) == [first, second]
    assert not {str(first), str(second)} & set(map(str, two_draws(2)))


@each_draw
def test_a_generator_leaves_the_default_one_alone(draw):
    state = wg.get_rng_state()
    own = draw(generator=wg.Generator().manual_seed(5))
    assert wg.get_rng_state().tolist() == state.tolist()
    wg.manual_seed(5)
    assert draw().tolist() == own.tolist()


def test_a_saved_state_resumes_the_stream():
    generator = wg.manual_seed(2**64 - 1)
    wg.rand(3)
    state, twin = wg.get_rng_state(), copy.deepcopy(generator)
    expected = wg.randn(5).tolist()
    wg.set_rng_state(state)
    assert wg.randn(5).tolist() == expected == wg.randn(5, generator=twin).tolist()
    assert generator.initial_seed() == 2**64 - 1


def test_threads_never_share_a_draw():
    with ThreadPoolExecutor(4) as pool:
        draws = set(pool.map(lambda _: tuple(wg.rand(4).tolist()), range(400)))
    assert len(draws) == 400


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_has_its_own_stream_until_a_seed_is_chosen():
    script = """
import os, sys, wingrad as wg
assert "numpy.random" not in sys.modules
for _ in range(2):
    child = os.fork()
    if child:
        os.waitpid(child, 0)
    print(wg.randint(2**62, ()).item(), flush=True)
    if not child:
        os._exit(0)
    wg.manual_seed(0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    unseeded_child, unseeded_parent, seeded_child, seeded_parent = result.stdout.split()
    assert unseeded_child != unseeded_parent
    assert seeded_child == seeded_parent


@pytest.mark.parametrize("dtype", [wg.float16, wg.float32, wg.float64], ids=str)
def test_continuous_distributions(dtype):
    like = wg.zeros(COUNT, dtype=dtype)
    uniform, normal = wg.rand_like(like), wg.randn_like(like)
    assert uniform.dtype is normal.dtype is dtype
    assert 0 <= uniform.min().item() <= uniform.max().item() < 1
    assert_distributed(uniform, lambda x: x)
    assert_distributed(normal, normal_cdf)
    assert_distributed(like.uniform_(-3, 1), lambda x: (x + 3) / 4)
    assert_distributed(like.normal_(1, 3), lambda x: normal_cdf((x - 1) / 3))
    assert_distributed(wg.normal(like * 0 + 2, like * 0 + 4), lambda x: normal_cdf((x - 2) / 4))


def test_discrete_distributions():
    assert_frequencies(wg.randint(-2, 3, (COUNT,)) + 2, [0.2] * 5)
    assert_frequencies(wg.randint_like(wg.zeros(COUNT), 4), [0.25] * 4)
    assert_frequencies(wg.bernoulli(wg.full((COUNT,), 0.3)), [0.7, 0.3])
    assert_frequencies(wg.zeros(COUNT).bernoulli_(wg.tensor(0.3)), [0.7, 0.3])
    weights = wg.tensor([1.0, 0.0, 3.0])
    assert_frequencies(wg.multinomial(weights, COUNT, replacement=True), [0.25, 0, 0.75])
    pairs = wg.multinomial(weights.expand(COUNT, 3), 2)
    assert_frequencies(pairs[:, 0], [0.25, 0, 0.75])
    assert (pairs.sum(1) == 2).all()


@pytest.mark.parametrize("probability", [0, 0.1, 0.9, 1])
def test_the_keep_mask_is_true_as_often_as_asked(probability):
    mask = keep_mask((201, 199), probability, wg.zeros(()).device)
    assert (mask.shape, mask.dtype) == ((201, 199), wg.bool)
    assert_frequencies(mask, [1 - probability, probability])


def test_every_permutation_is_equally_likely():
    orders = list(permutations(range(3)))
    draws = [orders.index(tuple(wg.randperm(3).tolist())) for _ in range(1200)]
    assert_frequencies(wg.tensor(draws), [1 / 6] * 6)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_shapes_and_options(shape):
    for draw in (wg.rand, wg.randn, lambda size, **options: wg.normal(0, 1, size, **options)):
        x = draw(shape, dtype=wg.float64, requires_grad=True)
        assert (x.shape, x.dtype, x.requires_grad, x.is_leaf) == (shape, wg.float64, True, True)
        assert x.detach().numpy().shape == shape
    for x in (wg.randint(3, shape), wg.randint(3, size=shape), wg.randint(high=3, size=shape)):
        assert (x.shape, x.numpy().shape, x.dtype) == (shape, shape, wg.int64)
    assert wg.zeros(shape).bernoulli_().bernoulli().numpy().shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wg.rand(-1), "negative"),
        (lambda: wg.rand(2.5), "integer"),
        (lambda: wg.rand(2, dtype=wg.int64), "floating-point"),
        (lambda: wg.rand(2, names=["a"]), "names"),
        (lambda: wg.rand(2, generator=3), "Generator"),
        (lambda: wg.randint(3, 3, (1,)), "less than"),
        (lambda: wg.randint(0, 3), "needs a size"),
        (lambda: wg.randint(300, (1,), dtype=wg.uint8), "does not hold"),
        (lambda: wg.randperm(5000, dtype=wg.float16), "does not hold"),
        (lambda: wg.normal(0, -1, (1,)), "negative"),
        (lambda: wg.normal(0, 1), "needs a size"),
        (lambda: wg.bernoulli(wg.tensor([math.nan])), "from 0 to 1"),
        (lambda: wg.zeros(1).bernoulli_(1.5), "from 0 to 1"),
        (lambda: wg.zeros(1).uniform_(2, 1), "rising order"),
        (lambda: wg.multinomial(wg.zeros(2), 1), "not all zero"),
        (lambda: wg.multinomial(wg.ones(2), 3), "without replacement"),
        (lambda: wg.manual_seed(2**64), "64 bits"),
        (lambda: wg.set_rng_state(wg.zeros(2)), "get_state"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call()


FILLS = {
    "exponential_": ((2.5,), lambda x: -math.expm1(-2.5 * x)),
    "cauchy_": ((1, 3), lambda x: 0.5 + math.atan((x - 1) / 3) / math.pi),
    "log_normal_": ((0.5, 2), lambda x: math.erfc((0.5 - math.log(x)) / math.sqrt(8)) / 2),
}


@pytest.mark.parametrize("name", FILLS)
def test_other_continuous_fills(name, device):
    parameters, cdf = FILLS[name]
    assert_distributed(getattr(wg.empty(COUNT), name)(*parameters), cdf)
    with pytest.raises(wg.ArgumentError, match="must be positive, not 0"):
        getattr(wg.empty(1), name)(*parameters[:-1], 0)
    with pytest.raises(wg.DTypeError, match="floating-point"):
        getattr(wg.empty(1).long(), name)()


def test_geometric_counts_trials(device):
    trials = wg.empty(COUNT, dtype=wg.int32).geometric_(0.5).clamp(max=4)
    assert_frequencies(trials, [0, 0.5, 0.25, 0.125, 0.125])


def test_random_fills_with_integers(device):
    assert_frequencies(wg.empty(COUNT).random_(3), [1 / 3] * 3)
    assert_frequencies(wg.empty(COUNT).random_(1, to=3), [0, 0.5, 0.5])
    assert_frequencies(wg.empty(COUNT, dtype=wg.bool).random_(), [0.5, 0.5])
    assert_frequencies(wg.empty(COUNT, dtype=wg.int8).random_(126, None) - 126, [0.5, 0.5])
    assert_frequencies(wg.empty(COUNT, dtype=wg.int64).random_() >> 62, [0.5, 0.5])
    with pytest.raises(wg.ArgumentError, match="from and to"):
        wg.empty(1).random_(high=3)


@pytest.mark.parametrize("rate", [0.3, 4.5, 200, 1e8])
def test_poisson(rate, device):
    counts = wg.poisson(wg.full((COUNT,), rate, dtype=wg.float64))
    assert counts.equal(counts.round()) and not wg.poisson(wg.zeros(9)).any()
    assert abs(counts.mean().item() - rate) < 4 * math.sqrt(rate / COUNT)
    assert abs(counts.var().item() - rate) < 4 * math.sqrt((rate + 2 * rate**2) / COUNT)
    if rate < 10:
        head = [math.exp(-rate) * rate**k / math.factorial(k) for k in range(3)]
        assert_frequencies(counts.clamp(max=3), [*head, 1 - sum(head)])
