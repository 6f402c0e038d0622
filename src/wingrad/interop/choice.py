"""Where Wingrad's convolutions beat PyTorch's, as a rule of shapes so that runs repeat exactly."""

from functools import lru_cache
from math import prod

from wingrad.backends.cpu.convolution import trains_with_tiles
from wingrad.core.spec import Shape
from wingrad.ops.convolution import Geometry

_LEAST_PRODUCTS = 10_000_000  # to pay for the Python around a call
_LEAST_WINOGRAD_CHANNELS = 16
_LEAST_DIRECT_FILTERS = 64


@lru_cache(maxsize=1024)
def is_faster(x: Shape, weight: Shape, geometry: Geometry, trains_channels_last: bool) -> bool:
    is_winograd = trains_with_tiles(x, weight, geometry)
    if is_winograd and geometry.algorithm == "winograd":
        return True
    products = x[0] * prod(geometry.output_size(x[2:], weight[2:])) * prod(weight)
    if products < _LEAST_PRODUCTS or geometry.groups > 1:
        return False
    if is_winograd and min(weight[:2]) >= _LEAST_WINOGRAD_CHANNELS:
        return True
    # Both libraries' direct kernels run near the processor's peak. Wingrad's gain only in the
    # gradients of windows larger than a pixel, and by less than a change of layout costs.
    return trains_channels_last and weight[0] >= _LEAST_DIRECT_FILTERS and prod(weight[2:]) > 1
