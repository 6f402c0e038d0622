"""Sums over the replicas of a data-parallel run, as ops, so that they can be traced.

They are the only ops that are not pure: every replica must run them all, in the same order. `what`
names a sum, so that replicas which have come apart are told so and do not add unlike things.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from wingrad.core.device_array import device_of
from wingrad.core.dispatch import apply
from wingrad.core.op import Array, Op
from wingrad.core.spec import Spec, require_float
from wingrad.core.storage import is_shared
from wingrad.core.tensor import Tensor, from_array

__all__: list[str] = []


class Replicas(Protocol):
    """What these ops need of a group of processes."""

    # The samples of the present batch that count on this replica. With 0, it holds a stand-in.
    samples: Tensor

    def sum(self, array: Array, what: str) -> Array: ...

    def start_sum(self, array: Array, what: str) -> None: ...

    def finish_sum(self) -> Array:
        """The oldest that was started."""


def _same(x: Spec, **_: Any) -> Spec:
    require_float(x)
    return x


def _start(array: Array, *, group: Replicas, what: str) -> Array:
    if not group.samples._data:  # zero times a mean of nothing is NaN
        array = from_array(np.zeros(array.shape, array.dtype)).to(device_of(array))._data
    elif is_shared(array):  # a graph's arena is written again while the sum is on its way
        array = array.copy()
    group.start_sum(array, what)
    return array


ALL_REDUCE = Op(
    "all_reduce",
    _same,
    lambda array, *, group, what: group.sum(array, what),
    lambda call, grad, *, group, what: [all_reduce(grad, group, f"the gradient of {what}")],
    communicates=True,
)
# For gradients. The first returns its input at once. The second takes that, and gives the sum.
START_ALL_REDUCE = Op("start_all_reduce", _same, _start, communicates=True)
FINISH_ALL_REDUCE = Op(
    "finish_all_reduce", _same, lambda array, *, group: group.finish_sum(), communicates=True
)


def all_reduce(x: Tensor, group: Replicas, what: str) -> Tensor:
    return apply(ALL_REDUCE, x, group=group, what=what)
