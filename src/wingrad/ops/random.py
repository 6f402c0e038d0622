"""Random tensors. Each op is a pure function of a key, which a `Generator` hands out."""

from __future__ import annotations

from math import isfinite, prod
from typing import Any, Unpack

import numpy as np

from wingrad.core.device import Device, as_device
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, Kind, as_dtype, bool_, float32, int64
from wingrad.core.formats import MemoryFormat
from wingrad.core.op import Array, Op
from wingrad.core.spec import Shape, Spec, broadcast_shapes, require_float
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.cast import moved
from wingrad.ops.creation import Hints, graph_of, laid_out_like, require_hints
from wingrad.ops.generator import Generator, default_generator, manual_seed
from wingrad.ops.sizes import Sizes, as_size, as_sizes, below, require_sizes

__all__ = [
    "Generator",
    "bernoulli",
    "manual_seed",
    "multinomial",
    "normal",
    "poisson",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
]


class Options(Hints, total=False):
    """The keyword arguments of the functions that make a random tensor."""

    generator: Generator | None
    dtype: DType | None
    device: Device | str | None
    requires_grad: bool


def _stream(key: Array) -> np.random.Generator:
    # NumPy imports its `random` package at this first use.
    return np.random.Generator(np.random.Philox(key=key.astype(np.uint64)))


def _working_type(dtype: DType) -> Any:
    return np.promote_types(dtype.numpy, np.float32)


def _infer_floats(key: Spec, *, shape: Shape, dtype: DType, device: Device, **_: float) -> Spec:
    require_sizes(shape)
    if not dtype.is_floating_point:
        raise DTypeError(f"the dtype must be floating-point, not {dtype.name}; or use randint")
    return Spec(shape, dtype, device)


def _uniform(
    key: Array, *, shape: Shape, dtype: DType, device: Device, low: float, high: float
) -> Array:
    values = _stream(key).random(shape, _working_type(dtype))
    values *= high - low
    values += low
    # Rounding may reach `high`, which the interval leaves out.
    bounds = np.array([high, low], dtype.numpy)
    result: Array = np.minimum(values.astype(dtype.numpy, copy=False), np.nextafter(*bounds))
    return result


def _normal(key: Array, *, shape: Shape, dtype: DType, device: Device) -> Array:
    return _stream(key).standard_normal(shape, _working_type(dtype)).astype(dtype.numpy, copy=False)


def _require_exact(low: int, high: int, dtype: DType) -> None:
    """`dtype` holds every integer from `low` up to, but without, `high`."""
    if dtype.kind is Kind.INTEGER:
        least, most = np.iinfo(dtype.numpy).min, min(np.iinfo(dtype.numpy).max, 2**63 - 1)
    elif dtype.kind is Kind.FLOAT:
        most = 2 ** (np.finfo(dtype.numpy).nmant + 1)
        least = -most
    else:
        least, most = 0, 1
    if below(low, least) or below(most, high - 1):
        raise DTypeError(f"{dtype.name} does not hold every integer in [{low}, {high})")


def _infer_integers(
    key: Spec, *, shape: Shape, dtype: DType, device: Device, low: int, high: int
) -> Spec:
    require_sizes(shape)
    if below(high - low, 1):
        raise ArgumentError(f"low must be less than high, but they are {low} and {high}")
    _require_exact(low, high, dtype)
    return Spec(shape, dtype, device)


def _integers(
    key: Array, *, shape: Shape, dtype: DType, device: Device, low: int, high: int
) -> Array:
    return _stream(key).integers(low, high, shape).astype(dtype.numpy, copy=False)


def _infer_permutation(key: Spec, *, shape: Shape, dtype: DType, device: Device) -> Spec:
    require_sizes(shape)
    _require_exact(0, shape[0], dtype)
    return Spec(shape, dtype, device)


def _permutation(key: Array, *, shape: Shape, dtype: DType, device: Device) -> Array:
    return _stream(key).permutation(shape[0]).astype(dtype.numpy, copy=False)


def _infer_mask(key: Spec, *, shape: Shape, device: Device, probability: float) -> Spec:
    if not 0 <= probability <= 1:
        raise ArgumentError(f"a probability must be from 0 to 1, not {probability}")
    return Spec(shape, bool_, device)


