"""Telling a tensor that a formula made from one that was learned, by its values."""

from __future__ import annotations

from math import isinf, prod

import numpy as np

from wingrad.core.op import Array

_MASKED = -1e4  # the mildest of the numbers that stand in for minus infinity
_ROUNDING = 4e-3  # of a few float16 numbers near 1
_SAMPLE = 64  # rows and columns that are enough to see a pattern


def is_uniform(array: Array) -> bool:
    return bool(array.item(0) == array.item(-1) and array.min() == array.max())


def is_vector(array: Array) -> bool:
    return sum(size > 1 for size in array.shape) <= 1


def is_switch(array: Array) -> bool:
    """Zeros and one other value."""
    low, high = array.min(), array.max()
    return bool(low != high and 0 in (low, high) and ((array == low) | (array == high)).all())


def hides(array: Array) -> bool:
    """A mask that is added, with minus infinity or a stand-in for it."""
    low, high = float(array.min()), float(array.max())
    return isinf(low) or isinf(high) or (low <= _MASKED and (low == high or is_switch(array)))


def is_penalty(array: Array) -> bool:
    """Exact zeros beside values of one sign, as in ALiBi's distances."""
    return 0 in (array.min(), array.max())


def is_grid(array: Array) -> bool:
    """Whole and half numbers, such as a detector's anchors, cells and strides."""
    return array.size > 4 and not is_uniform(array) and not (array % 0.5).any()


def is_schedule(array: Array) -> bool:
    """Numbers in order and none negative, such as frequencies or a diffusion's noise levels."""
    if not is_vector(array) or is_uniform(array) or array.min() < 0:
        return False
    steps = np.diff(array.ravel())
    is_chance = array.size < 4 and 1 not in array
    return not is_chance and bool((steps >= 0).all() or (steps <= 0).all())


def is_angles(array: Array) -> bool:
    """Frequencies, or their products with positions that start at zero."""
    return is_schedule(array) or bool(array.min() == 0 < array.max())


def is_filter_bank(array: Array) -> bool:
    """Mostly zeros and nothing negative: mel filters, a permutation, an adjacency matrix."""
    if array.size <= 16 or min(array.flat[:16].tolist()) < 0 or array.min() < 0:
        return False
    return bool(0 < np.count_nonzero(array) <= array.size / 2)


def is_designed_kernel(array: Array) -> bool:
    """Each of a convolution's kernels is even or odd about its centre, as a blur or an edge is."""
    if (taps := prod(array.shape[2:])) < 3:
        return False
    kernels = array.reshape(-1, taps)[:_SAMPLE]
    first, last = abs(kernels.item(0, 0)), abs(kernels.item(0, -1))
    if abs(first - last) > _ROUNDING * last:  # as in most weights
        return False
    mirrored = kernels[:, ::-1]
    symmetric = np.isclose(kernels, mirrored, atol=0) | np.isclose(kernels, -mirrored, atol=0)
    return bool(symmetric.all() and np.ptp(kernels, axis=1).any())


def is_sinusoid(array: Array) -> bool:
    """A table of positions, a rotary table or a Fourier basis, in either orientation."""
    if is_vector(array):
        return False
    table = array.squeeze()
    shapes = {(table.size // table.shape[-1], table.shape[-1]), (len(table), table[0].size)}
    views = map(table.reshape, shapes)
    return any(
        _pairs_sines_with_cosines(each[:_SAMPLE]) or _oscillates(each[:_SAMPLE, :_SAMPLE])
        for view in views
        for each in (view, view.T)
    )


def _pairs_sines_with_cosines(rows: Array) -> bool:
    """Then the mean square of a row is a half. A row of zeros may stand for padding."""
    first = np.square(rows[0], dtype=float).sum() / rows.shape[1]  # it settles most weights
    if (first and abs(first - 0.5) >= _ROUNDING) or np.abs(rows).max() > 1 + _ROUNDING:
        return False
    squares = np.square(rows[rows.any(1)]).mean(1)
    return len(squares) > 1 and bool((np.abs(squares - 0.5) < _ROUNDING / 4).all())


def _may_oscillate(column: list[float]) -> bool:
    """A quick test that most weights fail: the factors of two places in a row are far apart."""
    a, b, c, d = column[:4]
    return abs((a + c) * c - (b + d) * b) <= 2 * _ROUNDING * max(map(abs, column)) * (
        abs(b) + abs(c)
    )


def _oscillates(rows: Array) -> bool:
    """A sinusoid of frequency w has x[n - 1] + x[n + 1] = 2 cos(w) x[n]. Each column has its w."""
    if (len(rows) - 3) * rows.shape[1] < 4 or not _may_oscillate(rows[:, 0].tolist()):
        return False
    if not np.isfinite(rows).all():
        return False
    rows = rows.astype(np.float64)
    middle, sums = rows[1:-1], rows[:-2] + rows[2:]
    energy = np.square(middle).sum(0)
    factors = (sums * middle).sum(0) / np.where(energy, energy, 1)
    errors = np.abs(sums - factors * middle).max(0)
    fits = (errors <= _ROUNDING * np.abs(rows).max(0)).all()
    return bool(fits and energy.any() and np.ptp(factors[energy > 0]) > 10 * _ROUNDING)
