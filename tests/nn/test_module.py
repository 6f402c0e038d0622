"""Module and the containers."""

import copy
from collections import OrderedDict

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import errors, nn, optim


def network(library):
    """A tree with every kind of member, some of them in two places."""
    nn = library.nn
    model = nn.Module()
    model.scale = nn.Parameter(library.ones(2))
    model.register_parameter("absent", None)
    model.register_buffer("kept", library.zeros(2))
    model.register_buffer("scratch", library.zeros(2), persistent=False)
    model.body = nn.Sequential(OrderedDict(conv=nn.Conv2d(1, 2, 3), norm=nn.BatchNorm2d(2)))
    model.heads = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Linear(2, 2, bias=False)})
    model.heads["b"].weight = model.heads["a"].weight
    model.again = nn.ModuleList([model.body, nn.ReLU()])
    model.extras = nn.ParameterList([library.ones(1), model.scale])
    return model


def values(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize(
    ("walk", "options"),
    [
        ("named_children", {}),
        ("named_modules", {}),
        ("named_modules", {"remove_duplicate": False}),
        ("named_parameters", {"prefix": "net"}),
        ("named_parameters", {"recurse": False}),
        ("named_parameters", {"remove_duplicate": False}),
        ("named_buffers", {}),
    ],
)
def test_the_tree_is_walked_as_in_pytorch(walk, options):
    ours, theirs = (dict(getattr(network(library), walk)(**options)) for library in (wg, torch))
    assert list(ours) == list(theirs)


def test_keys_and_the_order_of_apply_are_pytorchs():
    def observe(model):
        visited = []
        model.apply(lambda module: visited.append(type(module).__name__))
        return list(model.state_dict()), visited

    assert observe(network(wg)) == observe(network(torch))


def test_repr_reads_like_pytorchs():
    def model(nn):
        block = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        conv = nn.Conv2d(2, 4, 3, padding=1, groups=2, bias=False)
        return nn.Sequential(conv, block, nn.Flatten(), nn.Dropout(0.1), nn.Linear(4, 2))

    assert repr(model(nn)) == repr(model(torch.nn))


def test_attributes_move_between_the_registries():
    model = network(wg)
    model.kept = wg.ones(3)
    assert model.state_dict()["kept"].tolist() == [1, 1, 1]
    model.scratch = nn.Parameter(wg.ones(1))
    model.scale = None
    model.note = 3
    model.note = nn.Linear(1, 1)
    del model.body
    keys = model.state_dict().keys()
    assert {"scratch", "note.weight"} <= keys
    assert not {"scale", "body.conv.weight"} & keys
    assert model.get_submodule("again.0.norm") is model.again[0].norm
    with pytest.raises(AttributeError, match="no 'nrom'"):
        model.get_submodule("again.0.nrom")


class Forgetful(nn.Module):
    def __init__(self, member):
        self.member = member


MISTAKES = [
    (lambda: Forgetful(nn.ReLU()), r"super\(\).__init__\(\)"),
    (lambda: Forgetful(nn.Parameter(wg.ones(1))), r"super\(\).__init__\(\)"),
    (lambda: Forgetful(3)(), r"super\(\).__init__\(\)"),
    (lambda: setattr(nn.Linear(1, 1), "weight", wg.ones(1, 1)), r"nn\.Parameter\(\)"),
    (lambda: setattr(nn.BatchNorm1d(1), "running_mean", [0.0]), "must be a Tensor"),
    (lambda: nn.Module().register_buffer("a.b", None), "without dots"),
    (lambda: nn.Module().add_module("train", nn.ReLU()), "already has"),
    (lambda: nn.Sequential([nn.ReLU()]), "must be a Module"),
    (lambda: nn.Sequential()[0], "out of range"),
    (lambda: nn.Linear(1, 1).to(wg.int32), "floating-point"),
    (lambda: nn.Linear(1, 1).load_state_dict("w.safetensors"), r"wg\.load"),
    (lambda: nn.Parameter(np.ones(1)), r"wg\.tensor"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wg.WingradError, match=message):
        mistake()


def test_a_bad_state_dict_is_reported_whole_and_changes_nothing():
    model, state = network(wg), network(wg).state_dict()
    before = values(model)
    del state["kept"], state["scale"]
    state |= {"stray": wg.ones(1), "heads.a.bias": wg.ones(3), "extras.0": np.ones(1)}
    with pytest.raises(wg.WingradError) as raised:
        model.load_state_dict(state)
    for part in ("'kept'", "'scale'", "'stray'", "(3,) in the dict, (2,) in the", "numpy.ndarray"):
        assert part in str(raised.value)
    with pytest.raises(wg.WingradError, match="size mismatch"):
        model.load_state_dict(state, strict=False)
    assert values(model) == before


def test_loose_loading_reports_what_it_left_out():
    model = nn.BatchNorm1d(1)
    weight = model.weight
    result = model.load_state_dict({"weight": wg.tensor([3]), "stray": wg.ones(1)}, strict=False)
    assert result == (["bias", "running_mean", "running_var"], ["stray"])
    assert model.weight is weight
    assert (weight.tolist(), weight.dtype, weight.requires_grad) == ([3], wg.float32, True)


def test_loaded_values_do_not_follow_their_source():
    model, source = nn.Linear(1, 1, bias=False), torch.ones(1, 1)
    model.load_state_dict({"weight": wg.from_dlpack(source)})
    source.zero_()
    assert model.weight.item() == 1


def test_a_write_never_goes_nowhere():
    model = nn.Linear(1, 1)
    before = model.weight.item()
    model.weight.data.mul_(2)
    assert model.weight.item() == 2 * before
    model.state_dict()["weight"].mul_(2)
    assert model.weight.item() == 4 * before


def test_a_snapshot_does_not_move():
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64))
    optimizer = optim.SGD(model.parameters(), lr=1, momentum=0.9)
    state, array, before = model.state_dict(), model[0].weight.detach().numpy(), values(model)
    for _ in range(2):
        model(wg.randn(4, 64)).pow(3).sum().backward()
        optimizer.step()
    assert {name: tensor.tolist() for name, tensor in state.items()} == before != values(model)
    assert array.tolist() == before["0.weight"]


