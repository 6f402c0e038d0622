"""The optimisers against PyTorch's, over several steps."""

import pytest
import torch
from graph.scenarios import count_traces
from nn.twins import assert_same, assert_same_state, copy_state, normal

import wingrad as wg
from wingrad import nn, optim

pytestmark = pytest.mark.usefixtures("device")

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "dampening": 0.4}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.9), "eps": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"amsgrad": True, "betas": (0.9, 0.5), "foreach": False}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"betas": (0.8, 0.95), "weight_decay": 0.1}),
    ("RMSprop", {"maximize": True}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"weight_decay": 0.1}),
    ("ASGD", {"t0": 2, "lambd": 0.1}),
    ("Rprop", {"step_sizes": (0.02, 0.2)}),
]
SHAPES = [(3, 4), (5,), (), (2, 1, 3)]


@pytest.fixture
def doubles():
    """PyTorch keeps the scalars of a state in its default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def build(library, name, options):
    parameters = [library.tensor(normal(*shape), requires_grad=True) for shape in SHAPES]
    groups = [{"params": parameters[:3]}, {"params": parameters[3], "lr": 0.3}]
    return parameters, getattr(library.optim, name)(groups, lr=0.1, **options)


def run(parameters, optimizer, steps):
    """The second parameter starts late and the third sits a step out, while the rate changes."""
    for step in steps:
        optimizer.zero_grad()
        for number, parameter in enumerate(parameters):
            if (number, step) not in [(1, 0), (1, 1), (2, 3)]:
                (parameter * (step % 2 + 1) + step).sin().sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.usefixtures("doubles")
def test_steps_and_state_match_pytorch(name, options):
    (ours, optimizer), (theirs, peer) = build(wg, name, options), build(torch, name, options)
    run(ours, optimizer, range(12))
    run(theirs, peer, range(12))
    for mine, expected in zip(ours, theirs, strict=True):
        assert_same(mine, expected)
    state, expected = optimizer.state_dict()["state"], peer.state_dict()["state"]
    assert state.keys() == expected.keys()
    for number, entries in expected.items():
        for key, value in entries.items():
            assert_same(state[number][key], value.double())
    assert optimizer.state_dict()["param_groups"] == peer.state_dict()["param_groups"]

    optimizer = build(wg, name, options)[1]
    for group, parameters in zip(optimizer.param_groups, (ours[:3], ours[3:]), strict=True):
        group["params"] = parameters
    state = {
        n: {key: wg.tensor(x.numpy()) for key, x in each.items()} for n, each in expected.items()
    }
    optimizer.load_state_dict(peer.state_dict() | {"state": state})
    run(ours, optimizer, range(4, 6))
    run(theirs, peer, range(4, 6))
    for mine, expected in zip(ours, theirs, strict=True):
        assert_same(mine, expected)


@pytest.mark.parametrize("pure", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS[8:])
def test_one_trace_serves_every_step_and_rate(name, options, pure):
    def trained(trace):
        parameter, counts = nn.Parameter(wg.tensor(normal(3, 4))), []
        optimizer = getattr(optim, name)([parameter], lr=0.1, **options)

        @trace
        def step():
            optimizer.zero_grad()
            (parameter * 3).sin().sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        with count_traces() as traces:
            for _ in range(9):
                step()
                optimizer.param_groups[0]["lr"] *= 0.9
                counts.append(len(traces))
        assert counts[-1] == counts[1]
        return parameter

    assert_same(trained(lambda step: wg.function(step, pure=pure)), trained(lambda step: step))


def test_a_state_without_the_later_settings_loads():
    parameters, optimizer = build(wg, "AdamW", {"fused": True})
    run(parameters, optimizer, range(2))
    state = optimizer.state_dict()
    state["state"][0]["step"] = 2
    for group in state["param_groups"]:
        del group["fused"], group["foreach"], group["decoupled_weight_decay"]
    optimizer.load_state_dict(state)
    run(parameters, optimizer, range(1))
    assert optimizer.param_groups[1]["decoupled_weight_decay"]
    assert optimizer.state[parameters[0]]["step"] == 3


def test_named_parameters_keep_their_names():
    optimizer = optim.SGD(nn.Linear(1, 1).named_parameters())
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_a_resumed_run_repeats_exactly(name, options, tmp_path):
    parameters, optimizer = build(wg, name, options)
    run(parameters, optimizer, range(3))
    kept = {"optimizer": optimizer.state_dict(), "parameters": [p.clone() for p in parameters]}
    run(parameters, optimizer, range(3, 6))
    wg.save(kept, tmp_path / "run")

    saved, (resumed, optimizer) = wg.load(tmp_path / "run"), build(wg, name, options)
    optimizer.load_state_dict(saved["optimizer"])
    for parameter, value in zip(resumed, saved["parameters"], strict=True):
        parameter.data = value.to(parameter.device)
    run(resumed, optimizer, range(3, 6))
    assert [p.tolist() for p in resumed] == [p.tolist() for p in parameters]


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.9}), ("AdamW", {"eps": 1e-3})]
)
def test_a_float32_network_trains_as_in_pytorch(name, options):
    def network(nn):
        block = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        return nn.Sequential(*block, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 4))

    torch.manual_seed(0)
    models = {wg: network(nn), torch: network(torch.nn)}
    copy_state(models[torch], models[wg])
    for library, model in models.items():
        optimizer = getattr(library.optim, name)(model.parameters(), lr=0.01, **options)
        for step in range(4):
            x = library.tensor(normal(4, 3, 6, 6, seed=step)).float()
            optimizer.zero_grad()
            library.nn.functional.cross_entropy(model(x), library.arange(4)).backward()
            optimizer.step()
    assert_same_state(*models.values(), tolerance=1e-5)


def test_a_closure_is_taped_even_under_no_grad():
    parameter = nn.Parameter(wg.tensor(3.0))

    def closure():
        loss = parameter * parameter
        loss.backward()
        return loss

    with wg.no_grad():
        assert optim.SGD([parameter], lr=0.5).step(closure).item() == 9
    assert parameter.item() == 0


def test_the_state_of_another_model_is_refused_whole():
    parameters, optimizer = build(wg, "Adam", {})
    run(parameters, optimizer, range(3))
    other = optim.Adam([{"params": parameters[:0:-1]}, {"params": parameters[:1]}], lr=7)
    with pytest.raises(wg.WingradError, match="same order"):
        other.load_state_dict(optimizer.state_dict())
    assert not other.state
    assert other.param_groups[0]["lr"] == 7


P = nn.Parameter(wg.ones(1))
MISTAKES = [
    (lambda: optim.Adam([P], 1e-3, 0.9), "betas must be two numbers"),
    (lambda: optim.Adam([P], betas=("0.9", "0.99")), "betas must be two numbers"),
    (lambda: optim.SGD(P), r"model\.parameters\(\)"),
    (lambda: optim.SGD(nn.Linear(1, 1)), r"model\.parameters\(\)"),
    (lambda: optim.SGD([]), "no parameters"),
    (lambda: optim.SGD([P * 2]), "computed from other tensors"),
    (lambda: optim.SGD([{"params": P}, {"params": [P]}]), "listed twice"),
    (lambda: optim.SGD([P], lr=-1), "lr must be"),
    (lambda: optim.SGD([P], lr="1e-3"), "lr must be"),
    (lambda: optim.SGD([P], nesterov=True), "momentum above 0"),
    (lambda: optim.Adam([{"params": P, "betas": (0.9, 1)}]), "betas"),
    (lambda: optim.AdamW([P], differentiable=True), "not supported"),
    (lambda: optim.Adadelta([P], rho=2), "rho"),
    (lambda: optim.RMSprop([P], alpha=-1), "alpha"),
    (lambda: optim.LBFGS([P]).step(), "closure"),
    (lambda: optim.LBFGS([P], line_search_fn="armijo"), "strong_wolfe"),
    (lambda: wg.function(optim.LBFGS([P]).step)(P.sum), "trace the closure"),
    (lambda: wg.Trainer(nn.Linear(1, 1), optim.LBFGS([P]), nn.MSELoss()), "write the loop"),
    (lambda: optim.Adam([P]).load_state_dict(optim.SGD([P]).state_dict()), "another optimiser"),
    (lambda: build(wg, "SGD", {})[1].load_state_dict(optim.SGD([P]).state_dict()), r"\[3, 1\]"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wg.WingradError, match=message):
        mistake()
