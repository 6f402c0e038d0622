"""Where an entry's results need not equal PyTorch's, and why. Keys are names in `op_db`."""

from collections.abc import Callable
from typing import NamedTuple


class Difference(NamedTuple):
    reason: str
    applies: Callable  # to a sample's input, arguments and keywords, which is then refused


# Each of these is a row in docs/pytorch.md.
DIFFERENCES = {
    "as_strided": Difference(
        "a view reaches only the elements of its input",
        lambda input, size, stride, storage_offset=None: (storage_offset or 0) >= input.numel(),
    ),
}


def _picked(indices, input, dim):
    """What the indices point at, which is the same whichever of equal elements they chose."""
    if input.ndim == 0:
        return indices
    return input.gather(dim, indices if indices.ndim == input.ndim else indices.unsqueeze(dim))


def _sort(result, input, dim=-1, descending=False, stable=False):
    return result if stable else (result.values, _picked(result.indices, input, dim))


def _argsort(result, input, dim=-1, descending=False, stable=False):
    return result if stable else _picked(result, input.detach(), dim)


def _rank(result, input, k, dim=-1, *_, **__):
    return result.values, _picked(result.indices, input, dim)


def _mode(result, input, dim=-1, keepdim=False):
    return _rank(result, input, 1, dim)


# Results that are defined only up to a choice. Each function takes a result of either framework,
# and the sample's input, arguments and keywords, and gives what does not depend on the choice.
INVARIANTS = {
    # Equal elements may come in any order.
    "argsort": _argsort,
    "kthvalue": _rank,
    "mode": _mode,
    "sort": _sort,
    "topk": _rank,
}


def _triangle(factor, upper=False):
    return factor.triu() if upper else factor.tril()


# These read one triangle of a matrix, but PyTorch's gradient formula reads all of it. Each function
# gives the arguments, of either framework, with the structure that the formula takes for granted.
PREPARATIONS = {
    "cholesky_inverse": lambda factor, *rest, **how: (_triangle(factor, *rest, **how), *rest),
    "cholesky_solve": lambda b, factor, *rest, **how: (b, _triangle(factor, *rest, **how), *rest),
    "linalg.pinv.hermitian": lambda a, **_: (a + a.mT,),
}

# Their values are whatever the memory held.
UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}


def _between_bounds(x, *bounds):
    low, high = [0, *(bound for bound in bounds if isinstance(bound, int))][-2:]
    return (low <= x) & (x < high)


# What holds for each random value `x`, given the sample's input and arguments. All must be finite.
RANGES = {
    "bernoulli": lambda x, *_: (x == 0) | (x == 1),
    "exponential": lambda x, *_: x >= 0,
    "geometric": lambda x, *_: (x >= 1) & (x % 1 == 0),
    "log_normal": lambda x, *_: x >= 0,
    "multinomial": lambda x, weights, *_: (x >= 0) & (x < weights.shape[-1]),
    "randint": _between_bounds,
    "randint_like": _between_bounds,
    "uniform": lambda x, _, low, high: (low <= x) & (x <= high),
}
