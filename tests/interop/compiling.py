"""What the tests of the backend for torch.compile share."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from wingrad.interop.labels import PYTORCH, WINGRAD, Label


def compiled(function, **options):
    return torch.compile(function, backend="wingrad", **options)


def tensors_of(result):
    return [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]


def step(run, model, *inputs):
    """The outputs, the gradients of a weighted sum of them, and the model's buffers."""
    outputs = tensors_of(run(*inputs))
    leaves = [x for x in (*inputs, *model.parameters()) if getattr(x, "requires_grad", False)]
    ramps = [torch.arange(y.numel()).reshape(y.shape).cos().to(y.dtype) for y in outputs]
    loss = sum((y * ramp).sum() for y, ramp in zip(outputs, ramps, strict=True) if y.requires_grad)
    gradients = torch.autograd.grad(loss, leaves) if torch.is_tensor(loss) else ()
    return [*outputs, *gradients, *model.buffers()]


def in_float64(value):
    def widened(x):
        return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x

    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).double()
    return tree_map_only(torch.Tensor, widened, value)


def labels_of(work):
    """The result of `work()`, and the labels of Wingrad's segments and PyTorch's operators."""
    with torch.autograd.profiler.profile() as profile:
        result = work()
    labels = [Label.parsed(event.name) for event in profile.function_events]
    return result, [label for label in labels if label and label.detail]


def check(model, *inputs, run=None, left=()):
    """A step is as exact as eager PyTorch's, and leaves just the operators `left` to it."""
    twin, exact = copy.deepcopy(model), in_float64(model)
    run = compiled(model) if run is None else run
    ours, labels = labels_of(lambda: step(run, model, *inputs))
    theirs, expected = step(twin, twin, *inputs), step(exact, exact, *in_float64(inputs))
    assert {label.name for label in labels if label.runner == PYTORCH} == {*left}, labels
    assert any(label.runner == WINGRAD for label in labels)
    for own, eager, wanted in zip(ours, theirs, expected, strict=True):
        assert (own.dtype, own.shape) == (eager.dtype, eager.shape)
        error, usual = ((x.double() - wanted.double()).norm() for x in (own, eager))
        assert error <= 10 * usual + 1e-6 * wanted.double().norm()
    return labels


class Function(torch.nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)
