"""The loss and the metrics of a whole set, from those of its batches.

A built-in loss is a mean whose divisor is known, and a `Metric` has statistics that add up, so sums
suffice. Of a plain function nothing is known: Dice of a set is no mean of its batches'. Its outputs
and targets are kept, and it is called on them all at once.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import isfinite, nan
from typing import Any, NamedTuple, Self

from wingrad.core.tensor import Tensor
from wingrad.data.columns import is_column, joined, mapped, outline
from wingrad.errors import ArgumentError
from wingrad.train import statistics
from wingrad.train.metrics import Function, Logs, Metric, values_of
from wingrad.train.statistics import Statistics
from wingrad.train.whole_set import OnlyForBatchesError, Rows, bytes_of, value_on

# Of the outputs and targets that are kept. In training they also go into each checkpoint.
MOST_BYTES, MOST_BYTES_IN_TRAINING = 64 << 20, 8 << 20
_MOST_UNJOINED = 256  # batches, each of which is several objects


class Measured(NamedTuple):
    """What one batch adds. It is the global batch, and the same on all ranks."""

    logs: Logs  # of the loss and the plain functions
    weights: Logs  # what each of the logs is a mean over; the samples where that is unknown
    samples: int
    functions: Mapping[str, Function]  # those for which it is unknown
    rows: list[Rows]  # their arguments; several where the ranks' parts differ in shape
    ignored: tuple[int, ...]
    statistics: dict[str, Statistics]  # of each `Metric`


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
class _Kept:
    """Batches, and the values that the functions had on them one by one."""

    shapes: dict[str, list[Rows]] = field(default_factory=dict)
    means: Means = field(default_factory=Means)
    witnesses: dict[str, tuple[Rows, float]] = field(default_factory=dict)
    ignored: tuple[int, ...] = ()
    batches: int = 0
    bytes: int = 0

    def add(self, batch: Measured) -> None:
        for name in batch.functions:
            self.means.add(name, value := batch.logs[name], batch.weights[name])
            if name not in self.witnesses and isfinite(value) and len(batch.rows) == 1:
                self.witnesses[name] = batch.rows[0], value
        for rows in batch.rows:
            # Last, so that its containers serve for those of a checkpoint, which are plain.
            key = outline(*rows)
            like = self.shapes[key] = self.shapes.pop(key, [])
            like.append(rows)
            like[:] = like if len(like) < _MOST_UNJOINED else [_joined(like)]
            self.batches += 1
            self.bytes += bytes_of(rows.pair)
        self.ignored = batch.ignored

    def result(self, functions: Mapping[str, Function]) -> Logs:
        logs = self.means.result()
        if self.batches < 2:
            return logs
        parts = [_joined(like) for like in self.shapes.values()]
        parts = [_in_containers_of(parts[-1], part) for part in parts]
        for name in (each for each in logs if each in functions and self.means.weights[each]):
            witness = self.witnesses.get(name)
            witness = witness and (_in_containers_of(parts[-1], witness[0]), witness[1])
            try:
                logs[name] = value_on(functions[name], parts, witness, (*self.ignored, 0, -1))
            except OnlyForBatchesError as why:
                if name != "loss":  # which is what the batches were trained on
                    warnings.warn(f"{name} is a mean over the batches, as it {why}", stacklevel=1)
        return logs

    def state_dict(self) -> dict[str, Any]:
        def plain(rows: Rows) -> tuple[Any, int]:
            return mapped(_savable, rows.pair, plain=True), rows.samples

        return vars(self) | {
            "shapes": {key: plain(_joined(like)) for key, like in self.shapes.items()},
            "means": asdict(self.means),
            "witnesses": {name: (plain(x), value) for name, (x, value) in self.witnesses.items()},
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        kept = cls(**state)
        kept.shapes = {key: [Rows(*rows)] for key, rows in state["shapes"].items()}
        kept.means = Means(**state["means"])
        kept.witnesses = {n: (Rows(*rows), x) for n, (rows, x) in state["witnesses"].items()}
        return kept


def _joined(like: list[Rows]) -> Rows:
    pairs, samples = zip(*like, strict=True)
    return Rows(joined(pairs, samples), sum(samples)) if len(like) > 1 else like[0]


def _savable(leaf: Any) -> Any:
    return leaf if isinstance(leaf, Tensor | int | float | str) or is_column(leaf) else None


def _in_containers_of(model: Rows, rows: Rows) -> Rows:
    def of(like: Any, leaf: Any) -> Any:
        return (
            leaf.to(like.device) if isinstance(leaf, Tensor) and isinstance(like, Tensor) else leaf
        )

    try:
        return Rows(mapped(of, model.pair, rows.pair), rows.samples)
    except KeyError:  # they hold other things, which will show when they are joined
        return rows


@dataclass
class Totals:
    """In training the outputs are of changing weights, so past the limit none is worth keeping."""

    is_training: bool = False
    samples: int = 0
    means: Means = field(default_factory=Means)
    _kept: _Kept | None = field(default_factory=_Kept)
    statistics: dict[str, Statistics] = field(default_factory=dict)

    def add(self, batch: Measured) -> None:
        self.samples += batch.samples
        statistics.add(self.statistics, batch.statistics)
        kept = self._kept if batch.functions else None
        for name, value in batch.logs.items():
            is_pending = kept is not None and name in batch.functions
            self.means.add(name, value, 0 if is_pending else batch.weights[name])
        if kept is None:
            return
        kept.add(batch)
        if self.is_training and kept.bytes > MOST_BYTES_IN_TRAINING:
            self.means, self._kept = self._with(kept.means.result()), None
        elif kept.bytes > MOST_BYTES:
            self.settle(batch.functions)

    def settle(self, metrics: Mapping[str, Metric | Function]) -> None:
        """Call the plain functions on all that is kept, and let go of it."""
        if self._kept:
            functions = {name: each for name, each in metrics.items() if callable(each)}
            self.means, self._kept = self._with(self._kept.result(functions)), _Kept()

    def result(self, metrics: Mapping[str, Metric | Function]) -> Logs:
        """metrics: with the loss among them."""
        if not self.samples:
            raise ArgumentError("the data gave no samples; is it empty, or smaller than one batch?")
        self.settle(metrics)
        if not self.means.weights["loss"]:
            raise ArgumentError("no target counts: each is ignored, or of a class without weight")
        logs = self.means.result() | values_of(metrics, self.statistics)
        return {name: logs[name] for name in metrics if name in logs}

    def so_far(self, metrics: Mapping[str, Metric | Function]) -> Logs:
        """A plain function counts by its batches' values."""
        means = self._with(self._kept.means.result() if self._kept else {})
        return means.result() | values_of(metrics, statistics.only_sums(self.statistics))

    def _with(self, values_of_kept: Logs) -> Means:
        means = Means(dict(self.means.sums), dict(self.means.weights))
        for name, value in values_of_kept.items():
            means.add(name, value, self._kept.means.weights[name] if self._kept else 0)
        return means

    def state_dict(self) -> dict[str, Any]:
        kept = self._kept and self._kept.state_dict()
        saved = {name: statistics.savable(each) for name, each in self.statistics.items()}
        means = asdict(self.means)
        return {"samples": self.samples, "means": means, "kept": kept, "statistics": saved}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        kept = state["kept"] and _Kept.from_state_dict(state["kept"])
        saved = {n: statistics.statistics_from(tuple(x)) for n, x in state["statistics"].items()}
        return cls(True, state["samples"], Means(**state["means"]), kept, saved)
