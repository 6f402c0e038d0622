"""Changes of colour, which leave masks as they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from wingrad.data.randomness import stream
from wingrad.data.transforms import functional
from wingrad.data.transforms.base import Params, Sometimes, Transform, interval
from wingrad.data.transforms.functional.colour import require_grey_channels
from wingrad.data.transforms.functional.pixels import size_of

Amount = float | Sequence[float] | None
Range = Sequence[float] | None
# Each with the amount that changes nothing.
_JITTERS = (
    (functional.adjust_brightness, 1),
    (functional.adjust_contrast, 1),
    (functional.adjust_saturation, 1),
    (functional.adjust_hue, 0),
)


class Grayscale(Transform):
    """The luma of ITU-R 601, in one channel or in three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        require_grey_channels(num_output_channels)
        self.num_output_channels = num_output_channels

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.rgb_to_grayscale(inpt, self.num_output_channels)


class RandomGrayscale(Sometimes):
    """With probability `p`, the luma in each of the image's channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.rgb_to_grayscale(inpt, functional.get_image_num_channels(inpt))


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue, in random order.

    An amount `a` gives a factor from 1 - a to 1 + a, or for hue a shift of up to `a` turns either
    way; a pair gives the range itself. Float tensors are taken to lie from 0 to 1.
    """

    def __init__(
        self, brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0
    ) -> None:
        self.brightness = _factors("brightness", brightness)
        self.contrast = _factors("contrast", contrast)
        self.saturation = _factors("saturation", saturation)
        self.hue = interval("hue", hue or 0, -0.5, 0.5)

    @staticmethod
    def get_params(
        brightness: Range, contrast: Range, saturation: Range, hue: Range
    ) -> tuple[Any, ...]:
        """An order of the numbers 0 to 3, and an amount from each range, or None for None."""
        random, order, ranges = stream(), [0, 1, 2, 3], (brightness, contrast, saturation, hue)
        random.shuffle(order)
        amounts = {n: random.uniform(ends[0], ends[1]) for n in order if (ends := ranges[n])}
        return order, *map(amounts.get, range(4))

    def make_params(self, flat_inputs: list[Any]) -> Params:
        order, *amounts = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        return {"order": order, "amounts": amounts}

    def transform(self, inpt: Any, params: Params) -> Any:
        size_of(inpt)
        for number in params["order"]:
            adjust, neutral = _JITTERS[number]
            if (amount := params["amounts"][number]) not in (None, neutral):
                inpt = adjust(inpt, amount)
        return inpt


def _factors(name: str, amount: Amount) -> tuple[float, float]:
    amount = amount or 0
    bounds = amount if isinstance(amount, Sequence) else (max(0, 1 - amount), 1 + amount)
    return interval(name, bounds, 0, math.inf)


class RandomInvert(Sometimes):
    """With probability `p`, the negative."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.invert(inpt)


class RandomPosterize(Sometimes):
    """With probability `p`, leaves `2 ** bits` levels in each channel."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.posterize(inpt, self.bits)


class RandomSolarize(Sometimes):
    """With probability `p`, inverts the values that reach `threshold`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.solarize(inpt, self.threshold)


class RandomAdjustSharpness(Sometimes):
    """With probability `p`, blurs by a factor below 1, or sharpens by one above."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.adjust_sharpness(inpt, self.sharpness_factor)


class RandomAutocontrast(Sometimes):
    """With probability `p`, stretches each channel from black to white."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.autocontrast(inpt)


class RandomEqualize(Sometimes):
    """With probability `p`, flattens each channel's histogram."""

    def transform(self, inpt: Any, params: Params) -> Any:
        return functional.equalize(inpt)
