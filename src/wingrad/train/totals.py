"""The loss and the metrics of a whole set, from those of its batches.

A built-in loss and accuracy are means whose divisors are known, so sums suffice. Of a user's
function nothing is known: F1 or Dice of a set is no mean of its batches'. Its outputs and targets
are kept, and it is called on them all at once.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import accumulate, pairwise
from math import isclose, isfinite, nan, prod
from typing import Any, NamedTuple, Self

import numpy as np

from wingrad.core.checking import checking_results
from wingrad.core.mode import no_grad
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.data.columns import is_column, joined, leaves, lengths, mapped, outline, rows
from wingrad.data.randomness import keyed_streams
from wingrad.errors import ArgumentError
from wingrad.nn import Module
from wingrad.train.metrics import Logs, Metric

MOST_BYTES = 256 << 20  # of outputs and targets that are kept. A larger set goes in parts.


class Measured(NamedTuple):
    """What one batch adds. It is the global batch, and the same on all ranks."""

    logs: Logs
    weights: Logs  # what each of the logs is a mean over; the samples where that is unknown
    samples: int
    functions: Mapping[str, Metric]  # those for which it is unknown
    pair: Any  # their arguments: (outputs, targets)


@dataclass
class Means:
    sums: Logs = field(default_factory=dict)
    weights: Logs = field(default_factory=dict)

    def add(self, name: str, value: float, weight: float) -> None:
        self.sums[name] = self.sums.get(name, 0.0) + (value * weight if weight else 0.0)
        self.weights[name] = self.weights.get(name, 0.0) + weight

    def result(self) -> Logs:
        return {n: x / self.weights[n] if self.weights[n] else nan for n, x in self.sums.items()}


@dataclass
class _Part:
    """Batches whose shapes let them be joined."""

    pairs: list[Any] = field(default_factory=list)
    samples: list[int] = field(default_factory=list)
    means: Means = field(default_factory=Means)  # of the values that they had one by one
    # For each function, one batch: its first row, the row after its last, and its value.
    witnesses: dict[str, tuple[int, int, float]] = field(default_factory=dict)

    def add(self, batch: Measured) -> None:
        for name in batch.functions:
            self.means.add(name, value := batch.logs[name], batch.weights[name])
            if name not in self.witnesses and isfinite(value):
                self.witnesses[name] = (start := sum(self.samples)), start + batch.samples, value
        self.pairs.append(batch.pair)
        self.samples.append(batch.samples)

    def result(self, functions: Mapping[str, Metric]) -> Logs:
        logs = self.means.result()
        if len(self.pairs) == 1:
            return logs
        pair = joined(self.pairs, self.samples)
        for name in logs:
            if name in functions and self.means.weights[name]:
                whole = _on_all(functions[name], pair, self.witnesses.get(name))
                logs[name] = whole if isfinite(whole) else logs[name]
        return logs


def _on_all(function: Metric, pair: Any, witness: tuple[int, int, float] | None) -> float:
    """NaN if the function has a meaning only for a batch, so that the mean of those must stand.

    That is so if it depends on the order of the rows, or on more than its arguments: the witness,
    shuffled, then has another value than it had. It is so too if it takes only a batch's size, or
    compares all samples with each other, which for a set would need more memory than there is.
    """
    room = MOST_BYTES + 8 * _bytes(pair)

    def require_room(result: Spec) -> None:
        if prod(result.shape) * result.dtype.itemsize > room:
            raise MemoryError

    state = function.state_dict() if isinstance(function, Module) else None
    try:
        with no_grad(), keyed_streams(), checking_results(require_room):
            if witness is not None:
                start, stop, value = witness
                order = np.random.default_rng(0).permutation(range(start, stop)).tolist()
                again = float(function(*rows(pair, order)))
                if not isclose(again, value, rel_tol=_rounding(pair), abs_tol=1e-6):
                    return nan
            return float(function(*pair))
    except Exception:
        return nan
    finally:
        if isinstance(function, Module) and state:  # a report must not change the training
            function.load_state_dict(state)


def _rounding(pair: Any) -> float:
    is_half = any(isinstance(x, Tensor) and x.dtype.name == "float16" for x in leaves(pair))
    return 1e-2 if is_half else 1e-4


def _bytes(pair: Any) -> int:
    overhead = 256  # of any object, so that tiny batches are bounded too
    return sum(
        overhead + (x.numel() * x.element_size() if isinstance(x, Tensor) else 0)
        for x in leaves(pair)
    )


def _can_be_joined(batch: Measured) -> bool:
    are_known = (isinstance(x, Tensor | None) or is_column(x) for x in leaves(batch.pair))
    return lengths(batch.pair) == {batch.samples} and all(are_known)


@dataclass
class Totals:
    samples: int = 0
    means: Means = field(default_factory=Means)
    _parts: dict[str, _Part] = field(default_factory=dict)
    _bytes: int = 0

    def add(self, batch: Measured) -> None:
        self.samples += batch.samples
        is_kept = bool(batch.functions) and _can_be_joined(batch)
        for name, value in batch.logs.items():
            is_pending = is_kept and name in batch.functions
            self.means.add(name, value, 0 if is_pending else batch.weights[name])
        if is_kept:
            self._parts.setdefault(outline(batch.pair), _Part()).add(batch)
            self._bytes += _bytes(batch.pair)
        if self._bytes > MOST_BYTES:
            self.settle(batch.functions)

    def settle(self, functions: Mapping[str, Metric]) -> None:
        """Call the functions on all that is kept, and let go of it."""
        for part in self._parts.values():
            for name, value in part.result(functions).items():
                self.means.add(name, value, part.means.weights[name])
        self._parts, self._bytes = {}, 0

    def result(self, functions: Mapping[str, Metric]) -> Logs:
        if not self.samples:
            raise ArgumentError("the data gave no samples; is it empty, or smaller than one batch?")
        self.settle(functions)
        if not self.means.weights["loss"]:
            raise ArgumentError("no target counts: each is ignored, or of a class without weight")
        return self.means.result()

    def so_far(self) -> Logs:
        """Exact once settled. Until then, what is kept counts by its batches' values."""
        means = Means(dict(self.means.sums), dict(self.means.weights))
        for part in self._parts.values():
            for name, value in part.means.result().items():
                means.add(name, value, part.means.weights[name])
        return means.result()

    def state_dict(self) -> dict[str, Any]:
        parts = {
            key: {
                "pair": mapped(lambda x: x, joined(part.pairs, part.samples), plain=True),
                "samples": part.samples,
                "means": asdict(part.means),
                "witnesses": part.witnesses,
            }
            for key, part in self._parts.items()
        }
        means = asdict(self.means)
        return {"samples": self.samples, "means": means, "parts": parts, "bytes": self._bytes}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        parts = {}
        for key, part in state["parts"].items():
            bounds = pairwise([0, *accumulate(part["samples"])])
            pairs = [rows(part["pair"], slice(*each)) for each in bounds]
            parts[key] = _Part(pairs, part["samples"], Means(**part["means"]), part["witnesses"])
        return cls(state["samples"], Means(**state["means"]), parts, state["bytes"])
