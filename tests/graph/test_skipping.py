"""A call that jumps over built-in layers has eager mode's values and gradients."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graph.scenarios import Scenarios, around, batch, count_traces, network

import wingrad as wg
from wingrad import nn, optim
from wingrad.nn.functional import normalization
from wingrad.train.losses import score

scenario = Scenarios()


@pytest.mark.parametrize("run", scenario, ids=lambda run: run.__name__)
def test_skipped_as_eager(run, device):
    scenario.compare(run)


@scenario
def weight_that_is_once_an_argument_too(trace):
    model, other = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Parameter(batch(3, 3))
    fast, weights = trace(lambda x, w: model(x).sum() + w.sum()), [model[1].weight, other]
    fast(batch(), other)
    model[0].eval()
    given = [model[1].weight, other, other, model[1].weight]
    return [wg.autograd.grad(fast(batch(), w), weights, allow_unused=True) for w in given]


@scenario
def leaf_that_a_layer_hands_back(trace):
    model = nn.Sequential(nn.Dropout(0.1), nn.Identity(), nn.Flatten(), nn.Linear(3, 1)).eval()

    def saliency(x):
        leaf = x.clone().requires_grad_()
        return wg.autograd.grad(model(leaf).sum(), leaf)

    return around(trace(saliency))


@scenario
def hook_on_a_view_that_a_layer_gives(trace):
    model = nn.Sequential(nn.Linear(3, 2), nn.Flatten())

    def forward(x):
        (y := model(x)).register_hook(lambda gradient: gradient * 100)
        y[:, 0] += 1
        return y.sum()

    losses = around(trace(forward), lambda: None, batch(1, 2, 3))
    return [wg.autograd.grad(loss, model[0].bias) for loss in losses]


@scenario
def layer_that_is_frozen_between_two_uses(trace):
    layer = nn.Linear(3, 1)
    fast = trace(lambda x: layer(x).sum() + layer.requires_grad_(False)(x).sum())
    gradients = []
    for is_thawed in (True, True, False, True):
        layer.requires_grad_().zero_grad()
        loss = fast(batch())
        layer.requires_grad_(is_thawed)
        loss.backward()
        gradients.append(layer.bias.grad)
    return gradients


def test_a_weight_that_comes_to_be_shared_is_read_before_another_library_writes():
    layer, shared = nn.Conv1d(1, 1, 1, bias=False), []
    nn.init.constant_(layer.weight, 8.0)

    @wg.function
    def forward(x):
        y = layer(x)
        for each in shared:
            each *= 0.5
        return y

    export = lambda: shared.append(np.from_dlpack(layer.weight.detach()))  # noqa: E731
    assert [y.item() for y in around(forward, export, wg.ones(1, 1, 1))] == [8, 8, 8, 4]


@scenario
def layers_that_write_in_place(trace):
    layer, relu = nn.Linear(3, 3), nn.ReLU(inplace=True)

    def forward(x, is_viewed):
        y = layer(x)
        row = y[0] if is_viewed else y
        return relu(y) is y, y, row, relu(x * 1)

    fast = trace(forward)
    with wg.no_grad():
        results = [fast(batch(seed=seed), seed % 3 == 2) for seed in range(6)]
    for seed in range(6):
        fast(batch(seed=seed), seed % 3 == 2)[2].sum().backward()
    return results, layer.weight.grad


@scenario
def a_layer_that_is_given_its_own_weight(trace):
    layer = nn.Linear(3, 3)
    fast = trace(lambda is_detached: layer(layer.weight.detach() if is_detached else layer.weight))
    gradients = [wg.autograd.grad(fast(n % 3 == 2).sum(), layer.weight) for n in range(6)]
    layer.requires_grad_(False)
    return gradients, fast(True).requires_grad


@scenario
def two_arguments_with_one_history(trace):
    layer, x = nn.BCEWithLogitsLoss(reduction="none"), batch().requires_grad_()
    fast = trace(lambda x, is_same: layer(y := x.sigmoid(), y if is_same else y.detach()))
    return [wg.autograd.grad(fast(x, n % 3 < 2).sum(), x) for n in range(6)]


@scenario
def an_attribute_that_is_set_past_the_module(trace):
    layer = nn.Linear(3, 3)
    del layer.weight
    old = layer.weight = batch(3, 3)
    fast = trace(lambda x: layer(x))
    return around(fast, lambda: vars(layer).update(weight=old * 2))


@scenario
def a_weight_that_is_a_view_and_gets_a_history(trace):
    layer, base, source = nn.Linear(3, 3, bias=False), batch(), batch().requires_grad_()
    del layer.weight
    layer.weight = base[:3]
    results = around(trace(lambda x: layer(x)), lambda: base.add_(source))
    return [each.requires_grad for each in results], wg.autograd.grad(results[2].sum(), source)


@scenario
def a_method_of_another_layer_as_forward(trace):
    layer, other = nn.Identity(), nn.LeakyReLU(0.1)
    layer.forward = other.forward
    return around(trace(lambda x: layer(x) + 1), lambda: setattr(other, "negative_slope", 0.5))


@scenario
def a_loss_that_notes_its_divisor(trace):
    loss, targets = nn.CrossEntropyLoss(), wg.tensor([0, 1, -100, 2])
    fast = trace(lambda x: score(loss, x, targets).divisor)
    with wg.no_grad():
        return around(fast)


def random_story(seed, trace):
    """Calls of one random network, while its use and its layers' state change."""
    rng = random.Random(seed)
    layers = [
        nn.Linear(3, 3),
        nn.LayerNorm(3),
        nn.BatchNorm1d(3).eval(),
        nn.ReLU(inplace=True),
        nn.Tanh(),
        nn.PReLU(3),
        nn.Sequential(nn.Linear(3, 5), nn.GELU(), nn.Sequential(nn.Linear(5, 3), nn.Identity())),
    ]
    layers.append(nn.Sequential(layers[0], nn.Sigmoid(), layers[0]))
    weights = [*nn.ModuleList(layers).parameters()]
    between = [
        lambda h, x: h,
        lambda h, x: h + x,
        lambda h, x: h.detach() + x,
        lambda h, x: h @ weights[0],
        lambda h, x: (h.requires_grad and h.register_hook(lambda grad: grad * 2), h)[1],
    ]
    path = [(rng.choice(layers), rng.choice(between)) for _ in range(rng.randint(2, 6))]
    tap, untaped = rng.randrange(len(path)), rng.randrange(4 * len(path))

    def forward(x, use):
        h, hidden = x * 1, []
        for number, (layer, step) in enumerate(path):
            with wg.set_grad_enabled(wg.is_grad_enabled() and number != untaped):
                hidden.append(h := layer(h))
            h = step(h, x)
        loss, inner = h.square().mean(), hidden[tap]
        if use == "inside" and loss.requires_grad:
            loss.backward(retain_graph=True)
        elif use != "outside" and loss.requires_grad and inner.requires_grad:
            options = {"create_graph": use == "penalty", "retain_graph": True}
            (gradient,) = wg.autograd.grad(loss, inner, allow_unused=True, **options)
            loss = loss if gradient is None else loss + gradient.square().sum()
        return loss, inner

    fast, use, seen = trace(forward), "outside", []
    for call in range(12):
        if call % 3 == 0:
            use = rng.choice(["outside", "outside", "inside", "partial", "penalty"])
        if rng.random() < 0.3:
            (weight := rng.choice(weights)).requires_grad_(not weight.requires_grad)
        x = batch(seed=call).requires_grad_(seed % 2 == 0)
        with wg.set_grad_enabled(rng.random() < 0.85):
            loss, inner = fast(x, use)
        seen += [loss, inner, loss.requires_grad, inner.requires_grad]
        if loss.requires_grad:
            (loss + inner.sum()).backward()
        seen += [x.grad, *(weight.grad for weight in weights)]
        for weight in weights:
            weight.grad = None
    return seen


