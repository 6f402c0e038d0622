"""What a `Metric` takes from each batch, and how that adds up over batches and ranks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.creation import tensor

# An array is a sum. A list holds arrays whose rows are kept, to be joined in the end.
Statistics = tuple[Array | list[Array], ...]


def statistics_from(given: Any) -> Statistics:
    """Copies on the CPU. Sums have 64 bits, so that counts stay exact."""
    parts = given if isinstance(given, tuple) else (given,)
    return tuple(
        [np.atleast_1d(array_from(each)) for each in part]
        if isinstance(part, list)
        else _wide(part)
        for part in parts
    )


def array_from(value: Any) -> Array:
    if isinstance(value, Tensor):
        is_narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if is_narrow else value).detach().cpu().numpy()
    if (array := np.array(value)).dtype.kind not in "biuf":
        raise ArgumentError(
            "the statistics of a Metric are numbers, tensors or arrays, each alone or in a list, "
            f"and several come as a tuple; not a {type(value).__name__}"
        )
    return array


def _wide(value: Any) -> Array:
    array = array_from(value)
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)


def only_sums(totals: Mapping[str, Statistics]) -> dict[str, Statistics]:
    """Of the metrics that keep no rows, whose values are cheap enough to compute at every step."""
    return {n: x for n, x in totals.items() if not any(isinstance(part, list) for part in x)}


def add(totals: dict[str, Statistics], more: Mapping[str, Statistics]) -> None:
    """Add `more` to `totals`, each metric's under its name."""
    for name, statistics in more.items():
        if (total := totals.get(name)) is None:
            totals[name] = tuple([*x] if isinstance(x, list) else x for x in statistics)
            continue
        if _shapes(total) != _shapes(statistics):
            raise ShapeError(
                f"the statistics of {name} do not add up, as their shapes were {_shapes(total)} "
                f"and are now {_shapes(statistics)}; they must be alike for every batch, and a "
                "named metric needs the classes along axis 1 of the outputs"
            )
        totals[name] = tuple(map(_added, total, statistics))


def _shapes(statistics: Statistics) -> list[object]:
    return ["rows" if isinstance(part, list) else part.shape for part in statistics]


def _added(total: Any, part: Any) -> Any:
    if not isinstance(total, list):
        return total + part
    total.extend(part)  # in place, as a copy for each batch would take quadratic time
    return total


def whole(statistics: Statistics) -> list[Array]:
    """With the kept rows joined."""
    return [(_joined(x) or [np.empty(0)])[0] if isinstance(x, list) else x for x in statistics]


def savable(statistics: Statistics) -> tuple[Tensor | list[Tensor], ...]:
    """What `statistics_from` turns into the same again."""
    return tuple(
        [*map(tensor, _joined(part))] if isinstance(part, list) else tensor(np.asarray(part))
        for part in statistics
    )


def _joined(pieces: list[Array]) -> list[Array]:
    """In place, which frees the pieces."""
    if len(pieces) > 1:
        pieces[:] = [np.concatenate(pieces)]
    return pieces
