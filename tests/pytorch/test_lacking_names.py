"""A name that PyTorch has and Wingrad lacks says so, with the nearest way. A typo stays a typo."""

import re
from fnmatch import fnmatchcase
from functools import reduce
from importlib import import_module

import pytest

import wingrad as wg
from wingrad import pytorch


def counterpart(owner):
    path = owner.replace("torchvision", "torch.data").split(".")[1:]
    return wg.nn.Module() if path[-1:] == ["Module"] else reduce(getattr, path, wg)


def lacking(owner):
    ours = counterpart(owner)
    return [name for name in pytorch.names_in(owner) if not hasattr(ours, name)]


@pytest.mark.parametrize("owner", pytorch._lines())
def test_each_lacking_name_is_explained(owner):
    ours = counterpart(owner)
    for name in lacking(owner):
        with pytest.raises(AttributeError, match=f"PyTorch has {owner}.{name}, and Wingrad does"):
            getattr(ours, name)
    with pytest.raises(AttributeError, match="has no attribute 'misspelt'"):
        ours.misspelt  # noqa: B018


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("wg.ones(1).to_sparse()", "all tensors are dense"),
        ("wg.autograd.set_detect_anomaly(True)", "check_nan=True"),
        ("from wingrad import vmap", "wg.grad"),
        ("import wingrad.hub", "from_pretrained"),
        ("from wingrad.utils.tensorboard import SummaryWriter", "tensorboardX"),
        ("from wingrad.distributed import all_reduce", "wingrad distribute"),
        ("from wingrad.optim import Adafactor", "subclass optim.Optimizer"),
    ],
)
def test_the_advice_reaches_attributes_and_imports(statement, advice):
    with pytest.raises((AttributeError, ImportError), match=advice):
        exec(statement, {"wg": wg})


def test_a_misspelt_import_is_pythons_error():
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        import_module("wingrad.misspelt")


def test_all_advice_is_reached_and_names_what_exists():
    paths = [f"{o}.{name}".removeprefix("torch.") for o in pytorch._lines() for name in lacking(o)]
    prefixes = {"wg": wg, "F": wg.nn.functional, "nn": wg.nn, "linalg": wg.linalg}
    for patterns, advice in pytorch._advice().items():
        left = [p for p in paths if not any(fnmatchcase(p, each) for each in patterns.split())]
        assert len(left) < len(paths), patterns
        paths = left
        for prefix, path in re.findall(r"(?<![\w.])(wg|F|nn|linalg)\.(\w+(?:\.\w+)*)", advice):
            reduce(getattr, path.split("."), prefixes[prefix])


def test_a_tensor_lists_only_what_it_has():
    x = wg.ones(2, 2)
    assert "unfold" in dir(x) and "to_sparse" not in dir(x)
