"""Integrals and derivatives of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.dim import differ
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.joining import cat
from wingrad.ops.pointwise import as_float
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import Sizes, below, distinct_axes, existing_axis

__all__ = ["cumulative_trapezoid", "gradient", "trapezoid", "trapz"]

Spacing = Tensor | float


def _trapezoids(y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, int]:
    """The area between each two samples, and the axis of those, counted from the end."""
    axis = existing_axis("trapezoid", dim, require_tensor(y, "trapezoid").ndim) - y.ndim
    length = y.shape[axis]

    def ends(samples: Tensor) -> tuple[Tensor, Tensor]:
        start = 0 if length == 0 else 1
        return samples.narrow(axis, 0, length - start), samples.narrow(axis, start, length - start)

    left, right = ends(as_float(y) if x is None or not x.is_floating_point() else y)
    if x is None:
        return (left + right) * ((1 if dx is None else dx) / 2), axis
    if dx is not None:
        raise ArgumentError("trapezoid takes the points x or their spacing dx, not both")
    if x.ndim == 1:
        x = x.reshape(x.shape[0], *(1,) * (-axis - 1))
    if x.ndim < -axis or differ(x.shape[axis], length):
        raise ShapeError(f"trapezoid: x needs a point for each of {length} samples, not {x._spec}")
    start, end = ends(x)
    return (left + right) * (end - start) / 2, axis


def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The area under samples `y` joined by straight lines. They are at `x`, or `dx` apart."""
    areas, axis = _trapezoids(y, x, dx, dim)
    return areas.sum(axis)


trapz = trapezoid


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The `trapezoid` area up to each sample but the first."""
    areas, axis = _trapezoids(y, x, dx, dim)
    return areas.cumsum(axis)


def _derivative(y: Tensor, spacing: Spacing, axis: int, edge_order: int) -> Tensor:
    y = y.movedim(axis, -1)
    length = y.shape[-1]
    if below(length, edge_order + 1):
        raise ShapeError(f"gradient needs {edge_order + 1} samples along dimension {axis}")
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.ndim > 1 or differ(spacing.shape[0], length):
            raise ShapeError(f"gradient needs a vector of {length} points, not {spacing._spec}")
        steps = spacing[1:] - spacing[:-1]
    else:
        steps = y.new_ones(length - 1) * spacing
    # Newton's form of the parabola through each three neighbours
    slopes = (y[..., 1:] - y[..., :-1]) / steps
    before, after = steps[:-1], steps[1:]
    inner = (slopes[..., :-1] * after + slopes[..., 1:] * before) / (before + after)
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:  # a parabola's slopes at the ends of a chord average to that of the chord
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return cat([first, inner, last], -1).movedim(-1, axis)


def gradient(
    input: Tensor,
    *,
    spacing: Spacing | Sequence[Spacing] | None = None,
    dim: Sizes | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """The slope of sampled values along each of `dim`, by central differences. It is not autograd.

    `spacing` is the distance between samples, or a list with a distance or a vector of points for
    each dimension. At the ends, the difference is one-sided and of order `edge_order`, 1 or 2.
    """
    y = as_float(require_tensor(input, "gradient"))
    axes = range(y.ndim) if dim is None else distinct_axes(dim, y.ndim)
    if not isinstance(spacing, Sequence):
        spacing = [1 if spacing is None else spacing] * len(axes)
    if len(spacing) != len(axes):
        raise ArgumentError(f"gradient needs {len(axes)} spacings, not {len(spacing)}")
    if edge_order not in (1, 2):
        raise ArgumentError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    pairs = zip(spacing, axes, strict=True)
    return tuple(_derivative(y, each, axis, edge_order) for each, axis in pairs)
