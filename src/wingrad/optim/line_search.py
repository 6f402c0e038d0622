"""A search along a line for a step that meets the strong Wolfe conditions.

It is algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization, with cubic fits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from wingrad.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_MARGIN = 0.1  # of a bracket: trials that keep falling so near its ends would hardly narrow it


class Point(NamedTuple):
    step: float
    loss: float
    slope: float
    gradient: Tensor


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, step: float, least_width: float, retries: int
) -> Point:
    """Try `step`, and then up to `retries` others. Failing that, give the best point found."""

    def is_too_high(point: Point) -> bool:
        return not point.loss <= start.loss + _DECREASE * point.step * start.slope  # NaN is too

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Lengthen the step until a minimum lies between the last two points.
    previous, point, tried = start, evaluate(step), 0
    while tried < retries:
        if is_too_high(point) or (tried > 1 and point.loss >= previous.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        least = point.step + (point.step - previous.step) / 100
        previous, point = point, evaluate(_cubic_minimum(previous, point, least, 10 * point.step))
        tried += 1
    else:
        previous = start

    low, high = _by_loss(previous, point)
    was_near_end = False
    for _ in range(retries - tried):
        left, right = sorted((low.step, high.step))
        if right - left < least_width:
            break
        step, margin = _cubic_minimum(low, high, left, right), _MARGIN * (right - left)
        is_near_end = min(step - left, right - step) < margin
        if is_near_end and (was_near_end or step in (left, right)):
            step, is_near_end = min(max(step, left + margin), right - margin), False
        point, was_near_end = evaluate(step), is_near_end
        if is_too_high(point) or point.loss >= low.loss:
            low, high = _by_loss(low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.step - low.step) >= 0 else high
    return low


def _by_loss(first: Point, second: Point) -> tuple[Point, Point]:
    return (second, first) if second.loss < first.loss else (first, second)


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Of the cubic with the losses and the slopes of both points. If it has none, the middle."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), b.step - a.step)
        step = b.step - (b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return (least + most) / 2 if math.isnan(step) else min(max(step, least), most)
