"""Blurring an image, and covering a part of it, at random. Masks stay as they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from wingrad.core.tensor import Tensor
from wingrad.data.randomness import stream
from wingrad.data.transforms import functional
from wingrad.data.transforms.base import Params, Sometimes, Transform, interval
from wingrad.data.transforms.functional.pixels import Picture, Size
from wingrad.data.transforms.functional.spoiling import checked_kernel
from wingrad.data.transforms.tv_tensors import Mask
from wingrad.errors import ArgumentError, ShapeError
from wingrad.ops.creation import tensor
from wingrad.ops.random import randn

_ATTEMPTS = 10


class GaussianBlur(Transform):
    """Blurs with a kernel of an odd size, and a deviation `sigma` or one from that range."""

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        self.kernel_size = checked_kernel(kernel_size)
        self.sigma = interval("sigma", sigma if isinstance(sigma, Sequence) else (sigma,) * 2, 1e-9)

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """A random deviation, for `functional.gaussian_blur`."""
        return stream().uniform(sigma_min, sigma_max)

    def make_params(self, flat_inputs: list[Any]) -> Params:
        return {"sigma": self.get_params(*self.sigma)}

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.gaussian_blur(inpt, self.kernel_size, params["sigma"])


class RandomErasing(Sometimes):
    """With probability `p`, covers a share `scale` of the area, of a height over width in `ratio`.

    `value` is a number, one for each channel, or "random" for normal noise.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ArgumentError(f"value is one or more numbers, or 'random', not {value!r}")
        self.scale, self.ratio = interval("scale", scale, 0, 1), interval("ratio", ratio, 1e-6)
        self.value, self.inplace = value, inplace

    @staticmethod
    def get_params(
        img: Picture,
        scale: Sequence[float],
        ratio: Sequence[float],
        value: float | Sequence[float] | None = None,
    ) -> tuple[int, int, int, int, Tensor]:
        """Random arguments for `functional.erase`. If no such part fits, theirs is empty."""
        random, (channels, height, width) = stream(), functional.get_dimensions(img)
        colour = tensor(0 if value is None else value).reshape(-1, 1, 1)
        if len(colour) not in (1, channels):
            raise ShapeError(
                f"the value {value} must be one number, or one each for {channels} channels"
            )
        for _ in range(_ATTEMPTS):
            area = height * width * random.uniform(scale[0], scale[1])
            aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if rows < height and columns < width:
                top, left = random.integers([height - rows + 1, width - columns + 1]).tolist()
                cover = randn(channels, rows, columns) if value is None else colour
                return top, left, rows, columns, cover
        return 0, 0, 0, 0, colour

    def make_params(self, flat_inputs: list[Any]) -> Params:
        image = next((each for each in flat_inputs if not isinstance(each, Mask)), flat_inputs[0])
        value = None if isinstance(self.value, str) else self.value
        drawn = self.get_params(image, self.scale, self.ratio, value)
        return dict(zip("ijhwv", drawn, strict=True))

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.erase(inpt, **params, inplace=self.inplace)
