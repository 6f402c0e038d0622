"""What follows from weights alone is made once, follows the weights, and dies with its use."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from graph.programs import assert_same, kernel, normal

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn
from wingrad.backends.cpu import kernels

SMALL, LARGE = normal(1, 8, 6, 6), normal(2, 8, 9, 9)
LAYERS = 4  # with weights to pack


@pytest.fixture(autouse=True)
def _one_form_of_weights_at_any_size():
    with wg.no_grad(), wg.conv_algorithm("direct"):
        yield


@pytest.fixture
def packed(monkeypatch):
    """A weak reference to each packed weight that has been made."""
    made, pack = [], kernels.run_once

    def recording_pack(*arguments, **options):
        result = pack(*arguments, **options)
        made.append(weakref.ref(result))
        return result

    monkeypatch.setattr(kernels, "run_once", recording_pack)
    return made


def alive(references):
    return sum(reference() is not None for reference in references)


def network():
    return nn.Sequential(
        nn.Conv2d(8, 8, 3),
        nn.BatchNorm2d(8),
        nn.Conv2d(8, 8, 3),
        nn.ConvTranspose2d(8, 8, 3),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    ).eval()


def test_weights_are_packed_once_for_all_calls_sizes_and_functions(packed):
    model = network()
    functions = wg.function(model), wg.function(model)
    for function in functions:
        for x in (SMALL, LARGE, SMALL):
            function(x)
    assert len(packed) == LAYERS


def test_a_session_packs_once_for_all_sizes(packed):
    model = network()
    with wg.Graph() as graph:
        x = wg.placeholder((None, 8, None, None))
        y = model(x)
    with wg.Session(graph) as session:
        for feed in (SMALL, LARGE, SMALL):
            session.run(y, {x: feed})
        assert len(packed) == alive(packed) == LAYERS
    assert alive(packed) == 0


@pytest.mark.parametrize("name", ["0.weight", "1.running_var", "2.weight", "3.weight", "6.weight"])
def test_a_changed_weight_is_seen_and_it_alone_is_packed_again(packed, name):
    model = network()
    function = wg.function(model)
    function(SMALL)
    dict([*model.named_parameters(), *model.named_buffers()])[name].mul_(2)
    result = function(SMALL)
    assert (len(packed), alive(packed)) == (LAYERS + 1, LAYERS)
    assert_same(result, model(SMALL))


def test_old_weights_are_dropped_by_sizes_that_never_run_again(packed):
    model = network()
    function = wg.function(model)
    inputs = [normal(1, 8, size, size) for size in range(6, 10)]
    for x in inputs:
        function(x)
    for _ in range(3):
        for parameter in model.parameters():
            parameter.mul_(0.9)
        function(inputs[-1])
        assert alive(packed) == LAYERS
    assert_same(function(SMALL), model(SMALL))


def test_no_old_weight_is_kept_over_many_changes(packed):
    model, arrays = network(), []
    function = wg.function(model)
    for _ in range(50):
        for parameter in model.parameters():
            parameter.mul_(0.99)
            arrays.append(weakref.ref(parameter._data))
        function(SMALL)
    assert (alive(packed), alive(arrays)) == (LAYERS, len(list(model.parameters())))


def test_packed_weights_die_with_the_function_while_the_model_lives(packed):
    model = network()
    function = wg.function(model)
    function(SMALL)
    del function
    gc.collect()
    assert (len(packed), alive(packed)) == (LAYERS, 0)


def test_values_on_the_way_to_a_stable_value_are_not_kept():
    weight = normal(100_000).double()

    def function(x):
        value = weight
        for _ in range(40):
            value = value.sin()
        return x + value

    traced, x = wg.function(function), weight + 1
    tracemalloc.start()
    try:
        result = traced(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6 * weight.numpy().nbytes
    assert_same(result, function(x))


@pytest.mark.parametrize("optimize", [True, False])
def test_weights_in_memory_shared_with_numpy_are_never_cached(optimize):
    arrays = [t.numpy().copy() for t in (kernel(8, 8), kernel(8, 8, seed=1), normal(8, 6))]
    arrays.append(np.ones(8, np.float32))
    plain, folded, matrix, variance = map(wg.from_numpy, arrays)

    def function(x):
        x = F.conv2d(F.conv2d(x, plain, padding=1), folded, padding=1)
        return F.linear(F.batch_norm(x, variance, variance), matrix), matrix.clone()

    traced = wg.function(function, optimize=optimize)
    for array in arrays * 2:
        earlier = traced(SMALL)
        copies = [wg.tensor(result.numpy()) for result in earlier]
        array *= 1.25
        assert_same(traced(SMALL), function(SMALL))
        assert_same(earlier, copies)


def test_a_weight_lent_out_after_the_first_call_is_no_longer_cached(packed):
    model = network()
    function = wg.function(model.requires_grad_(False))
    function(SMALL)
    lent = np.from_dlpack(model[0].weight)
    for _ in range(3):
        lent *= 2
        result = function(SMALL)
    assert len(packed) == LAYERS + 3  # the other layers stay packed
    assert_same(result, model(SMALL))
