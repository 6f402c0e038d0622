"""Elementwise ops and reductions, alone or fused: all are formulas for one pair of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.formulas import encoded, function_of
from wingrad.backends.cpu.kernels import SMALL, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.rounded_terms import rounded_terms
from wingrad.backends.cpu.views import View, order_of
from wingrad.core.dim import equal
from wingrad.core.dtype import DType, bool_, float32, int64, uint8
from wingrad.core.op import OPS, Op
from wingrad.core.spec import Shape, Spec, broadcast_shapes
from wingrad.ops import activations, unary
from wingrad.ops.fused import FUSED_ELEMENTWISE, Formula, Reduction
from wingrad.ops.movement import SUM_TO_SIZE
from wingrad.ops.reductions import ALL, AMAX, AMIN, ANY, SUM

# As csrc/kernels/map.cpp numbers them.
_REDUCTIONS = {SUM: 0, SUM_TO_SIZE: 0, AMAX: 1, ANY: 1, AMIN: 2, ALL: 2}


def can_map(op: Op, *specs: Spec, **attrs: Any) -> bool:
    if not op.is_elementwise or max(spec.ndim for spec in specs) > _native.MOST_AXES:
        return False
    last = specs[-1].dtype  # it names the function, and any scale beside it must be float32
    if any(spec.dtype.is_floating_point and spec.dtype not in (last, float32) for spec in specs):
        return False
    return function_of(op, attrs, last) is not None


def can_reduce(op: Op, x: Spec, **_: Any) -> bool:
    dtypes = (bool_,) if op in (ANY, ALL) else (float32, int64, uint8)
    return op in _REDUCTIONS and x.dtype in dtypes


def _formula(formula: Formula, inputs: Sequence[View]) -> tuple[Any, ...]:
    return len(inputs), inputs, encoded(formula, [each.dtype for each in inputs])


def _map(launches: Launches, formula: Formula, operands: Sequence[View]) -> list[View]:
    inputs = [each.broadcast_to(launches.site.specs[0].shape) for each in operands]
    order, results = order_of(*inputs), []
    for index, value in enumerate(formula.results):
        # An earlier step would write over what a later one has yet to read.
        is_last = value == formula.inputs + len(formula.steps) - 1
        dtype = launches.site.specs[index].dtype
        over = likeliest_to_die(inputs, dtype) if is_last else None
        may_have_gaps = len(formula.results) == 1
        results.append(launches.result(order, index=index, over=over, may_have_gaps=may_have_gaps))
    if terms := rounded_terms(formula, operands, results[0]):
        launches.add("quantize_terms", terms)
    else:
        pairs = list(zip(results, formula.results, strict=True))
        launches.add("map", _formula(formula, inputs), len(results), pairs)
    return results


def likeliest_to_die(inputs: Sequence[View], dtype: DType) -> View | None:
    full = [each for each in inputs if each.dtype is dtype and each.is_dense(order_of(each))]
    return max(full, key=lambda each: (not each.buffer.source, each.buffer.first), default=None)


def _reduce(
    launches: Launches, formula: Formula, operands: Sequence[View], reduction: Reduction
) -> View:
    shape = broadcast_shapes(*(each.shape for each in operands))
    inputs = [each.broadcast_to(shape) for each in operands]
    axes = _reduced_axes(shape, reduction)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    spec = launches.site.specs[0]
    totals = launches.empty(kept, order_of(*inputs), spec.dtype)
    result = (totals.broadcast_to(shape), *formula.results)
    launches.add("reduce", _formula(formula, inputs), 1, result, _REDUCTIONS[reduction.op])
    return launches.reshape(totals, *spec.shape)


def _reduced_axes(shape: Shape, reduction: Reduction) -> Sequence[int]:
    attrs = dict(reduction.attrs)
    if reduction.op is not SUM_TO_SIZE:
        return tuple(attrs["axes"])
    wanted = (1,) * (len(shape) - len(attrs["shape"])) + attrs["shape"]
    return [axis for axis, size in enumerate(wanted) if size == 1 or not equal(size, shape[axis])]


def _can_fuse(*specs: Spec, formula: Formula, reduction: Reduction | None) -> bool:
    """The pass that makes such a node has asked `can_reduce`."""
    return encoded(formula, [spec.dtype for spec in specs]) is not None


@native(FUSED_ELEMENTWISE, accepts=_can_fuse)
def _fused(
    launches: Launches, *operands: View, formula: Formula, reduction: Reduction | None
) -> list[View] | View:
    if reduction is None:
        return _map(launches, formula, operands)
    return _reduce(launches, formula, operands, reduction)


def _one_function(op: Op, launches: Launches, *operands: View, **attrs: Any) -> list[View]:
    return _map(launches, Formula.of(op, len(operands), **attrs), operands)


def _one_reduction(op: Op, launches: Launches, x: View, **attrs: Any) -> View:
    return _reduce(launches, Formula(1, (), (0,)), [x], Reduction(op, tuple(attrs.items())))


def _eager_from(op: Op) -> int:
    """NumPy takes several passes over most activations, and Python over the error function."""
    is_activation = op in vars(activations).values() and op is not activations.RELU
    return 8 if is_activation or op is unary.ERF else SMALL


for _op in list(OPS.values()):  # another thread may be defining more
    if _op.is_elementwise:
        _register = native(
            _op, accepts=partial(can_map, _op), takes_empty=True, eager_from=_eager_from(_op)
        )
        _register(partial(_one_function, _op))
for _op in _REDUCTIONS:
    native(_op, accepts=partial(can_reduce, _op), eager_from=SMALL)(partial(_one_reduction, _op))
