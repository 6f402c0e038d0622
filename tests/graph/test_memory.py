"""The memory plan shares places, and never between values that are alive together."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
import torch
from graph.programs import assert_same, kernel, normal, optimized, steps
from graph.random_graphs import RandomGraph

import wingrad as wg
import wingrad.nn.functional as F
from wingrad.graph.running.memory import VIEWS, Buffer, MemoryPlan, _assign_offsets
from wingrad.ops.fused import CAT_IN_PLACE

X, WEIGHTS = normal(2, 16, 6, 6), [kernel(16, 16, seed=seed) for seed in range(3)]
POINTWISE = kernel(16, 16, size=1)


def conv(x, number=0):
    return F.conv2d(x, WEIGHTS[number], padding=1)


def views_in(plan):
    arena = np.zeros(plan.floats, np.float32)
    return {value: place.view(arena) for value, place in plan.places.items()}


def assert_nothing_is_overwritten(program):
    """Act out a run in which each kernel stamps its place, and each reader looks for the stamp."""
    plan = MemoryPlan(program)
    views, stamps, roots = views_in(plan), {}, {}

    def check(value, unless_within=None):
        root = roots.get(value, value)
        if root in views:
            assert (views[root] == stamps[root]).all(), f"{root.name} was overwritten"
            assert unless_within is None or not np.shares_memory(views[root], unless_within)

    for number, node in enumerate(steps(program), 1):
        target, writer = views.get(node.output), plan.writers.get(node.output)
        for position, value in enumerate(node.inputs):
            may_overlap = writer and (node.op is CAT_IN_PLACE or position == writer.may_overwrite)
            check(value, None if may_overlap else target)
        if node.op in VIEWS:
            roots |= dict.fromkeys(node.outputs, roots.get(node.inputs[0], node.inputs[0]))
        elif target is not None:
            if node.op is CAT_IN_PLACE:
                pieces = [stamps.get(v, np.full(v.spec.shape, number)) for v in node.inputs]
                target[...] = np.concatenate(pieces, 1)
            else:
                target[...] = number
            stamps[node.output] = target.copy()
    for value in program.outputs:
        check(value)


@pytest.mark.parametrize("seed", range(60))
def test_no_value_of_a_random_graph_is_overwritten_while_it_is_needed(seed):
    graph = RandomGraph(seed, torch)
    weights = list(map(wg.tensor, graph.weights))
    function = wg.function(lambda x: graph(wg, x, weights))
    assert_nothing_is_overwritten(function.graph(wg.tensor(graph.input(2))))


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_lie_apart(seed):
    draw = random.Random(seed).randint
    lives = [(first := draw(0, 60), first + draw(0, 15)) for _ in range(80)]
    buffers = [Buffer((1, draw(1, 200)), *life) for life in lives]
    extent = _assign_offsets(buffers)
    for a, b in combinations(buffers, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset
    assert all(b.offset % 16 == 0 and 0 <= b.offset <= extent - b.size for b in buffers)
    assert extent < sum(buffer.size for buffer in buffers) / 2


def test_a_chain_needs_two_places():
    plan = MemoryPlan(optimized(lambda x: conv(conv(conv(conv(conv(x))))), X))
    assert plan.floats == 2 * X.numel()


def test_the_arena_of_resnet50_is_at_most_a_quarter_of_its_activations():
    model = wg.models.resnet50().eval()
    plan = MemoryPlan(wg.function(model).graph(wg.zeros(1, 3, 224, 224)))
    assert 0 < plan.arena_bytes <= plan.activation_bytes / 4


def is_written_over_its_residual(program):
    views = views_in(MemoryPlan(program))
    (node,) = [node for node in steps(program) if len(node.inputs) == 4]
    return np.shares_memory(views[node.output], views[node.inputs[3]])


def block(x, weight=POINTWISE, then=lambda total, residual: total, inner=lambda h: conv(h, 1)):
    residual = conv(x)
    total = F.conv2d(inner(residual), weight, padding="same") + residual
    return then(total, residual).sin()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"then": lambda total, residual: total * residual}, False),
        ({"then": lambda total, residual: total * residual[:, :1]}, False),
        ({"inner": lambda h: h}, False),
        ({"inner": lambda h: h.transpose(2, 3)}, False),
        ({"weight": WEIGHTS[2]}, True),
    ],
    ids=["free", "read later", "viewed later", "also the input", "viewed as input", "winograd"],
)
def test_a_sum_takes_the_place_of_its_residual_only_when_that_is_free(options, expected):
    with wg.conv_algorithm("winograd"):
        program = optimized(lambda x: block(x, **options), X)
    assert is_written_over_its_residual(program) is expected
    assert_nothing_is_overwritten(program)


@pytest.mark.parametrize("is_stable", [True, False])
@pytest.mark.parametrize(("depth", "width"), [(2500, 70), (3, 1), (700, 700)])
def test_a_deep_product_reads_its_residual_before_it_writes_over_it(depth, width, is_stable):
    held = [normal(width, depth, seed=seed) / depth**0.5 for seed in range(2)]

    def matrices(x, *given):
        first, second = given or held
        return (F.linear(x, first) + F.linear(x, second)).sin()

    def images(x, *given):
        first, second = (weight[..., None, None] for weight in given or held)
        return (F.conv2d(x, first) + F.conv2d(x, second)).sin()

    for function, x in [(matrices, normal(50, depth)), (images, normal(1, depth, 7, 7))]:
        assert is_written_over_its_residual(optimized(function, x, *([] if is_stable else held)))


JOINS = {
    "pieces": (lambda a, b, x: wg.cat([a, b], 1), 2),
    "nested": (lambda a, b, x: wg.cat([x, wg.cat([a, b], 1)], 1), 2),
    "repeated": (lambda a, b, x: wg.cat([a, a, b], 1), 2),
    "nested and repeated": (lambda a, b, x: wg.cat([wg.cat([a, b], 1), a], 1), 2),
    "in two wholes": (lambda a, b, x: wg.cat([a, b], 1) * wg.cat([b, x], 1), 0),
}


@pytest.mark.parametrize(("join", "in_place"), JOINS.values(), ids=JOINS)
def test_pieces_are_written_into_their_place_in_the_whole(join, in_place):
    program = optimized(lambda x: join(conv(x), conv(x, 1), x).sin(), X)
    assert_nothing_is_overwritten(program)
    views = views_in(MemoryPlan(program))
    whole = views.get(steps(program)[-1].inputs[0], np.zeros(1))
    pieces = [views[node.output] for node in steps(program) if node.kind == "fused_conv"]
    assert sum(np.shares_memory(piece, whole) for piece in pieces) == in_place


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
