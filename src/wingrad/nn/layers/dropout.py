"""Dropout layers. They keep the input's shape, and outside training its values too."""

from __future__ import annotations

import wingrad.nn.functional as F
from wingrad.nn.functional.dropping import check_probability
from wingrad.nn.layers.wrapper import Wrapper


class _DropoutNd(Wrapper):
    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_probability(p)
        super().__init__(p, inplace)

    def _settings(self) -> dict[str, object]:
        return super()._settings() | {"training": self.training}


class Dropout(_DropoutNd):
    """In training, zeroes each element with probability `p` and scales the others up."""

    _function = staticmethod(F.dropout)


class Dropout1d(_DropoutNd):
    """Dropout of whole channels of (N, C, L) or (C, L)."""

    _function = staticmethod(F.dropout1d)


class Dropout2d(_DropoutNd):
    """Dropout of whole channels of (N, C, H, W)."""

    _function = staticmethod(F.dropout2d)


class Dropout3d(_DropoutNd):
    """Dropout of whole channels of (N, C, D, H, W)."""

    _function = staticmethod(F.dropout3d)


class AlphaDropout(_DropoutNd):
    """Dropout for use after `SELU`, which keeps a mean of 0 and a variance of 1."""

    _function = staticmethod(F.alpha_dropout)


class FeatureAlphaDropout(_DropoutNd):
    """`AlphaDropout` of whole channels of (N, C, ...)."""

    _function = staticmethod(F.feature_alpha_dropout)
