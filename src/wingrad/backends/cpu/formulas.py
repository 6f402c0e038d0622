"""Formulas and epilogues as arguments of a launch. csrc/kernels/functions.cpp has the functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.core.dim import known
from wingrad.core.dtype import DType, float32
from wingrad.core.op import Op
from wingrad.core.spec import Spec
from wingrad.ops.activations import HARDTANH, RELU
from wingrad.ops.fused import GATE, Formula

# What one launch takes. csrc/kernels/formula.h has the same.
MOST_INPUTS, MOST_RESULTS, MOST_STEPS = 16, 8, 48


def function_of(op: Op, attrs: Mapping[str, Any], dtype: DType) -> tuple[int, float, float] | None:
    """The number of an op's function for operands of `dtype`, and its two constants."""
    name, constants = op.name, []
    for _, value in sorted(attrs.items()):
        if isinstance(value, int | float):
            constants.append(float(value))
        elif known(value):
            name += f"_{getattr(value, 'name', value)}"
        else:
            return None
    number = _native.FUNCTIONS.get((name, dtype.name))
    first, second, *_ = *constants, 0.0, 0.0
    return None if number is None else (number, first, second)


def encoded(formula: Formula, dtypes: Sequence[DType]) -> list[Any] | None:
    """Its steps for inputs of these dtypes, or None if one has no native function."""
    specs, words = [Spec((), dtype) for dtype in dtypes], list[Any]([len(formula.steps)])
    for op, attrs, operands in formula.steps:
        function = function_of(op, dict(attrs), specs[operands[-1]].dtype)
        if function is None:
            return None
        words += function[0], *operands, *function[1:]
        specs.append(op.infer(*[specs[at] for at in operands], **dict(attrs)))  # type: ignore[arg-type]
    return words


class Epilogue(NamedTuple):
    """`activation(result + bias + residual, *operands)`, while the result is in cache."""

    bias: View | None = None
    residual: View | None = None
    activation: Formula | None = None
    operands: tuple[View, ...] = ()

    @classmethod
    def of(
        cls,
        launches: Launches,
        bias: View | None,
        others: Sequence[View],
        activation: Formula | None,
        as_images: Callable[[View], View] = View.planar,
    ) -> Epilogue:
        """From the inputs of a fused op: any operands of the activation, then any residual."""
        count, shape = activation.inputs - 1 if activation else 0, launches.site.specs[0].shape
        views = [as_images(each.broadcast_to(shape)) for each in others]
        operands = views[:count] if activation != GATE else [launches.images(views[0])]
        residual = launches.images(views[count]) if views[count:] else None
        return cls(bias and launches.dense(bias), residual, activation, tuple(operands))

    def on(self, part: Callable[[View], View]) -> Epilogue:
        """For that part of the result."""
        residual = self.residual and part(self.residual)
        return self._replace(residual=residual, operands=tuple(map(part, self.operands)))

    def arguments(self) -> tuple[Any, ...]:
        """As csrc/kernels/epilogue.h reads them."""
        if self.activation == GATE:
            return self.bias, self.residual, -inf, inf, *self.operands, None
        bounds, rest = _split(self.activation) if self.activation else ((-inf, inf), None)
        steps = rest and (len(self.operands), self.operands, encoded(rest, [float32] * rest.inputs))
        return self.bias, self.residual, *bounds, None, steps


def bounds_of(formula: Formula | None) -> tuple[float, float] | None:
    """None unless the formula is at most a clamp."""
    bounds, rest = _split(formula) if formula else ((-inf, inf), None)
    return None if rest else bounds


def _split(formula: Formula) -> tuple[tuple[float, float], Formula | None]:
    """A leading clamp fits in a kernel's registers. This gives its bounds, and what is left."""
    (op, attrs, operands), *later = formula.steps
    if op not in (RELU, HARDTANH) or operands != (0,) or any(0 in each.operands for each in later):
        return (-inf, inf), formula
    bounds = dict(attrs).get("min_val", 0.0), dict(attrs).get("max_val", inf)

    def renumbered(value: int) -> int:
        return 0 if value == formula.inputs else value - (value > formula.inputs)

    steps = tuple(step._replace(operands=(*map(renumbered, step.operands),)) for step in later)
    rest = Formula(formula.inputs, steps, (*map(renumbered, formula.results),))
    return bounds, rest if steps else None
