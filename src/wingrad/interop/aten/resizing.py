"""Resizing, which PyTorch would spell out in gathers, and its gradient in scatters.

`torch.export` keeps ATen's operators. For AOTAutograd they become one of Wingrad's own, since
ATen's backward operators take no symbolic sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from wingrad.core.dispatch import apply
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.interop.aten.registry import aten, lowers
from wingrad.interop.aten.whole import eagerly, trace_as
from wingrad.ops.resize import RESIZE, RESIZE_GRAD, Sampling, scaled_shape

_SAMPLINGS = {
    **{f"upsample_nearest{rank}d": Sampling("nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": Sampling("nearest-exact") for rank in (1, 2, 3)},
    "upsample_linear1d": Sampling("linear"),
    "upsample_bilinear2d": Sampling("linear"),
    "upsample_trilinear3d": Sampling("linear"),
    "upsample_bicubic2d": Sampling("cubic"),
    "_upsample_bilinear2d_aa": Sampling("linear", antialias=True),
    "_upsample_bicubic2d_aa": Sampling("cubic", antialias=True),
}

_library = torch.library.Library("wingrad", "FRAGMENT")
_library.define(
    "resize(Tensor x, SymInt[] size, bool is_gradient, "
    "str mode, float[]? scales, bool align_corners, bool antialias) -> Tensor"
)
_resize = torch.ops.wingrad.resize.default


@lowers(_resize)
def resize(
    x: Tensor, size: Shape, is_gradient: bool, mode: str, scales: Any, *flags: bool
) -> Tensor:
    sampling = Sampling(mode, scales and tuple(scales), *flags)
    return apply(RESIZE_GRAD if is_gradient else RESIZE, x, size=tuple(size), sampling=sampling)


def _completed(sampling: Sampling, settings: Sequence[Any]) -> Sampling:
    """ATen's settings end in the scales, and only the nearest modes lack `align_corners`."""
    *corners, scales = settings
    return sampling._replace(scales=scales, align_corners=any(corners))


def _upsample(sampling: Sampling, x: Tensor, size: Shape | None, *settings: Any) -> Tensor:
    size = size or scaled_shape(x.shape[2:], settings[-1])
    return resize(x, size, False, *_completed(sampling, settings))


def _as_one_operator(sampling: Sampling, x: torch.Tensor, size: Any, *settings: Any) -> Any:
    size = upsample_compute_output_size(x.shape, size, settings[-1])
    return _resize(x, size, False, *_completed(sampling, settings))


def _room(x: torch.Tensor, size: Sequence[int], *_: Any) -> torch.Tensor:
    order = suggest_memory_format(x)
    return torch.empty((*x.shape[:2], *size), dtype=x.dtype, device=x.device, memory_format=order)


def _eagerly(*arguments: Any) -> torch.Tensor:
    return _room(*arguments).copy_(eagerly(resize, *arguments))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, _, is_gradient, *sampling = inputs
    ctx.arguments = x.shape[2:], not is_gradient, *sampling


def _gradients(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return _resize(grad, *ctx.arguments), *[None] * len(ctx.arguments)


_library.impl("resize", _eagerly, "CPU")
torch.library.register_fake(_resize, _room, lib=_library)
torch.library.register_autograd(_resize, _gradients, setup_context=_keep, lib=_library)

for _name, _sampling in _SAMPLINGS.items():
    lowers(getattr(aten, _name).vec)(partial(_upsample, _sampling))
    trace_as(getattr(aten, _name).vec, partial(_as_one_operator, _sampling))
