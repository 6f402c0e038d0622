"""Whether Wingrad's result is PyTorch's, and the gradients that go with a result."""

import numpy as np
import torch
from conformance.conversion import OURS, mapped, tensors_in, to_wingrad

import wingrad as wg

# By the result's dtype. Each is relative to an element, and to the largest one or a floor.
TOLERANCES = {
    "float16": (2e-3, 1e-3),
    "float32": (1e-4, 1e-5),
    "complex64": (1e-4, 1e-5),
    "float64": (1e-7, 1e-9),
    "complex128": (1e-7, 1e-9),
}


class DisagreementError(AssertionError):
    """Wingrad's answer is not PyTorch's."""


def require(condition, message):
    if not condition:
        raise DisagreementError(message)


def compare_forms(ours, theirs, what="result"):
    """The nesting, the fields of named tuples, the shapes and the dtypes."""
    if isinstance(theirs, torch.Tensor):
        require(isinstance(ours, OURS), f"{what} is a {type(ours).__name__}, not a tensor")
        got = ours.dtype.name, tuple(ours.shape)
        wanted = str(theirs.dtype).removeprefix("torch."), tuple(theirs.shape)
        require(got == wanted, f"{what} is {got}, not {wanted}")
    elif isinstance(theirs, list | tuple):
        require(isinstance(ours, list | tuple), f"{what} is not a sequence")
        require(len(ours) == len(theirs), f"{what} has {len(ours)} parts, not {len(theirs)}")
        for index, field in enumerate(getattr(theirs, "__match_args__", ())):
            require(getattr(ours, field, None) is ours[index], f"{what} lacks the field {field}")
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            compare_forms(*pair, f"{what}[{index}]")
    else:
        require(type(ours) is type(theirs), f"{what} is {ours!r}, not {theirs!r}")


def compare_values(ours, theirs, what="result", floor=1):
    """The values of results that have the same nesting. PyTorch's may be in a wider dtype."""
    if isinstance(theirs, list | tuple):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            compare_values(*pair, f"{what}[{index}]", floor)
    elif isinstance(theirs, torch.Tensor):
        _compare_arrays(ours.detach().numpy(), theirs.numpy(force=True), what, floor)
    else:
        require(ours == theirs, f"{what} is {ours!r}, not {theirs!r}")


def compare_gradients(ours, theirs):
    """A small gradient is often a difference of terms as large as the samples, which reach 10."""
    compare_values(ours, theirs, "gradient", floor=10)


def _compare_arrays(got, wanted, what, floor):
    require(got.shape == wanted.shape, f"{what} has the shape {got.shape}, not {wanted.shape}")
    with np.errstate(all="ignore"):
        if got.dtype.name in TOLERANCES:
            relative, absolute = TOLERANCES[got.dtype.name]
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=floor)
            same = np.isclose(got, wanted, relative, absolute * scale, equal_nan=True)
        else:
            same = np.asarray(got == wanted)
    if not same.all():
        raise DisagreementError(
            f"{what} differs in {(~same).sum()} of {same.size} places: "
            f"{got[~same][:4]}, not {wanted[~same][:4]}"
        )


def cotangents_for(result):
    """A random one for each of PyTorch's tensors that has a gradient, and None for the others."""
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(part.shape, dtype=part.dtype, generator=generator)
        if part.requires_grad
        else None
        for part in tensors_in(result)
    ]


def _real(tensor):
    return tensor.pairs if isinstance(tensor, wg.ComplexTensor) else tensor


def _like(leaf, gradient):
    return wg.view_as_complex(gradient) if isinstance(leaf, wg.ComplexTensor) else gradient


def gradients(result, inputs, cotangents):
    """In either framework, the gradient for each input that requires one. An unused one has 0."""
    leaves = [leaf for leaf in tensors_in(inputs) if leaf.requires_grad]
    parts = zip(tensors_in(result), cotangents, strict=True)
    pairs = [(part, seed) for part, seed in parts if seed is not None and part.requires_grad]
    if not leaves:
        return []
    framework = wg if isinstance(leaves[0], OURS) else torch
    found = [None] * len(leaves)
    if pairs:
        seeds = [to_wingrad(s) if framework is wg else s.to(part.dtype) for part, s in pairs]
        outputs, inputs, seeds = mapped(_real, ([p for p, _ in pairs], leaves, seeds))
        found = framework.autograd.grad(outputs, inputs, seeds, allow_unused=True)
    return [
        framework.zeros_like(leaf) if gradient is None else _like(leaf, gradient)
        for leaf, gradient in zip(leaves, found, strict=True)
    ]
