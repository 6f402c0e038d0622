"""A model to try, and making one that eager PyTorch can run."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves, tree_map_only

MOST_PARAMETERS = 150e6


def live_batch_norms(model):
    """As in training, but with no dropout of any kind."""
    model.eval()
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            module.train()


class Subject(NamedTuple):
    member: str  # of its family
    model: nn.Module
    draw: Callable[[], tuple[tuple, dict]]  # random arguments for the model
    train: Callable[[nn.Module], Any] = live_batch_norms
    generates: bool = False


class UnbuildableError(Exception):
    """Eager PyTorch runs none of our attempts at a small member of the family."""


def parameter_count(build):
    with torch.device("meta"):
        return sum(weight.numel() for weight in build().parameters())


def floats_of(result):
    """The floating-point tensors of a result, but for those of a cache."""
    leaves = tree_leaves(result)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()]


def in_float64(value):
    if not isinstance(value, nn.Module):
        return tree_map_only(torch.Tensor, _widened, value)
    model = copy.deepcopy(value).double()
    if hasattr(model, "set_experts_implementation"):  # the others take no float64
        model.set_experts_implementation("eager")
    return model


def _widened(x):
    return x.double() if x.is_floating_point() else x


class Generation(nn.Module):
    """The logits of three greedy steps, with a cache."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **inputs):
        inputs.pop("decoder_input_ids", None)
        length = {"min_new_tokens": 3, "max_new_tokens": 3}
        results = {"output_logits": True, "return_dict_in_generate": True}
        return self.model.generate(**inputs, **length, **results, do_sample=False).logits


def first_runnable(attempts):
    """`attempts` are functions that give a Subject."""
    errors = []
    for attempt in attempts:
        try:
            subject = attempt()
            _liven(subject)
            _try(subject.model, subject, subject.draw())
            _try(in_float64(subject.model), subject, in_float64(subject.draw()))
            return subject
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error}".partition("\n")[0])
    raise UnbuildableError(errors[0])


@torch.no_grad()
def _liven(subject):
    """A weight of zeros would hide the layers before it, and so would unfit running averages."""
    for weight in subject.model.parameters():
        if weight.is_floating_point() and weight.numel() and weight.min() == weight.max():
            weight += torch.randn_like(weight) * (0.1 if weight.ndim < 2 else 0.02)
    if norms := [each for each in subject.model.modules() if isinstance(each, _BatchNorm)]:
        subject.train(subject.model)
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.momentum = 1.0
        args, kwargs = subject.draw()
        subject.model(*args, **kwargs)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum


def _try(model, subject, inputs):
    args, kwargs = inputs
    subject.train(model)
    outputs = floats_of(model(*args, **kwargs))
    if not all(y.isfinite().all() for y in outputs):
        raise ValueError("its outputs are not finite")
    sum(y.sum() for y in outputs).backward()
    model.zero_grad()
    if subject.generates:
        Generation(model.eval())(**kwargs)
