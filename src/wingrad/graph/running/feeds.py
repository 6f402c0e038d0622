"""Checking what a run is fed against the tensors that it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from wingrad.core.dim import name_of, substitute
from wingrad.core.dtype import Kind
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.core.storage import private
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, GraphError, ShapeError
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


def named_sizes(fed: Sequence[Value], shapes: Sequence[Shape]) -> dict[str, int]:
    """The sizes that the feeds give to named dimensions. Raises where a feed does not fit."""
    sizes: dict[str, int] = {}
    given_by: dict[str, Value] = {}
    for value, shape in zip(fed, shapes, strict=True):
        if len(shape) != value.spec.ndim:
            raise _misfit(value, shape)
        for expected, size in zip(value.spec.shape, shape, strict=True):
            if (name := name_of(expected)) is None:
                continue
            first = given_by.setdefault(name, value)
            if sizes.setdefault(name, size) != size:
                raise _misfit(value, shape, f", and {first.name!r} has made {name} {sizes[name]}")
    for value, shape in zip(fed, shapes, strict=True):
        for expected, size in zip(value.spec.shape, shape, strict=True):
            with suppress(GraphError):  # it follows from a placeholder that this run does not need
                if substitute(expected, sizes) != size:
                    raise _misfit(value, shape)
    return sizes


def _misfit(value: Value, shape: Shape, reason: str = "") -> ShapeError:
    origin, spec = value.node.origin, value.spec
    return ShapeError(f"the feed for {origin} has the shape {shape}, but must be a {spec}{reason}")
