"""The recipe for a folder of images and masks: train a U-Net."""

from wingrad.recipes.masks.preparing import prepare
from wingrad.recipes.masks.reading import identify, is_for, judged, read

__all__ = ["identify", "is_for", "judged", "prepare", "read"]