def _mask(key: Array, *, shape: Shape, device: Device, probability: float) -> Array:
    # Comparing raw bits, 32 to an entry, saves turning them into floats.
    count = prod(shape)
    bits = _stream(key).bit_generator.random_raw((count + 1) // 2).view(np.uint32)
    return (bits[:count] < round(probability * 2**32)).reshape(shape)


def _infer_each(key: Spec, parameters: Spec) -> Spec:
    require_float(parameters)
    return parameters


def _bernoulli(key: Array, probabilities: Array) -> Array:
    invalid = probabilities[~((probabilities >= 0) & (probabilities <= 1))]
    if invalid.size:
        raise ArgumentError(f"bernoulli: a probability must be from 0 to 1, not {invalid[0]}")
    return (_stream(key).random(probabilities.shape) < probabilities).astype(probabilities.dtype)


def _infer_multinomial(key: Spec, weights: Spec, *, count: int, replacement: bool) -> Spec:
    require_float(weights)
    if weights.ndim not in (1, 2):
        raise ShapeError("the weights must be a vector, or a matrix with one in each row")
    if below(count, 1) or (not replacement and below(weights.shape[-1], count)):
        raise ArgumentError(
            f"num_samples must be positive and, without replacement, at most the number of "
            f"categories, not {count}"
        )
    return Spec((*weights.shape[:-1], count), int64, weights.device)


def _multinomial(key: Array, weights: Array, *, count: int, replacement: bool) -> Array:
    rows, stream = np.atleast_2d(weights).astype(np.float64), _stream(key)
    positive = (rows > 0).sum(1)
    if not np.isfinite(rows).all() or (rows < 0).any() or not positive.all():
        raise ArgumentError("multinomial: weights must be finite, not negative, and not all zero")
    rows /= rows.max(1, keepdims=True, initial=0)
    if replacement:
        draws = np.array([stream.choice(row.size, count, p=row / row.sum()) for row in rows])
    else:
        # Each category waits an exponential time at its own rate; they are drawn as they arrive.
        draws = np.argsort(stream.standard_exponential(rows.shape) / rows)[:, :count]
    return draws.astype(np.int64).reshape(*weights.shape[:-1], count)


_LARGEST_RATE = 1e18  # NumPy draws counts as int64


def _poisson(key: Array, rates: Array) -> Array:
    invalid = rates[~((rates >= 0) & (rates.astype(np.float64) <= _LARGEST_RATE))]
    if invalid.size:
        raise ArgumentError(f"poisson: a rate must be from 0 to 1e18, not {invalid[0]}")
    return np.asarray(_stream(key).poisson(rates), rates.dtype)


UNIFORM = Op("random_uniform", _infer_floats, _uniform)
NORMAL = Op("random_normal", _infer_floats, _normal)
INTEGERS = Op("random_integers", _infer_integers, _integers)
PERMUTATION = Op("random_permutation", _infer_permutation, _permutation)
MASK = Op("random_mask", _infer_mask, _mask)
BERNOULLI = Op("bernoulli", _infer_each, _bernoulli)
POISSON = Op("poisson", _infer_each, _poisson)
MULTINOMIAL = Op("multinomial", _infer_multinomial, _multinomial)


def _key(generator: Generator | None, device: Device) -> Tensor:
    if not isinstance(generator, Generator | None):
        raise DTypeError(f"generator must be a wg.Generator, not {type(generator).__name__}")
    return moved((generator or default_generator)._next_key(), device)


def _draw(op: Op, shape: Shape, default: DType, options: Options, **attrs: Any) -> Tensor:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise ArgumentError(f"random tensors do not support the arguments {sorted(unknown)}")
    require_hints(options.get("layout"))
    dtype, device = as_dtype(options.get("dtype") or default), as_device(options.get("device"))
    key = _key(options.get("generator"), device)
    result = apply(op, key, shape=shape, dtype=dtype, device=device, **attrs)
    return result.requires_grad_() if options.get("requires_grad") else result


def _like(input: Tensor, options: Options) -> Options:
    dtype, device = options.get("dtype") or input.dtype, options.get("device") or input.device
    return {**options, "dtype": dtype, "device": device}


def rand(*sizes: Sizes, size: Sizes = (), **options: Unpack[Options]) -> Tensor:
    """Numbers drawn evenly from [0, 1)."""
    shape = as_sizes(*sizes) if sizes else as_sizes(size)
    return _draw(UNIFORM, shape, float32, options, low=0.0, high=1.0)


def randn(*sizes: Sizes, size: Sizes = (), **options: Unpack[Options]) -> Tensor:
    """Numbers drawn from the standard normal distribution."""
    return _draw(NORMAL, as_sizes(*sizes) if sizes else as_sizes(size), float32, options)


def _bounds(low: Any, high: Any) -> dict[str, int]:
    """`low` and `high`, where a single bound is the upper one."""
    if high is None:
        low, high = 0, low
    return {"low": as_size(0 if low is None else low), "high": as_size(high)}


def randint(
    low: int | None = None,
    high: Sizes | None = None,
    size: Sizes | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers drawn evenly from [low, high): `randint(high, size)`, `randint(low, high, size)`."""
    if size is None:
        high, size = None, high
    if not isinstance(size, tuple | list):
        raise ArgumentError("randint needs a size after its bounds, as in randint(0, 10, (3,))")
    return _draw(INTEGERS, as_sizes(size), int64, options, **_bounds(low, high))


def randperm(n: int, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    return _draw(PERMUTATION, (as_size(n),), int64, options)


def rand_like(
    input: Tensor, *, memory_format: MemoryFormat | None = None, **options: Unpack[Options]
) -> Tensor:
    """`rand` with the shape, dtype and device of `input`."""
    with graph_of(input):
        return laid_out_like(input, rand(input.shape, **_like(input, options)), memory_format)


def randn_like(
    input: Tensor, *, memory_format: MemoryFormat | None = None, **options: Unpack[Options]
) -> Tensor:
    """`randn` with the shape, dtype and device of `input`."""
    with graph_of(input):
        return laid_out_like(input, randn(input.shape, **_like(input, options)), memory_format)


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    memory_format: MemoryFormat | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint` with the shape, dtype and device of `input`."""
    with graph_of(input):
        return laid_out_like(
            input, randint(low, high, input.shape, **_like(input, options)), memory_format
        )


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sizes | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal numbers, in the shape `size` or, if `mean` or `std` is a tensor, in theirs."""
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    if bool(tensors) == (size is not None):
        raise ArgumentError("normal needs a size if mean and std are numbers, and only then")
    if not isinstance(std, Tensor) and not std >= 0:
        raise ArgumentError(f"normal: std cannot be negative, as {std} is")
    if size is None:
        size, options = broadcast_shapes(*(x.shape for x in tensors)), _like(tensors[0], options)
    requires_grad = options.pop("requires_grad", False)
    # As in PyTorch, no gradient flows through the draw.
    result = (randn(size, **options) * std + mean)._snapshot()
    return result.requires_grad_() if requires_grad else result


def keep_mask(
    shape: Shape, probability: float, device: Device, generator: Generator | None = None
) -> Tensor:
    """Booleans that are each true with `probability`. Dropout keeps those entries."""
    key = _key(generator, device)
    return apply(MASK, key, shape=shape, device=device, probability=float(probability))


@register_method("bernoulli")
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones with the probabilities in `input`, or all with the probability `p`; else zeros."""
    if p is None:
        return apply(BERNOULLI, _key(generator, input.device), input)
    return keep_mask(input.shape, p, input.device, generator).to(input.dtype)


@register_method("multinomial")
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Categories drawn in proportion to the weights in each row of `input`."""
    count, key = as_size(num_samples), _key(generator, input.device)
    return apply(MULTINOMIAL, key, input, count=count, replacement=bool(replacement))


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts drawn from Poisson distributions with the rates in `input`, in its dtype."""
    return apply(POISSON, _key(generator, input.device), input)


@register_method("uniform_")
def uniform_(
    self: Tensor, a: float = 0.0, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn evenly from [a, to)."""
    if not (a <= to and isfinite(to - a)):
        raise ArgumentError(f"uniform_ needs finite bounds in rising order, not {a} and {to}")
    options = _like(self, {"generator": generator})
    return self._assign(_draw(UNIFORM, self.shape, float32, options, low=float(a), high=float(to)))


@register_method("normal_")
def normal_(
    self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normal numbers."""
    options = _like(self, {"generator": generator})
    return self._assign(normal(float(mean), float(std), self.shape, **options))


@register_method("bernoulli_")
def bernoulli_(
    self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with ones, each with the probability `p`, and zeros."""
    if isinstance(p, Tensor):
        return self._assign(bernoulli(p.expand_as(self), generator=generator).to(self.dtype))
    return self._assign(bernoulli(self, p, generator=generator))
