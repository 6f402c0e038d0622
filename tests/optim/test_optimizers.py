"""The optimisers against PyTorch's, over several steps."""

import pytest
import torch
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
]
SHAPES = [(3, 4), (5,), (), (2, 1, 3)]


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
                (parameter * (step + 1)).sin().sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_steps_and_state_match_pytorch(name, options):
    (ours, optimizer), (theirs, peer) = build(wg, name, options), build(torch, name, options)
    run(ours, optimizer, range(6))
    run(theirs, peer, range(6))
    for mine, expected in zip(ours, theirs, strict=True):
        assert_same(mine, expected)
    state, expected = optimizer.state_dict()["state"], peer.state_dict()["state"]
    assert state.keys() == expected.keys()
    for number, entries in expected.items():
        for key, value in entries.items():
            assert_same(state[number][key], value.double())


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
    (lambda: optim.AdamW([P], amsgrad=True), "not supported"),
    (lambda: optim.Adam([P]).load_state_dict(optim.SGD([P]).state_dict()), "another optimiser"),
    (lambda: build(wg, "SGD", {})[1].load_state_dict(optim.SGD([P]).state_dict()), r"\[3, 1\]"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wg.WingradError, match=message):
        mistake()
