"""The same transforms, by the path of torchvision's second version."""

import sys

from wingrad.data import transforms

sys.modules[__name__] = transforms
sys.modules[f"{__name__}.functional"] = transforms.functional
