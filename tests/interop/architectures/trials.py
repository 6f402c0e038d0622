"""Compiling one model, and comparing it and eager PyTorch with float64."""

import copy
import warnings
from collections import defaultdict
from math import inf
from statistics import median

import torch
from subjects import Generation, floats_of, in_float64

import wingrad as wg

MOST_RATIO = 10
# A ReLU whose input rounds to the other side of 0 spoils all the gradients before it, in eager
# PyTorch too. So a tensor's ratio is the median over some inputs, and over more if it is too large.
_INPUTS = 5, 20
_MOST_ENTRIES = 100_000  # of a larger tensor, about so many are compared
_OUTSIDE = "outside the captured graphs"


def _training_step(model, args, kwargs):
    """The outputs, and the gradients of a weighted sum of them, by name."""
    outputs = floats_of(model(*args, **kwargs))
    ramps = [torch.arange(y.numel()).reshape(y.shape).cos() for y in outputs]
    loss = sum((y * ramp).sum() for y, ramp in zip(outputs, ramps, strict=True))
    weights = {name: each for name, each in model.named_parameters() if each.requires_grad}
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    return _named(outputs) | {f"gradient of {name}": each for name, each in gradients.items()}


@torch.no_grad()
def _inference(model, args, kwargs):
    return _named(floats_of(model(*args, **kwargs)))


def _named(outputs):
    return {f"output {number}": y.detach() for number, y in enumerate(outputs)}


def _distance(x, exact):
    if x.shape != exact.shape:
        return inf
    step = x.numel() // _MOST_ENTRIES | 1
    x, exact = x.flatten()[::step], exact.flatten()[::step]
    return (x.double() - exact).where(x != exact, 0).norm().nan_to_num(inf).item()


def _worst_ratio(step, models, draw):
    """The tensor in which Wingrad's error is the largest multiple of eager PyTorch's."""
    ratios = defaultdict(list)
    for count in _INPUTS:
        for _ in range(count):
            inputs = draw()
            own, eager = (step(model, *copy.deepcopy(inputs)) for model in models[:2])
            for name, exact in step(models[2], *in_float64(inputs)).items():
                rounding = _distance(exact.double() * (1 + 2**-24), exact)  # that of float32
                usual = max(_distance(eager[name], exact), rounding, 1e-30)
                ratios[name].append(_distance(own[name], exact) / usual if usual < inf else 0)
        worst = max((median(each), name) for name, each in ratios.items())
        if worst[0] <= MOST_RATIO:
            break
    return worst


def _compile(model):
    model.compile(backend="wingrad")
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        model.get_encoder().compile(backend="wingrad")  # `generate` calls it directly


def trial(subject):
    """For training and inference: the worst ratio of errors, and what PyTorch computes."""
    torch.compiler.reset()
    warnings.filterwarnings("error", "Wingrad leaves")
    models = [subject.model, copy.deepcopy(subject.model), in_float64(subject.model)]
    _compile(subject.model)
    ratios, left, outside = {}, {}, set()

    def explain(model):
        args, kwargs = subject.draw()
        explanation = wg.interop.explain(model, *args, **kwargs)
        assert explanation.share("Wingrad") > 0, "nothing was compiled"
        parts = [part for part in explanation.parts if part.runner != "Wingrad"]
        left.update({part.name: part.reason for part in parts if part.reason != _OUTSIDE})
        return {part.name for part in parts if part.reason == _OUTSIDE}

    for model in models:
        subject.train(model)
    ratios["training"] = _worst_ratio(_training_step, models, subject.draw)
    outside |= explain(models[0])
    for model in models:
        model.eval().load_state_dict(models[1].state_dict())  # the same running averages
    if subject.generates:
        models = [*map(Generation, models)]
    ratios["generate" if subject.generates else "inference"] = _worst_ratio(
        _inference, models, subject.draw
    )
    with torch.no_grad():
        found = explain(models[0])
    outside |= set() if subject.generates else found  # the loop of `generate` is not compiled
    return {"ratios": ratios, "left": left, "outside": sorted(outside)}