@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(25, 500), marks=pytest.mark.slow)], ids=str
)
def test_random_networks_whose_use_changes(seeds):
    for seed in seeds:
        Scenarios.compare(lambda trace, seed=seed: random_story(seed, trace))


@pytest.mark.parametrize("is_taped", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: lambda x: model(x) + 1])
def test_built_in_layers_run_no_python_while_they_stand(wrap, is_taped, monkeypatch):
    model, calls, norm = network().eval(), [], normalization.batch_norm_inference
    monkeypatch.setattr(
        normalization, "batch_norm_inference", lambda *a, **k: calls.append(1) or norm(*a, **k)
    )
    fast = wg.function(wrap(model))
    with wg.set_grad_enabled(is_taped):
        around(fast, model.eval)
        assert len(calls) == 1
        around(fast, lambda: setattr(model[1], "eps", 0.5))
        assert len(calls) == 2


def test_a_step_that_skips_layers_keeps_the_program_of_one_that_ran_them():
    model = nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5), nn.Linear(5, 2))
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    step = wg.function(lambda x: optimizer.minimize(model(x).square().mean()))
    with count_traces() as traces:
        around(step)
    assert len(traces) == 1


def test_threads_may_share_the_backward_pass_of_one_call():
    model = network().eval()
    fast, weights = wg.function(lambda x: model(x).sum()), [*model.parameters()]
    expected = wg.autograd.grad(model(batch()).sum(), weights)
    with ThreadPoolExecutor(4) as pool:
        for loss in around(fast):
            passes = [pool.submit(wg.autograd.grad, loss, weights, None, True) for _ in range(4)]
            for each in passes:
                assert all(map(wg.allclose, each.result(), expected))


def test_a_skipped_layer_keeps_no_argument_alive():
    model, x = network().eval(), batch().requires_grad_()
    fast, alive = wg.function(lambda x: model(x) + 1), weakref.ref(x)
    gc.disable()
    try:
        around(fast, model.eval, x)
        del x
        assert alive() is None
    finally:
        gc.enable()
