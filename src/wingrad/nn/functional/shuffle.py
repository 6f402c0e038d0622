"""Moving values between channels and pixels."""

from __future__ import annotations

from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., C * r * r, H, W) to (..., C, H * r, W * r)."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise ShapeError(
            f"pixel_shuffle of {input._spec}: the input must be (..., C, H, W), with C a multiple "
            f"of the square of the positive factor {r}"
        )
    *batch, channels, height, width = input.shape
    channels //= r * r
    blocks = input.reshape(*batch, channels, r, r, height, width)
    interleaved = blocks.permute(*range(len(batch)), -5, -2, -4, -1, -3)
    # PyTorch's result is no view, so it may be written to.
    return interleaved.reshape(*batch, channels, height * r, width * r).clone()
