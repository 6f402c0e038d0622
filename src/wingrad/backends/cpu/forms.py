"""Weights in the order in which a kernel reads them, with what packing has found in them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Protocol

import numpy as np

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View
from wingrad.core.op import Array

LINE = 16  # floats in a cache line
_FINDINGS = 2  # as in csrc/kernels/convolution.h


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Form(Protocol):
    """An order in which kernels read a weight. Forms that are equal pack it alike."""

    @property
    def packed_size(self) -> int: ...

    def pack(self, launches: Launches, weight: View, packed: View, findings: View) -> None: ...


@dataclass(frozen=True)
class _Packer:
    form: Form
    lanes: int
    panel: int

    @property
    def unpack(self) -> Callable[[Array, Array], None] | None:
        """`unpack(packed, weight)` fills the weight, where the form is a permutation of it."""
        if getattr(self.form, "is_row_major", False):
            return _unpack_rows
        as_filters = getattr(self.form, "as_filters", None)
        return as_filters and partial(self._unpack, as_filters)

    def _unpack(
        self, as_filters: Callable[[Array], Sequence[Array]], packed: Array, weight: Array
    ) -> None:
        """The opposite of csrc/kernels/pack.cpp."""
        start = LINE
        for group in as_filters(weight):
            for first in range(0, len(group), self.panel):
                filters = np.moveaxis(group[first : first + self.panel], (0, 1), (-1, -2))
                shape = (*filters.shape[:-1], round_up(filters.shape[-1], self.lanes))
                panel = packed[start : start + prod(shape)].reshape(shape)
                filters[...] = panel[..., : filters.shape[-1]]
                start += panel.size

    def __call__(self, launches: Launches, weight: View) -> View:
        whole = launches.empty((LINE + self.form.packed_size,))
        packed, findings = _parts(whole)
        launches.add("count", findings, 0, 0)
        self.form.pack(launches, weight, packed, findings)
        return whole


def _unpack_rows(packed: Array, weight: Array) -> None:
    weight[...] = packed[LINE:].reshape(weight.shape)


def _parts(whole: View) -> tuple[View, View]:
    return whole.narrowed(0, LINE, whole.shape[0] - LINE), whole.narrowed(0, 0, _FINDINGS)


def packed_for(launches: Launches, form: Form, weight: View) -> tuple[View, View]:
    """The packed weight, and two flags: whether it is masked, and whether it is not finite."""
    packer = _Packer(form, _native.lanes(), _native.panel())
    return _parts(launches.packed(weight, LINE + form.packed_size, packer))


def shares(packed: View, forms: Sequence[Form]) -> list[View]:
    """The part of `packed` for each of several forms."""
    views, start = [], 0
    for form in forms:
        views.append(packed.narrowed(0, start, form.packed_size))
        start += form.packed_size
    return views
