"""The integer products that the graph optimiser makes, with all that turns their sums into results.

Up to an `activation`, each step is one IEEE operation in float32, in the order given here. So the
levels that come out are the same on every processor.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from wingrad.core.composite import Composite
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, float32
from wingrad.core.op import Op
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.ops.fused import Formula, finish
from wingrad.ops.quantization import INTEGER_CONV, INTEGER_MATMUL, LOOK_UP

__all__: list[str] = []


class Levels(NamedTuple):
    """The numbers that an 8-bit tensor can hold. A ReLU or a clamp narrows the two bounds."""

    dtype: DType
    scale: float  # a float32
    zero_point: int
    lowest: int
    highest: int

    def nearest(self, steps: Tensor) -> Tensor:
        """The level, as a float, that is so many steps from zero. NaN takes the lowest."""
        levels = steps.round() + self.zero_point
        return levels.where(levels > self.lowest, self.lowest).clamp(max=self.highest)

    def numbers(self, levels: Tensor) -> Tensor:
        return (levels.to(float32) - self.zero_point) * self.scale


class Requantization(NamedTuple):
    """How a product's scaled sums become 8-bit levels.

    product: if given, the scaled sums count its steps, and are rounded. Else they are numbers.
    residual: if given, those of a tensor that is added.
    result: what the number is then rounded to.
    has_table: whether each level is at last looked up.

    There is a `product`, or a `residual` and a `result`, or all three.
    """

    product: Levels | None
    residual: Levels | None = None
    result: Levels | None = None
    has_table: bool = False

    def __call__(self, values: Tensor, *others: Tensor) -> Tensor:
        """`others` are any residual, which has the shape of `values`, and then any table."""
        if self.product:
            values = self.product.nearest(values)
        if self.residual and self.result:
            values = self.product.numbers(values) if self.product else values
            total = values + self.residual.numbers(others[0])
            values = self.result.nearest(total / self.result.scale)
        levels = values.to(self.last.dtype)
        return apply(LOOK_UP, levels, others[-1]) if self.has_table else levels

    @property
    def last(self) -> Levels:
        levels = self.result or self.product
        assert levels is not None
        return levels

    def __str__(self) -> str:
        steps = "round" * bool(self.product), "add" * bool(self.residual), "table" * self.has_table
        return "+".join(filter(None, steps))


def _expand(
    product: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    scale: Tensor,
    offset: Tensor,
    x_zero: Tensor,
    weight_zero: Tensor,
    *others: Tensor,
    activation: Formula | None,
    requantization: Requantization | None,
    **attrs: Any,
) -> Tensor:
    """`(product(x - x_zero, weight - weight_zero) + offset) * scale + bias`, and what follows that.

    `x_zero` is a scalar. `bias` and `scale` (float32), `offset` (int32) and `weight_zero` are
    vectors along the result's channels, which for matrices are its columns.

    With a `requantization` the result has 8 bits. Otherwise it is float32, and `activation` and
    `others` are those of a fused float product.
    """
    sums = apply(product, x, weight, x_zero, weight_zero, **attrs)
    along = (-1, *[1] * (sums.ndim - 2)) if product is INTEGER_CONV else (-1,)
    values = (sums + offset.reshape(along)).to(float32) * scale.reshape(along) + bias.reshape(along)
    if requantization:
        return requantization(values, *others)
    return finish(values, *others, activation=activation)


def _infer(
    product: Op,
    x: Spec,
    weight: Spec,
    *others: Spec,
    activation: Formula | None,
    requantization: Requantization | None,
    **attrs: Any,
) -> Spec:
    sums = product.infer(x, weight, *others[3:5], **attrs)
    assert isinstance(sums, Spec)
    if requantization is None:
        return sums._replace(dtype=float32)
    last = others[-1] if requantization.has_table else requantization.last
    return sums._replace(dtype=last.dtype)


OWN_INPUTS = 7  # those before `others`

QUANTIZED_CONV, QUANTIZED_MATMUL = (
    Composite(f"quantized_{name}", partial(_expand, op), infer=partial(_infer, op))
    for name, op in (("conv", INTEGER_CONV), ("matmul", INTEGER_MATMUL))
)
