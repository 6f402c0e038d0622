"""Comparing layers that have several inputs and outputs with PyTorch's."""

import torch
from nn.twins import assert_same, copy_state, normal, to_tensor

import wingrad as wg


def twins(build):
    """`build(nn)` in both libraries, in float64 and with the same weights, none of them zero."""
    ours, theirs = build(wg.nn).double(), build(torch.nn).double()
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = torch.tensor(normal(*parameter.shape, seed=seed) / 2)
    copy_state(theirs, ours)
    return ours, theirs


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    return [] if result is None else [result]


def compare_layers(pair, call, *arrays):
    """`call(library, layer, *tensors)` has the same results and the same gradients."""
    results = []
    for library, layer in zip((wg, torch), pair, strict=True):
        tensors = [to_tensor(library, array, differentiable=True) for array in arrays]
        outputs = leaves(call(library, layer, *tensors))
        sum(
            (output * library.tensor(normal(*output.shape, seed=seed))).sum()
            for seed, output in enumerate(outputs)
        ).backward()
        results.append([*outputs, *(x.grad for x in (*leaves(tensors), *layer.parameters()))])
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours, theirs, 1e-9)


def assert_starts_alike(build):
    """Each parameter has PyTorch's name, shape, mean and spread."""
    torch.manual_seed(0)
    ours, theirs = build(wg.nn).state_dict(), build(torch.nn).state_dict()
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        actual, expected = ours[name].numpy(), expected.numpy()
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert abs(actual.std() - expected.std()) <= 0.2 * expected.std(), name
        assert abs(actual.mean() - expected.mean()) <= 0.3 * expected.std(), name
