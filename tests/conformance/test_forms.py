"""What PyTorch offers in several forms, Wingrad offers in all of them or in none."""

import inspect

import pytest

import wingrad as wg

torch = pytest.importorskip("torch")

METHODS = [
    name
    for name in dir(torch.Tensor)
    if not name.startswith("_") and inspect.isroutine(getattr(torch.Tensor, name))
]


def test_a_function_that_is_a_method_in_pytorch_is_one_here():
    both = [name for name in METHODS if inspect.isroutine(vars(torch).get(name))]
    assert [name for name in both if hasattr(wg, name) != hasattr(wg.Tensor, name)] == []


def test_a_method_has_its_form_in_place():
    """All but `as_strided_`, whose use is to reach storage outside the tensor."""
    pairs = [name for name in METHODS if f"{name}_" in METHODS and hasattr(wg.Tensor, name)]
    assert [name for name in pairs if not hasattr(wg.Tensor, f"{name}_")] == ["as_strided"]
