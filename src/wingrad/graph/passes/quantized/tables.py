"""Making one table of any elementwise function of one 8-bit tensor."""

from __future__ import annotations

import numpy as np

from wingrad.backends.cpu.elementwise import can_map
from wingrad.core.dim import known
from wingrad.core.dtype import DType
from wingrad.core.op import Array
from wingrad.graph.ir import Constant, Operation, Value
from wingrad.graph.passes.fusion import QUANTIZED, sole_product
from wingrad.graph.passes.patterns import number_of
from wingrad.graph.passes.quantized.levels import dequantized, folded, levels_of
from wingrad.graph.passes.quantized.products import changed
from wingrad.graph.passes.rewriting import Rewriter
from wingrad.ops.quantization import BYTES, DEQUANTIZE, LOOK_UP, QUANTIZE, limits_of

_MOST_STEPS = 32


def _every_level(dtype: DType) -> Array:
    lowest, highest = limits_of(dtype)
    return np.arange(lowest, highest + 1).astype(dtype.numpy)


def without_round_trip(node: Operation, rewriter: Rewriter) -> Value | None:
    """A QUANTIZE of floats that came from the same levels."""
    source, levels = dequantized(node.inputs[0]), levels_of(node)
    return source.inputs[0] if source and levels and levels == levels_of(source) else None


class _Function:
    """The steps by which a value follows from one 8-bit tensor and from constants."""

    def __init__(self) -> None:
        self.source: Value | None = None
        self._steps: dict[Operation, None] = {}  # in an order that can run
        self._arrays: dict[Value, Array] = {}
        self._room = _MOST_STEPS

    def take(self, value: Value) -> bool:
        node, dtype = value.node, value.spec.dtype
        if node in self._steps or value is self.source:
            return True
        if (number := number_of(value)) is not None and known(number):
            self._arrays[value] = np.array(number, dtype.numpy)
            return True
        if isinstance(node, Operation) and (operands := self._operands(node)):
            self._room -= 1
            if self._room < 0 or not all(map(self.take, operands)):
                return False
            self._steps[node] = None
            return True
        if dtype not in BYTES or self.source:
            return False
        self.source, self._arrays[value] = value, _every_level(dtype)
        return True

    def _operands(self, node: Operation) -> tuple[Value, ...]:
        """None unless the node is a step. Levels are those of the source, if not looked up."""
        if node.op is LOOK_UP and isinstance(table := node.inputs[1].node, Constant):
            self._arrays[table.output] = table.array
            return node.inputs[:1]
        is_step = can_map(node.op, *(each.spec for each in node.inputs), **node.attrs)
        is_root = self._room == _MOST_STEPS
        return node.inputs if is_step and (is_root or node.output.spec.dtype not in BYTES) else ()

    def table(self) -> Array:
        """Each step is rounded once from float64, so that every processor gets the same."""
        for node in self._steps:
            arrays = [self._arrays[each] for each in node.inputs]
            if node.op not in (QUANTIZE, DEQUANTIZE):
                arrays = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
            with np.errstate(all="ignore"):
                result = node.op.reference(*arrays, **node.attrs)
                self._arrays[node.output] = np.asarray(result).astype(node.output.spec.dtype.numpy)
        return self._arrays[node.output]


def tabulated(node: Operation, rewriter: Rewriter) -> Value | None:
    function, spec = _Function(), node.output.spec
    if spec.dtype not in BYTES or not function.take(node.output):
        return None
    source = function.source
    if source is None or source.spec.shape != spec.shape:
        return None
    table = function.table()
    if source.spec.dtype is spec.dtype and np.array_equal(table, _every_level(spec.dtype)):
        return source
    return rewriter.remake(node, LOOK_UP, source, rewriter.constant(table))


def into_product(node: Operation, rewriter: Rewriter) -> Value | None:
    levels, table = node.inputs
    if not (product := sole_product(levels, rewriter, *QUANTIZED)):
        return None
    rounding = product.attrs["requantization"]
    if rounding.has_table:
        both = folded(rewriter, LOOK_UP, product.inputs[-1], table)
        return changed(product, rewriter, {len(product.inputs) - 1: both})
    if bounds := _as_clamp(table, levels.spec.dtype):
        last = rounding.last
        lowest, highest = np.clip([last.lowest, last.highest], *bounds).tolist()
        narrowed = last._replace(lowest=lowest, highest=highest)
        rounding = rounding._replace(**{"result" if rounding.result else "product": narrowed})
        return changed(product, rewriter, {}, requantization=rounding)
    return changed(product, rewriter, {}, table, requantization=rounding._replace(has_table=True))


def _as_clamp(table: Value, dtype: DType) -> tuple[int, int] | None:
    """The bounds, if that is all that the table does to levels of this dtype."""
    if not isinstance(table.node, Constant) or table.spec.dtype is not dtype:
        return None
    entries = table.node.array
    low, high = int(entries[0]), int(entries[-1])
    return (low, high) if np.array_equal(entries, _every_level(dtype).clip(low, high)) else None
