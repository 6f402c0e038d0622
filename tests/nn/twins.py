"""Building the same thing in Wingrad and in PyTorch, and comparing the two."""

import numpy as np
import torch

import wingrad as wg


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def to_tensor(library, value, differentiable=False):
    if not isinstance(value, np.ndarray):
        return value
    return library.tensor(value, requires_grad=differentiable and value.dtype.kind == "f")


def assert_same(ours, theirs, tolerance=1e-10):
    if theirs is None:
        assert ours is None
        return
    actual, expected = ours.detach().numpy(), theirs.detach().numpy()
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


def copy_state(source, target):
    """From a PyTorch module to its Wingrad twin."""
    state = source.state_dict()
    assert list(target.state_dict()) == list(state)
    target.load_state_dict({name: wg.tensor(value.numpy()) for name, value in state.items()})


def assert_same_state(ours, theirs, tolerance=1e-10):
    state = ours.state_dict()
    for name, value in theirs.state_dict().items():
        assert_same(state[name], value, tolerance)


def compare(call, *arguments, differentiable=(0,), tolerance=1e-10):
    """`call(library, *tensors)` has the same value and gradients in both libraries."""
    results = []
    for library in (wg, torch):
        tensors = [to_tensor(library, x, i in differentiable) for i, x in enumerate(arguments)]
        output = call(library, *tensors)
        seed = library.tensor(np.asarray(normal(*output.shape, seed=1))).to(output.dtype)
        output.backward(seed)
        results.append([output, *(tensors[i].grad for i in differentiable)])
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours, theirs, tolerance)
