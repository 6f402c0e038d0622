"""Image transforms with torchvision's names and arguments.

They take a Pillow image or a tensor of shape (..., channels, height, width), and give the same
kind back. The random ones draw from Wingrad's default generator.
"""

from wingrad.data.transforms.basic import Compose, Lambda, Normalize, ToTensor
from wingrad.data.transforms.colour import ColorJitter, Grayscale
from wingrad.data.transforms.geometry import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from wingrad.data.transforms.pixels import InterpolationMode

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "Grayscale",
    "InterpolationMode",
    "Lambda",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToTensor",
]
