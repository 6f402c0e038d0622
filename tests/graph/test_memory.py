"""The memory plan shares places, and never between values that are alive together."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from graph.launches import launches_of
from graph.programs import assert_same, kernel, normal, optimized

import wingrad as wg
import wingrad.nn.functional as F
from wingrad.backends.cpu.kernels import run_once
from wingrad.graph.running.cpu import arena_bytes
from wingrad.graph.showing.listing import memory_of

X, WEIGHTS = normal(2, 16, 6, 6), [kernel(16, 16, seed=seed) for seed in range(3)]
POINTWISE = kernel(16, 16, size=1)


def conv(x, number=0):
    return F.conv2d(x, WEIGHTS[number], padding=1)


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_lie_apart(seed):
    """Each is stamped when its life begins, and copied to the result when it ends."""
    draw = random.Random(seed).randint
    lives = [(first := draw(0, 60), first + draw(1, 15), draw(1, 200)) for _ in range(80)]

    def record(launches, _):
        result, buffers = launches.empty((80, 200)), [launches.empty(life[2:]) for life in lives]
        launches.add("count", result, 0, 0)
        for time in range(76):
            for number, (first, last, size) in enumerate(lives):
                if time == first:
                    launches.add("count", buffers[number], number + 1, 0)
                elif time == last:
                    launches.copy(buffers[number], result.sliced((number,)).narrowed(0, 0, size))
        return result

    expected = [[number + 1] * size + [0] * (200 - size) for number, (*_, size) in enumerate(lives)]
    assert run_once(record, X.numpy(), specs=[X._spec]).tolist() == expected


def test_a_chain_needs_two_places():
    with wg.conv_algorithm("direct"):
        program = optimized(lambda x: conv(conv(conv(conv(conv(x))))), X)
    assert arena_bytes(program) == 2 * 4 * X.numel()


def test_the_arena_of_resnet50_is_at_most_a_quarter_of_its_activations():
    memory = memory_of(wg.function(wg.models.resnet50().eval()).graph(wg.zeros(1, 3, 224, 224)))
    assert 0 < memory.planned <= memory.total / 4


def is_written_over_its_residual(function, *inputs):
    """And it agrees with eager mode."""
    launches = launches_of(function, *inputs)
    (site,) = {id(s): s for _, s in launches if len(s.operands) == 4}.values()
    return any(old is site.operands[3].buffer and by is site for old, by in launches.overwritten)


def block(x, weight=POINTWISE, then=lambda total, residual: total, inner=lambda h: conv(h, 1)):
    residual = conv(x)
    total = F.conv2d(inner(residual), weight, padding="same") + residual
    return then(total, residual).cumsum(0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"then": lambda total, residual: total.cumsum(1) * residual.cumsum(1)}, False),
        ({"then": lambda total, residual: total.cumsum(1) * residual[:, :1]}, False),
        ({"inner": lambda h: h}, False),
        ({"inner": lambda h: h.transpose(2, 3)}, False),
        ({"weight": WEIGHTS[2]}, True),
    ],
    ids=["free", "read later", "viewed later", "also the input", "viewed as input", "winograd"],
)
def test_a_sum_takes_the_place_of_its_residual_only_when_that_is_free(options, expected):
    with wg.conv_algorithm("winograd"):
        assert is_written_over_its_residual(lambda x: block(x, **options), X) is expected


@pytest.mark.parametrize("is_stable", [True, False])
@pytest.mark.parametrize(("depth", "width"), [(2500, 70), (3, 1), (700, 700)])
def test_a_deep_product_reads_its_residual_before_it_writes_over_it(depth, width, is_stable):
    held = [normal(width, depth, seed=seed) / depth**0.5 for seed in range(2)]

    def matrices(x, *given):
        first, second = given or held
        return (F.linear(x, first) + F.linear(x, second)).cumsum(0)

    def images(x, *given):
        first, second = (weight[..., None, None] for weight in given or held)
        return (F.conv2d(x, first) + F.conv2d(x, second)).cumsum(0)

    for function, x in [(matrices, normal(50, depth)), (images, normal(1, depth, 7, 7))]:
        assert is_written_over_its_residual(function, x, *([] if is_stable else held))


# Each with the number of pieces that have to be copied.
JOINS = {
    "pieces": (lambda a, b, x: wg.cat([a, b], 1), 0),
    "nested": (lambda a, b, x: wg.cat([x, wg.cat([a, b], 1)], 1), 1),
    "repeated": (lambda a, b, x: wg.cat([a, a, b], 1), 1),
    "nested and repeated": (lambda a, b, x: wg.cat([wg.cat([a, b], 1), a], 1), 1),
    "in two wholes": (lambda a, b, x: wg.cat([a, b], 1) * wg.cat([b, x], 1), 2),
    "growing": (lambda a, b, x: wg.cat([a, b, F.max_pool2d(wg.cat([a, b], 1), 1)], 1), 0),
}


@pytest.mark.parametrize(("join", "copies"), JOINS.values(), ids=JOINS)
def test_pieces_are_written_into_their_place_in_the_whole(join, copies):
    launches = launches_of(lambda x: join(conv(x), conv(x, 1), x).sin(), X)
    assert sum(site.op.name == "cat" for _, site in launches) == copies


@pytest.mark.parametrize(
    "result",
    [
        lambda h: h,
        lambda h: h[:, 2:],
        lambda h: h.movedim(1, -1).flatten(),
        lambda h: h.chunk(2, 1)[1],
        lambda h: h.flip(2),
        lambda h: h.diagonal(0, 2, 3),
        lambda h: h[0, 0, 0, 0],
    ],
)
def test_a_result_never_lies_in_the_arena(result):
    function = wg.function(lambda x: result(conv(conv(x))))
    first = function(X)
    function(-X)
    assert_same(first, result(conv(conv(X))))


def test_a_weight_that_lies_in_the_arena_is_packed_at_each_run():
    def dynamic(x):
        return F.conv2d(x, F.avg_pool2d(conv(x), 2))

    for function in (wg.function(dynamic), wg.function(dynamic, optimize=False)):
        for seed in range(4):
            x = normal(*X.shape, seed=seed) / 4
            assert_same(function(x), dynamic(x))


def test_each_thread_has_an_arena_of_its_own():
    def network(x):
        return conv(conv(conv(x).relu(), 1) + x, 2)

    function, inputs = wg.function(network), [normal(2, 16, 24, 24, seed=s) for s in range(32)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(function, inputs)), list(map(network, inputs)))
