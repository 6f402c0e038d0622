"""Attention, which reads its inputs where they lie and never stores its scores."""

from __future__ import annotations

from typing import Any, get_args

from wingrad.backends.cpu.kernels import are_floats, native
from wingrad.backends.cpu.launches import Launches
from wingrad.backends.cpu.views import View, order_of
from wingrad.core.dim import equal
from wingrad.core.spec import Spec
from wingrad.errors import ShapeError
from wingrad.ops.attention import ATTENTION, Guard, Masking

_MOST_MASKS = 8  # csrc/kernels/attention.cpp


def _accepts(
    q: Spec, k: Spec, v: Spec, *masks: Spec, masking: tuple[Masking, ...], **_: Any
) -> bool:
    blanks = (mask for mask, how in zip(masks, masking, strict=True) if how == "blank")
    blanks_whole_rows = all(mask.shape[-1:] in ((), (1,)) for mask in blanks)
    return are_floats(q) and len(masks) <= _MOST_MASKS and blanks_whole_rows


def _require_matching(q: View, k: View, v: View, masks: tuple[View, ...]) -> None:
    """The shape rule takes symbolic sizes on trust, and one that is 1 would be stretched here."""
    lengths = k.shape[-2], *(size for mask in masks for size in mask.shape[-1:])
    if not equal(q.shape[-1], k.shape[-1]) or not any(equal(n, v.shape[-2]) for n in lengths):
        shapes = " and ".join(str(tuple(map(int, each.shape))) for each in (q, k, v))
        raise ShapeError(f"queries, keys and values of the shapes {shapes} do not match")


@native(ATTENTION, accepts=_accepts)
def _attention(
    launches: Launches,
    q: View,
    k: View,
    v: View,
    *masks: View,
    scale: float,
    masking: tuple[Masking, ...],
    fill: float,
    is_causal: bool,
    guard: Guard,
) -> View:
    *batch, queries, width = launches.site.specs[0].shape
    keys, depth = v.shape[-2], q.shape[-1]
    _require_matching(q, k, v, masks)
    q = q.broadcast_to((*batch, queries, depth))
    # Heads that were split off a projection lie side by side, and so will the results, which the
    # next projection then reads without a copy.
    last = q.ndim - 1
    y = launches.result((*(axis for axis in order_of(q) if axis != last), last))
    stretched = []
    for mask, how in zip(masks, masking, strict=True):
        shape = (*batch, queries, 1 if how == "blank" else keys)
        stretched.append((get_args(Masking).index(how), mask.broadcast_to(shape)))
    k, v = k.broadcast_to((*batch, keys, depth)), v.broadcast_to((*batch, keys, width))
    options = scale, fill, is_causal, get_args(Guard).index(guard)
    launches.add("attention", y, k, q, v, options, len(masks), stretched)
    return y
