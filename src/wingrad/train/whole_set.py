"""Calling a user's function on the outputs and targets of many batches at once.

Nothing says that it has a meaning there, so that is tried first on batches whose values are known.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import isclose, isfinite, isnan, prod
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.checking import checking_results
from wingrad.core.dtype import Kind
from wingrad.core.mode import no_grad
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.data.columns import has_rows, joined, leaves, mapped
from wingrad.data.randomness import keyed_streams
from wingrad.nn import Module
from wingrad.ops.joining import cat
from wingrad.train.metrics import Function

_MOST_BYTES = 512 << 20  # of one result of an op


class Rows(NamedTuple):
    pair: Any  # (outputs, targets)
    samples: int


class OnlyForBatchesError(Exception):
    """Its text says why, after "it"."""


def value_on(
    function: Function,
    parts: Sequence[Rows],
    witness: tuple[Rows, float] | None,
    fills: Sequence[int],
) -> float:
    """That of all the parts together.

    parts: they differ in shape, as sequences do that were padded batch by batch.
    witness: one batch, and the value that it had.
    fills: the targets that may stand for padding.
    """
    with _harmlessly(function):
        if witness and not _agree(_call(function, _shuffled(witness[0])), witness[1], witness[0]):
            raise OnlyForBatchesError("depends on the rows' order, or on more than its arguments")
        if len(parts) > 1:
            parts = _padded_alike(function, parts, fills)
        pairs, samples = zip(*parts, strict=True)
        value = _call(function, Rows(joined(pairs, samples), sum(samples)))
    if not isfinite(value):
        raise OnlyForBatchesError(f"is {value} on the whole set")
    return value


@contextmanager
def _harmlessly(function: Function) -> Iterator[None]:
    """A report must neither change the training nor end it."""
    state = function.state_dict() if isinstance(function, Module) else None
    try:
        with no_grad(), keyed_streams():
            yield
    except OnlyForBatchesError:
        raise
    except Exception as error:
        raise OnlyForBatchesError(f"raises {error!r} on the whole set") from error
    finally:
        if isinstance(function, Module) and state:
            function.load_state_dict(state)


def _call(function: Function, rows: Rows) -> float:
    given = {size for x in leaves(rows.pair) if isinstance(x, Tensor) for size in x.shape[1:]}
    # Below a few samples, any other axis may have their number by chance.
    samples = {rows.samples, 2 * rows.samples} - given if rows.samples > 8 else set()

    def check(result: Spec) -> None:
        is_square = sum(size in samples for size in result.shape) > 1
        if is_square or prod(result.shape) * result.dtype.itemsize > _MOST_BYTES:
            raise OnlyForBatchesError("compares all samples with each other, or needs as much room")

    with checking_results(check):
        return float(function(*rows.pair))


def _agree(first: float, second: float, rows: Rows) -> bool:
    is_half = any(isinstance(x, Tensor) and x.dtype.name == "float16" for x in leaves(rows.pair))
    are_close = isclose(first, second, rel_tol=1e-2 if is_half else 1e-4, abs_tol=1e-6)
    return are_close or (isnan(first) and isnan(second))


def _shuffled(rows: Rows) -> Rows:
    order = np.random.default_rng(0).permutation(rows.samples)

    def of(leaf: Any) -> Any:
        if not has_rows(leaf, rows.samples):
            return leaf
        places = np.arange(len(leaf)).reshape(rows.samples, -1)[order].ravel().tolist()
        return leaf[places] if isinstance(leaf, Tensor) else [leaf[place] for place in places]

    return Rows(mapped(of, rows.pair), rows.samples)


def _padded_alike(function: Function, parts: Sequence[Rows], fills: Sequence[int]) -> list[Rows]:
    """With the first fill under which each part keeps its value."""
    values = [_call(function, part) for part in parts]
    pairs = [part.pair for part in parts]
    if max(bytes_of(x) // n for x, n in parts) * sum(n for _, n in parts) > _MOST_BYTES:
        raise OnlyForBatchesError("would need too much room with all batches padded alike")
    for fill in fills:
        with suppress(Exception):  # the function may refuse that target
            padded = [Rows(mapped(partial(_padded, fill), x, *pairs), n) for x, n in parts]
            if all(_agree(_call(function, x), v, x) for x, v in zip(padded, values, strict=True)):
                return padded
    raise OnlyForBatchesError("counts the padding, which differs from batch to batch")


def bytes_of(pair: Any) -> int:
    return sum(x.numel() * x.element_size() for x in leaves(pair) if isinstance(x, Tensor))


def _padded(fill: int, leaf: Any, *likes: Any) -> Any:
    for axis in range(1, leaf.ndim) if isinstance(leaf, Tensor) else ():
        if missing := max(like.shape[axis] for like in likes) - leaf.shape[axis]:
            shape = (*leaf.shape[:axis], missing, *leaf.shape[axis + 1 :])
            value = fill if leaf.dtype.kind is Kind.INTEGER else 0
            leaf = cat([leaf, leaf.new_full((), value).expand(shape)], axis)
    return leaf
