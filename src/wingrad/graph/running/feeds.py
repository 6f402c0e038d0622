"""Checking what a run is fed against the tensors that it stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wingrad.core.dim import Sizes, name_of, named_dim, names_in
from wingrad.core.dtype import Kind
from wingrad.core.op import Array
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import private
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, ShapeError
from wingrad.graph.ir import Value
from wingrad.ops.cast import TRANSFER


def as_feed(given: Any, value: Value) -> Array:
    """`given` as an array of the value's dtype that the caller cannot change."""
    dtype, origin = value.spec.dtype, value.node.origin
    if isinstance(given, Tensor) and (given.dtype, given.device) == (dtype, value.spec.device):
        return private(given._array())
    try:
        array = np.asarray(given._host_array() if isinstance(given, Tensor) else given)
    except ValueError as error:
        raise ShapeError(f"the feed for {origin} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"the feed for {origin} must hold numbers, not {given!r:.60}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    if dtype.kind is not Kind.FLOAT and not np.array_equal(converted, array):
        raise DTypeError(f"the feed for {origin} has values that {dtype.name} cannot hold")
    return TRANSFER.reference(converted, device=value.spec.device)  # type: ignore[no-any-return]


def fed_specs(fed: Sequence[Value]) -> list[Spec]:
    """A size that follows from a placeholder which is not fed gets a name of its own."""
    names = {name_of(size) for value in fed for size in value.spec.shape}
    return [
        value.spec.with_shape(
            tuple(
                size if names.issuperset(names_in(size)) else named_dim(_own_name(value, axis))
                for axis, size in enumerate(value.spec.shape)
            )
        )
        for value in fed
    ]


def _own_name(value: Value, axis: int) -> str:
    return f"{value.name}.shape[{axis}]"


def named_sizes(feeds: Mapping[Value, Array]) -> Sizes:
    """The sizes that the feeds give to named dimensions. Raises where a feed does not fit."""
    sizes, given_by = Sizes(), dict[str, Value]()
    for value, array in feeds.items():
        if array.ndim != value.spec.ndim:
            raise _misfit(value, array.shape)
        for expected, size in zip(value.spec.shape, array.shape, strict=True):
            if (name := name_of(expected)) is None:
                continue
            first = given_by.setdefault(name, value)
            if sizes.setdefault(name, size) != size:
                reason = f", and {first.name!r} has made {name} {sizes[name]}"
                raise _misfit(value, array.shape, reason)
    for value, array in feeds.items():
        for axis, (expected, size) in enumerate(zip(value.spec.shape, array.shape, strict=True)):
            if not all(name in given_by for name in names_in(expected)):
                sizes[_own_name(value, axis)] = size
            elif sizes.of(expected) != size:
                raise _misfit(value, array.shape)
    return sizes


def _misfit(value: Value, shape: Shape, reason: str = "") -> ShapeError:
    origin, spec = value.node.origin, value.spec
    return ShapeError(f"the feed for {origin} has the shape {shape}, but must be a {spec}{reason}")
