"""Image transforms with torchvision's names and arguments.

They take a Pillow image or a tensor of shape (..., channels, height, width), and give the same
kind back. Given several, such as an image and its `Mask`, they treat all alike, as torchvision's
`v2` does. The random ones draw from Wingrad's default generator.
"""

from wingrad import pytorch
from wingrad.data.transforms import functional, tv_tensors
from wingrad.data.transforms.autoaugment import RandAugment, TrivialAugmentWide
from wingrad.data.transforms.base import Transform
from wingrad.data.transforms.basic import (
    Compose,
    Identity,
    Lambda,
    RandomApply,
    RandomChoice,
    RandomOrder,
)
from wingrad.data.transforms.colour import (
    ColorJitter,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from wingrad.data.transforms.conversion import (
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPILImage,
    ToPureTensor,
    ToTensor,
)
from wingrad.data.transforms.functional import InterpolationMode
from wingrad.data.transforms.geometry import (
    CenterCrop,
    FiveCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResize,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    TenCrop,
)
from wingrad.data.transforms.spoiling import GaussianBlur, RandomErasing
from wingrad.data.transforms.tv_tensors import Mask
from wingrad.data.transforms.warping import RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "FiveCrop",
    "GaussianBlur",
    "Grayscale",
    "Identity",
    "InterpolationMode",
    "Lambda",
    "Mask",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomOrder",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "TenCrop",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
    "functional",
    "tv_tensors",
]

pytorch.mirror(__name__)
