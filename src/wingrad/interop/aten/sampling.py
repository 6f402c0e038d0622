"""Reading images between their pixels."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.tensor import Tensor
from wingrad.interop.aten.gradients import pulled_back
from wingrad.interop.aten.registry import aten, lowers
from wingrad.ops import sampling

# In the order of ATen's numbers for them.
_MODES = "linear", "nearest", "cubic"
_PADDINGS = "zeros", "border", "reflection"


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return sampling.grid_sample(x, grid, _MODES[mode], _PADDINGS[padding], align_corners)


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(
    grad: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    align_corners: bool,
    needs: Sequence[bool],
) -> list[Tensor]:
    settings = mode, padding, align_corners
    return pulled_back(grad, lambda x, grid: grid_sample(x, grid, *settings), x, grid)
