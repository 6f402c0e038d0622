"""A shallow copy of an accelerated layer computes with its own weights."""

import copy

import pytest
import torch

import wingrad as wg


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        lambda layer: copy.copy(copy.copy(layer)),
        lambda layer: layer._replicate_for_data_parallel(),
    ],
)
def test_a_shallow_copy_does_not_use_the_originals_weights(duplicate):
    layer, x = torch.nn.Conv2d(64, 64, 3, bias=False), torch.ones(4, 64, 16, 16)
    twin = duplicate(wg.interop.accelerate(layer))
    twin._parameters = {"weight": torch.zeros_like(layer.weight), "bias": None}
    assert not twin(x).any()
    assert layer(x).any()


def test_restoring_leaves_nothing_on_a_layer_or_on_its_copy():
    layer = torch.nn.Conv2d(1, 1, 3)
    before = set(vars(layer))
    twin = copy.copy(wg.interop.accelerate(layer))
    assert set(vars(wg.interop.restore(layer))) == set(vars(wg.interop.restore(twin))) == before
