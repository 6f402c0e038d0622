"""Gradient clipping against PyTorch's."""

import math

import pytest
import torch
from nn.twins import assert_same, normal

import wingrad as wg
from wingrad import nn

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("clip_grad_norm_", (1.0,)),
        ("clip_grad_norm_", (100.0,)),
        ("clip_grad_norm_", (1.0, 1)),
        ("clip_grad_norm_", (0.5, "inf")),
        ("clip_grad_value_", (0.5,)),
    ],
)
def test_clipping_matches_pytorch(name, args):
    def clip(library):
        parameters = [library.tensor(normal(n, 3), requires_grad=True) for n in (1, 2, 3)]
        for parameter in parameters[1:]:
            (parameter * parameter).sum().backward()
        returned = getattr(library.nn.utils, name)(iter(parameters), *args)
        return returned, *(parameter.grad for parameter in parameters)

    for ours, theirs in zip(clip(wg), clip(torch), strict=True):
        assert_same(ours, theirs)


def test_a_norm_that_is_not_finite_can_be_refused():
    parameter = nn.Parameter(wg.ones(2))
    assert nn.utils.clip_grad_norm_(parameter, 1).item() == 0
    parameter.grad = wg.tensor([1, math.inf])
    with pytest.raises(wg.WingradError, match="is inf"):
        nn.utils.clip_grad_norm_(parameter, 1, error_if_nonfinite=True)
