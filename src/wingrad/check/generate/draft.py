"""A graph while it is generated. The oracle runs each node as it is added, and so vets it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from random import Random
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import NodeProto, defs, helper

from wingrad.check.case import Case
from wingrad.check.domain import UndefinedError
from wingrad.check.oracle import Oracle
from wingrad.core.op import Array

_T = TypeVar("_T")

FLOAT32, INT64 = np.dtype(np.float32), np.dtype(np.int64)

# Kernels go wrong at either side of a vector's or a block's length.
_EDGES = (7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65)
_LONG = (96, 100, 127, 128, 129, 255, 256, 257, 513, 1025, 4099)


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)


class Draft:
    def __init__(self, random: Random, opset: int) -> None:
        self.random, self.opset = random, opset
        self.numbers = np.random.default_rng(random.getrandbits(64))
        self.oracle = Oracle({"": opset})
        self.nodes: list[NodeProto] = []
        self.feeds: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self.values: list[Value] = []  # the results of the nodes
        self.fed_share = 0.1  # of the operands, that are inputs and not constants
        # Makes the numbers of an operand of which a rule asks only the shape and the type.
        self.fill: Callable[[Sequence[int], Any], Array] = self.ordinary

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *options: _T) -> _T:
        return self.random.choice(options)

    def maybe(self, *options: _T, probability: float = 0.5) -> _T | None:
        """One of `options`, or None, which leaves a setting at its default."""
        return self.pick(*options) if self.chance(probability) else None

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, max(low, high))

    def size(self, most: int = 65) -> int:
        draw = self.random.random()
        sizes = range(1, 7) if draw < 0.62 else range(5, 14) if draw < 0.74 else _EDGES
        return self.pick(
            *[n for n in (_LONG if draw > 0.95 else sizes) if n <= most] or [max(most, 1)]
        )

    def shape(self, rank: int, elements: int = 4096) -> tuple[int, ...]:
        sizes: list[int] = []
        for later in reversed(range(rank)):
            sizes.append(self.size(elements // prod(sizes) >> later))
        self.random.shuffle(sizes)
        return tuple(sizes)

    def axis(self, rank: int, axis: int | None = None) -> int:
        """`axis`, or any, counted from either end."""
        axis = self.random.randrange(rank) if axis is None else axis
        return axis - rank if self.opset >= 11 and self.chance(0.35) else axis

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.sample(range(rank), self.between(1, self.pick(1, rank)))
        return [self.axis(rank, axis) for axis in (sorted(chosen) if self.chance(0.7) else chosen)]

    def ordinary(self, shape: Sequence[int], dtype: Any) -> Array:
        if dtype.kind == "f":
            return np.asarray(self.numbers.standard_normal(shape), dtype)
        low, high = (0, 2) if dtype.kind == "b" else (0 if dtype.kind == "u" else -6, 7)
        return np.asarray(self.numbers.integers(low, high, shape), dtype)

    def give(self, array: Any, is_fed: bool | None = None) -> Value:
        array = np.asarray(array)
        is_fed = self.chance(self.fed_share) if is_fed is None else is_fed
        name = f"{'x' if is_fed else 'c'}{len(self.feeds if is_fed else self.constants)}"
        (self.feeds if is_fed else self.constants)[name] = array
        self.oracle.give(name, array)
        return Value(name, array.shape, array.dtype)

    def operand(self, shape: Sequence[int], dtype: Any, is_fed: bool | None = None) -> Value:
        return self.give(self.fill(shape, np.dtype(dtype)), is_fed)

    def weight(self, shape: Sequence[int], like: Value, terms: int = 1) -> Value:
        """Scaled so that a sum of `terms` products keeps its magnitude."""
        array = self.ordinary(shape, like.dtype)
        if like.dtype.kind == "f":
            array = np.asarray(array / max(terms, 1) ** 0.5, like.dtype)
        return self.give(array)

    def positive(self, shape: Sequence[int], like: Value, low: float = 0.5) -> Value:
        logarithms = self.numbers.uniform(np.log(low), np.log(4 * low), shape)
        return self.give(np.asarray(np.exp(logarithms), like.dtype))

    def number(self, number: Any, like: Value) -> Value:
        return self.give(np.asarray(number, like.dtype), is_fed=False)

    def array(self, value: Value) -> Array:
        return self.oracle.result(value.name)

    def add(self, operator: str, /, *inputs: Value | None, **settings: Any) -> Value:
        return self.add_several(1, operator, *inputs, **settings)[0]

    def add_several(
        self, count: int, operator: str, /, *inputs: Value | None, **settings: Any
    ) -> list[Value]:
        """Each setting becomes an attribute, a constant input or nothing, as the opset has it."""
        if not defs.has(operator, self.opset):
            raise UndefinedError(f"opset {self.opset} has no {operator}")
        schema = defs.get_schema(operator, self.opset)
        names = [each.name if each else "" for each in inputs]
        for port in schema.inputs[len(inputs) :]:
            if (setting := settings.get(port.name)) is not None and not isinstance(setting, Value):
                has_data_type = inputs and port.type_str == schema.inputs[0].type_str
                dtype = inputs[0].dtype if has_data_type and inputs[0] else None
                setting = self.give(np.asarray(setting, dtype), is_fed=False)
            names.append(setting.name if setting else "")
        while names and not names[-1]:
            names.pop()
        attrs = {name: x for name, x in settings.items() if name in schema.attributes}
        outputs = [f"t{len(self.values) + index}" for index in range(count)]
        node = helper.make_node(operator, names, outputs, **attrs)
        self.oracle.add(node)
        self.nodes.append(node)
        results = [Value(n, self.oracle.values[n].shape, self.oracle.dtypes[n]) for n in outputs]
        self.values += results
        return results

    def take_back(self, count: int) -> None:
        """Keep only the first `count` nodes."""
        del self.nodes[count:], self.oracle.steps[count:]
        del self.values[sum(len(node.output) for node in self.nodes) :]

    def case(self, outputs: Sequence[Value], has_free_batch: bool = False) -> Case:
        whole = Case(self.nodes, self.feeds, self.constants, [], {"": self.opset})
        case = whole.changed(outputs=list(dict.fromkeys(each.name for each in outputs)))
        batches = {len(x) for x in case.feeds.values() if x.ndim}
        return case.changed(has_free_batch=has_free_batch and len(batches) == 1)
