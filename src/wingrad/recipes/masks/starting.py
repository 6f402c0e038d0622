"""The weights that training starts from. Each choice here spares it many steps on a plateau."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wingrad.core.mode import no_grad
from wingrad.core.op import Array
from wingrad.data import Subset
from wingrad.models import UNet
from wingrad.nn import Module
from wingrad.ops.creation import tensor
from wingrad.ops.random import randn

_WINDOWS = 32  # whose patches are measured
_NOISE = 1e-3  # a variance below which nothing is amplified further
_UP_GAIN = 2.0
_LEAST_SHARE = 1e-3


def new_unet(classes: int, widths: Sequence[int], training: Subset[Any]) -> UNet:
    model = UNet(3, classes, widths)
    with no_grad():
        model.get_parameter("encoders.0.0.weight").copy_(tensor(_whitening(training, widths[0])))
        # As usually drawn, each way up is a faint checkerboard beside its skip connection, and the
        # deep levels, which alone see shapes, learn late. Here they start smooth and loud.
        for up in model.ups:
            wide, thin = up.weight.shape[:2]
            up.weight.copy_(randn(wide, thin, 1, 1) * _UP_GAIN / wide**0.5)
    return model


def expect_shares(model: Module, pixels: Sequence[int]) -> None:
    """Let a new head know how rare each class is."""
    shares = np.divide(pixels, max(sum(pixels), 1)).clip(_LEAST_SHARE)
    with no_grad():
        model.get_parameter("head.bias").copy_(tensor(np.log(shares)))


def _whitening(training: Subset[Any], filters: int) -> Array:
    """The principal components of 3x3 patches, at unit variance, and with both signs for the ReLU.

    Random filters answer to brightness, which varies a hundred times more than edges and texture.
    """
    places = np.linspace(0, len(training) - 1, _WINDOWS).astype(int).tolist()
    images = np.stack([training[place][0].numpy() for place in places])
    patches = sliding_window_view(images, (3, 3), (2, 3))[:, :, ::3, ::3]
    variances, components = np.linalg.eigh(np.cov(np.moveaxis(patches, 1, 3).reshape(-1, 27).T))
    largest = (components / np.sqrt(variances + _NOISE)).T[-filters // 2 :]
    return np.concatenate([largest, -largest]).reshape(filters, 3, 3, 3)
