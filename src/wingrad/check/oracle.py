"""The right results of a case, and how far rounding may move them.

The graph runs once in float64. For the tolerance it runs again, with each node's result moved at
random by that node's allowance for rounding. What is ill-conditioned then moves far, and what lies
on a threshold flips, so no tolerance is set by hand.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto, defs, helper, numpy_helper, shape_inference

from wingrad.check.case import Case, is_float
from wingrad.check.domain import UndefinedError, require_defined
from wingrad.check.reference import Reference, promoted
from wingrad.check.rounding import (
    QUANTIZING,
    QUOTIENT_ERROR,
    allowances,
    is_arbitrary,
    quotient_to_move,
)
from wingrad.core.op import Array

# Each pair moves the results one way and then the other, which crosses any threshold within reach.
_PAIRS, _THOROUGH_PAIRS = 4, 32
_FEW_NODES = 16
_MARGIN = 3  # over the largest move that was seen
_SETTING_SIZE = 16  # inputs up to this size may decide a shape


class Oracle:
    """`is_strict` refuses what the standard leaves open. A user's model is taken as it is."""

    def __init__(self, opsets: Mapping[str, int], is_strict: bool = True) -> None:
        self.opsets, self.is_strict = opsets, is_strict
        self.values: dict[str, Any] = {}  # with floats in float64
        self.dtypes: dict[str, Any] = {}  # as the graph has them; None for a sequence
        self.steps: list[Reference] = []
        self._allowed: dict[str, Any] = {}
        self._moves: dict[str, Array] = {}
        self._pairs, self._most_pairs = 0, _PAIRS

    @classmethod
    def of(cls, case: Case, is_strict: bool = True) -> Oracle:
        oracle = cls(case.opsets, is_strict)
        for name, array in (*case.constants.items(), *case.feeds.items()):
            oracle.give(name, array)
        for node in case.nodes:
            oracle.add(node)
        oracle.values |= {name: promoted(array) for name, array in case.answers.items()}
        return oracle

    def give(self, name: str, array: Array) -> None:
        self.values[name], self.dtypes[name] = promoted(array), array.dtype

    def add(self, node: NodeProto) -> None:
        try:
            step = Reference(node, self.opsets)
            types = self._infer(step)
            results = dict(zip(step.outputs, step(self.values), strict=False))
            if self.is_strict:
                _require_shapes(results, types)
                require_defined(step, ChainMap(results, self.values), self.opsets[""])
        except Exception as error:  # the reference raises whatever NumPy does
            name = node.name or node.output[0]
            raise UndefinedError(f"{node.op_type} node {name!r}: {error}") from error
        floats = [self.dtypes[name] for name in step.reads if is_float(self.values[name])]
        for name, value in results.items():
            if kind := types.get(name, TypeProto()).tensor_type.elem_type:
                self.dtypes[name] = helper.tensor_dtype_to_np_dtype(kind)
            elif is_float(value):
                self.dtypes[name] = floats[0] if floats else np.dtype(np.float32)
            else:
                self.dtypes[name] = getattr(value, "dtype", None)
        self.values |= results
        self.steps.append(step)

    def _infer(self, step: Reference) -> dict[str, Any]:
        """The types of a node's results, which a run in float64 cannot tell."""
        node, types, settings = step.node, {}, {}
        for name in step.reads:
            if (dtype := self.dtypes[name]) is None:
                return {}
            kind, value = helper.np_dtype_to_tensor_dtype(dtype), self.values[name]
            types[name] = helper.make_tensor_type_proto(kind, value.shape)
            if value.size <= _SETTING_SIZE and value.ndim <= 1 and name in node.input[1:]:
                settings[name] = numpy_helper.from_array(self.result(name))
        opsets = [helper.make_opsetid(*each) for each in self.opsets.items()]
        try:
            schema = defs.get_schema(node.op_type, self.opsets[node.domain], node.domain)
            return dict(
                shape_inference.infer_node_outputs(schema, node, types, settings, {}, opsets)
            )
        except Exception:
            if self.is_strict:
                raise
            return {}

    def result(self, name: str) -> Array:
        """A value, rounded to the type that the graph gives it."""
        with np.errstate(all="ignore"):
            return np.asarray(self.values[name]).astype(self.dtypes[name])

    def expected(self, name: str) -> Array:
        """A value in float64, with infinities where its own type overflows."""
        return np.asarray(_saturated(self.values[name], self.dtypes[name]))

    def rerun(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        values = self.values | {name: promoted(array) for name, array in feeds.items()}
        for step in self.steps:
            values.update(zip(step.outputs, step(values), strict=False))
        return values

    def tolerances(self, names: Sequence[str]) -> Iterator[list[Array]]:
        """Ever wider tolerances, of which the last holds. Most results meet an early, cheap one."""
        while True:
            yield [self._tolerance(name) for name in names]
            if self._pairs == self._most_pairs:
                return
            for sign in (1, -1, 0) if self._pairs == 1 else (1, -1):
                self._run_with_noise(sign)
            self._pairs += 1

    def be_thorough(self) -> None:
        """Before a backend is blamed: a jump that needs several moves to agree is seldom seen."""
        self._most_pairs = _THOROUGH_PAIRS if len(self.steps) <= _FEW_NODES else self._most_pairs

    def tolerance(self, names: Sequence[str]) -> list[Array]:
        *_, widest = self.tolerances(names)
        return widest

    def _tolerance(self, name: str) -> Array:
        total = np.zeros(self.values[name].shape)
        for step in (step for step in self.steps if name in step.outputs):
            own = self._allowance(step, name)
            total = total if own is None else total + own
        return np.asarray(total + _MARGIN * self._moves.get(name, np.zeros(())))

    def _allowance(self, step: Reference, name: str) -> Any:
        if name not in self._allowed:
            found = allowances(step, self.values, self.dtypes, self.opsets.get("", 1))
            self._allowed.update(zip(step.outputs, found, strict=True))
        return self._allowed[name]

    def _run_with_noise(self, sign: int) -> None:
        """A sign of 0 rounds in place of that, as noise never makes two numbers equal."""
        random, noisy = np.random.default_rng(self._pairs), dict(self.values)
        flipped, scattered = set[str](), set[str]()
        for step in self.steps:
            shifted = {}
            if (name := quotient_to_move(step.node, self.values)) and (
                x := noisy[name]
            ) is not None:
                shifted[name] = x * (1 + sign * QUOTIENT_ERROR * random.choice((-1, 1), x.shape))
            if is_arbitrary(step.node, self.values):
                noisy.update(dict.fromkeys(step.outputs))
            elif shifted or any(noisy[name] is not self.values[name] for name in step.reads):
                noisy |= self._recomputed(step, ChainMap(shifted, noisy))
            if len(self.steps) > _FEW_NODES:  # a small graph gets runs enough to see every move
                self._follow_flips(step, noisy, flipped, scattered)
            for name in step.outputs:
                exact, allowed = self.values[name], self._allowance(step, name)
                if noisy[name] is not None and allowed is not None:
                    noise = random.uniform(-1, 1, exact.shape)
                    # The first pair is one-sided, as the error of an approximation can be.
                    noise = noise if self._pairs else np.abs(noise)
                    with np.errstate(all="ignore"):
                        moved = noisy[name] + sign * allowed * noise
                        moved = moved if sign else promoted(noisy[name].astype(self.dtypes[name]))
                    noisy[name] = _saturated(np.asarray(moved), self.dtypes[name])
                if noisy[name] is not exact and isinstance(exact, np.ndarray):
                    measure = _farthest if name in scattered else _distance
                    move = measure(noisy[name], self.expected(name))
                    self._moves[name] = np.maximum(move, self._moves.get(name, 0))

    def _follow_flips(
        self, step: Reference, noisy: Mapping[str, Any], flipped: set[str], scattered: set[str]
    ) -> None:
        """A level that has flipped makes others flip where values are quantised again.

        Which ones is chance, so from there on each element may move as far as any other did.
        """
        quantizes = step.node.op_type in QUANTIZING
        if not (flipped if quantizes else scattered).isdisjoint(step.reads):
            scattered.update(step.outputs)
        first = step.outputs[0]
        if not flipped.isdisjoint(step.reads) or (
            quantizes and not np.array_equal(noisy[first], self.values[first])
        ):
            flipped.update(step.outputs)

    def _recomputed(self, step: Reference, noisy: Mapping[str, Any]) -> dict[str, Any]:
        """A value becomes None where noise changes a shape, as after NonZero."""
        try:
            results = step(noisy) if all(noisy[name] is not None for name in step.reads) else []
        except Exception:  # a shape or an index has moved
            results = []
        return dict.fromkeys(step.outputs) | {
            name: value
            for name, value in zip(step.outputs, results, strict=False)
            if getattr(value, "shape", None) == getattr(self.values[name], "shape", None)
        }


def _require_shapes(results: Mapping[str, Any], types: Mapping[str, Any]) -> None:
    for name, value in results.items():
        declared = types.get(name, TypeProto()).tensor_type
        sizes = [d.dim_value if d.HasField("dim_value") else None for d in declared.shape.dim]
        if declared.HasField("shape") and not all(
            size in (None, found) for size, found in zip(sizes, value.shape, strict=True)
        ):
            raise UndefinedError(f"ONNX infers the shape {sizes} but computes {value.shape}")


def _saturated(value: Any, dtype: Any) -> Any:
    if not is_float(value):
        return value
    with np.errstate(all="ignore"):
        rounded = value.astype(dtype)
    return np.where(np.isinf(rounded), rounded, value)


def _farthest(moved: Array | None, exact: Array) -> Array:
    """The largest finite distance for all elements. Levels count as numbers."""
    if moved is not None and exact.dtype.kind in "iu" and exact.dtype.itemsize <= 2:
        moved, exact = moved.astype(np.float64), exact.astype(np.float64)
    distance = _distance(moved, exact)
    return np.asarray(np.maximum(distance, distance.max(where=np.isfinite(distance), initial=0)))


def _distance(moved: Array | None, exact: Array) -> Array:
    """Infinite where there is no telling, as for an index that has flipped."""
    if moved is None:
        return np.full(exact.shape, np.inf)
    if not is_float(exact):
        return np.where(moved == exact, 0, np.inf)
    with np.errstate(all="ignore"):
        gap = np.abs(moved - exact)
    is_same = (moved == exact) | (np.isnan(moved) & np.isnan(exact))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))
