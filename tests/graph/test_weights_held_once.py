"""A served weight is freed once it is packed, and is there again for whatever reads it."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graph.programs import assert_same, normal

import wingrad as wg
from wingrad import nn, optim
from wingrad.backends.cpu import runtime
from wingrad.core.collector import without_collections
from wingrad.core.storage import owner_of

LAYERS = {
    "linear": (lambda: nn.Linear(300, 250), (3, 300)),
    "vector": (lambda: nn.Linear(1100, 1000), (1, 1100)),
    "pointwise": (lambda: nn.Conv2d(300, 250, 1), (1, 300, 3, 3)),
    "grouped": (lambda: nn.Conv2d(120, 210, (3, 5), stride=3, groups=3), (1, 120, 6, 6)),
    "signal": (lambda: nn.Conv1d(100, 99, 7, stride=5, dilation=2), (1, 100, 20)),
}


def is_freed(layer):
    return "_data" not in vars(layer.weight)


def served(name="linear"):
    """The layer, its traced form after one call, an input, and a copy that was never served."""
    make, shape = LAYERS[name]
    layer, x = make(), normal(*shape)
    twin = make()
    twin.load_state_dict(
        {key: wg.tensor(x.numpy().copy()) for key, x in layer.state_dict().items()}
    )
    function = wg.function(layer)
    with wg.no_grad():
        assert_same(function(x), twin(x))
    assert is_freed(layer)
    return layer, function, x, twin


@pytest.mark.parametrize("instruction_set", runtime.instruction_sets())
@pytest.mark.parametrize("name", LAYERS)
def test_a_weight_comes_back_bit_for_bit(name, instruction_set):
    with runtime.use_instruction_set(instruction_set):
        layer, _, _, twin = served(name)
    np.testing.assert_array_equal(layer.weight.detach().numpy(), twin.weight.detach().numpy())


@wg.no_grad()
@without_collections()
def test_its_memory_is_freed_and_stays_so_at_any_size(tmp_path):
    path = tmp_path / "linear.onnx"
    wg.onnx.export(nn.Linear(300, 250), (normal(2, 300),), path, dynamic_batch=True)
    model = wg.onnx.load(path)
    function, memory = wg.function(model), weakref.ref(owner_of(model.weight._data))
    for rows in (2, 2, 5, 9, 5):
        function(normal(rows, 300).numpy())
        assert is_freed(model) and memory() is None


def test_training_goes_on_after_serving():
    layer, function, x, twin = served()
    for each in (layer, twin):
        optim.SGD(each.parameters(), lr=0.1).minimize(each(x).square().mean())
    with wg.no_grad():
        assert_same(function(x), twin(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight[3].zero_(),
        lambda layer: layer.state_dict()["weight"].add_(1),
        lambda layer: setattr(layer.weight, "data", wg.ones(250, 300)),
        lambda layer: layer.load_state_dict({"weight": wg.ones(250, 300), "bias": wg.ones(250)}),
    ],
)
@wg.no_grad()
def test_a_change_is_seen(change):
    layer, function, x, twin = served()
    function(x)
    change(layer), change(twin)
    assert_same(function(x), twin(x))


@wg.no_grad()
def test_it_outlives_its_function_and_can_be_copied_and_saved(tmp_path):
    layer, function, x, twin = served()
    del function
    assert_same(copy.deepcopy(layer)(x), twin(x))
    layer = served()[0]
    wg.save(layer.state_dict(), tmp_path / "weights.safetensors")
    assert_same(wg.load(tmp_path / "weights.safetensors")["weight"], layer.weight)


def test_threads_may_read_it_while_others_serve():
    layer, function, x, twin = served()

    @wg.no_grad()
    def work(number):
        rows = x[: 1 + number % 3].clone()
        assert_same((layer if number % 4 else function)(rows), twin(rows))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))
