"""Whether a model's file gives the same numbers on Wingrad as on PyTorch."""

import numpy as np
import torch
from rebinding import rebound

import wingrad as wg

# Relative, in the 2-norm. Rounding flips a few ReLUs, which moves a deep network's gradients by up
# to a percent. A model between the two limits must therefore agree in float64.
OUTPUT_LIMIT, GRADIENT_LIMIT, FLIPPED_LIMIT, FLOAT64_LIMIT = 1e-4, 1e-3, 5e-2, 1e-6


def tensors_in(output):
    if isinstance(output, dict | tuple | list):
        parts = output.values() if isinstance(output, dict) else output
        return [tensor for part in parts if part is not None for tensor in tensors_in(part)]
    return [output]


def stir(model, x):
    """New weights hide faults: a branch that is scaled by zero, or statistics that fit no input."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.numel() == 1 or weight.std() == 0:
                weight += 0.2 * torch.rand_like(weight) / weight[:1].numel() ** 0.5
        model.eval()
        for layer in model.modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.train().momentum = 0.9
        model(torch.cat([x, x.flip(-1) * 2]))


def passes(library, model, x):
    """The outputs, the input's gradient and the weights', as three flat arrays."""
    model.eval().zero_grad()
    x = library.tensor(x, requires_grad=True)
    outputs, numbers = tensors_in(model(x)), np.random.default_rng(0)
    seeds = [library.tensor(numbers.normal(size=y.shape), dtype=y.dtype) for y in outputs]
    library.autograd.backward(outputs, seeds)
    weights = [library.zeros_like(w) if w.grad is None else w.grad for w in model.parameters()]
    return [
        np.concatenate([each.detach().numpy().ravel() for each in tensors])
        for tensors in (outputs, [x.grad], weights)
    ]


def errors(found, expected):
    pairs = zip(found, expected, strict=True)
    return [float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs]


def check_numbers(ours, theirs, x):
    found, expected = passes(wg, ours, x), passes(torch, theirs, x)
    output, *gradients = errors(found, expected)
    report = f"output {output:.0e}, gradients {max(gradients):.0e}"
    assert all(each < FLIPPED_LIMIT for each in (output, *gradients)), report
    if output >= OUTPUT_LIMIT or max(gradients) >= GRADIENT_LIMIT:
        exact = passes(torch, theirs.double(), x := x.astype(np.float64))
        if (own := errors(expected, exact)[0]) >= OUTPUT_LIMIT > output / 2:
            raise ArithmeticError(f"{report}; undecided, as PyTorch's own error is {own:.0e}")
        wide = errors(passes(wg, ours.double(), x), exact)
        report += f", in float64 {max(wide):.0e}"
        assert output < OUTPUT_LIMIT and all(each < FLOAT64_LIMIT for each in wide), report
    return report


def compare(model):
    """Raises unless the model builds, loads, agrees and trains. Returns its errors, as text."""
    torch.manual_seed(0), wg.manual_seed(0)
    ours, theirs, x = model.build(rebound), model.build(), torch.randn(model.shape)
    assert isinstance(ours, wg.nn.Module)
    stir(theirs, x)
    state = theirs.state_dict()  # it carries the layers' versions too
    state.update({key: wg.tensor(entry.numpy()) for key, entry in state.items()})
    ours.load_state_dict(state)
    report = check_numbers(ours, theirs, x.numpy())
    # Dropout draws other numbers here, so training is only run.
    ours.float().train().zero_grad()
    sum(y.square().mean() for y in tensors_in(ours(wg.tensor(x.numpy())))).backward()
    assert all(w.grad is None or w.grad.isfinite().all() for w in ours.parameters()), "not finite"
    return report