def test_a_deep_copy_keeps_ties_and_shares_nothing():
    model = network(wg)
    twin = copy.deepcopy(model)
    assert values(twin) == values(model)
    assert twin.heads["a"].weight is twin.heads["b"].weight
    assert isinstance(twin.scale, nn.Parameter)
    twin.scale.data.zero_()
    twin.body(wg.randn(2, 1, 4, 4))
    assert model.scale.tolist() == [1, 1]
    assert model.body.norm.num_batches_tracked.item() == 0


@pytest.mark.parametrize(("cast", "dtype"), [("double", wg.float64), ("half", wg.float16)])
def test_casts_keep_parameters_and_spare_integers(cast, dtype):
    model = network(wg)
    scale = model.scale
    scale.sum().backward()
    assert getattr(model, cast)().cpu() is model
    assert model.scale is scale
    assert scale.dtype is scale.grad.dtype is model.scratch.dtype is dtype
    assert model.body.norm.num_batches_tracked.dtype is wg.int64
    assert model.to("cpu", wg.float32).scale.dtype is wg.float32


def test_switches_reach_the_whole_tree():
    model = network(wg)
    assert not any(module.training for module in model.eval().modules())
    model.scale.sum().backward()
    model.zero_grad(set_to_none=False)
    assert (model.scale.grad.tolist(), model.body.conv.bias.grad) == ([0, 0], None)
    model.zero_grad()
    assert model.scale.grad is None
    assert not any(p.requires_grad for p in model.requires_grad_(False).parameters())


def test_hooks_run_as_in_pytorch():
    def observe(library):
        class Scale(library.nn.Module):
            def forward(self, x, factor=1):
                return x * factor

        module, seen = Scale(), []
        module.register_forward_pre_hook(lambda _, args: args[0] + 1)
        module.register_forward_pre_hook(lambda _, a, k: (a, {"factor": 5}), with_kwargs=True)
        module.register_forward_hook(lambda _, a, k, y: seen.append((a, k, y)), with_kwargs=True)
        handle = module.register_forward_hook(lambda _, args, y: y - 100, prepend=True)
        first = module(1)
        handle.remove()
        return first, module(2), seen

    assert observe(wg) == observe(torch)


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_lists_are_edited_as_in_pytorch(kind):
    def observe(nn):
        layers = getattr(nn, kind)()
        layers.extend([nn.Linear(1, size) for size in (1, 2, 3)]).append(nn.Linear(1, 4))
        layers.insert(1, nn.Linear(1, 5))
        layers[-1] = nn.Linear(1, 6)
        del layers[0]
        popped = layers.pop(1)
        views = layers, layers[1:], layers + layers[:1]
        return repr(popped), [[(n, repr(m)) for n, m in view.named_modules()][1:] for view in views]

    assert observe(nn) == observe(torch.nn)


def test_appending_to_a_slice_replaces_nothing():
    tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.GELU())
    assert [type(module) for module in tail] == [nn.Tanh, nn.GELU]


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        (lambda state: {"epoch": 3, "model": state}, "load checkpoint['model']"),
        (lambda state: {f"module.{k}": v for k, v in state.items()}, "'module.' and the model's"),
        (lambda state: {k.removeprefix("0."): v for k, v in state.items()}, "add that prefix"),
        (lambda state: {"other": wg.ones(1)}, "and 32 more"),
    ],
)
def test_keys_that_all_miss_get_a_short_message_and_a_remedy_that_works(change, remedy):
    model = nn.Sequential(nn.Sequential(*(nn.Linear(1, 1) for _ in range(20))))
    with pytest.raises(errors.ArgumentError) as raised:
        model.load_state_dict(change(model.state_dict()))
    message = str(raised.value)
    assert remedy in message
    assert "strict=False" not in message
    assert len(message) < 600


def test_the_result_of_loading_prints_as_in_pytorch():
    ours, theirs = nn.Linear(1, 1), torch.nn.Linear(1, 1)
    assert repr(ours.load_state_dict(ours.state_dict())) == repr(
        theirs.load_state_dict(theirs.state_dict())
    )
    assert "missing_keys=['weight', 'bias']" in repr(ours.load_state_dict({}, strict=False))
