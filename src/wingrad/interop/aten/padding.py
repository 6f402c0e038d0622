"""Padding. PyTorch spells out the circular kind in slices and copies."""

from __future__ import annotations

from functools import partial

from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.gradients import pulled_back
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops.padding import pad


@lowers(aten.constant_pad_nd.default)
def constant_pad(x: Tensor, amounts: Shape, value: float) -> Tensor:
    return pad(x, amounts, value=value)


def _pad_backward(mode: str, grad: Tensor, x: Tensor, amounts: Shape) -> Tensor:
    return pulled_back(grad, partial(pad, pad=amounts, mode=mode), x)[0]


for _name, _mode in {"reflection": "reflect", "replication": "replicate"}.items():
    for _rank in (1, 2, 3):
        lowers(getattr(aten, f"{_name}_pad{_rank}d").default)(partial(pad, mode=_mode))
        lowers(getattr(aten, f"{_name}_pad{_rank}d_backward").default)(
            partial(_pad_backward, _mode)
        )
