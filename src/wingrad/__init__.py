"""Wingrad: deep learning on Winograd convolution."""

from wingrad import autograd, lazy  # noqa: F401
from wingrad.autograd.functional import gradient_function as grad  # noqa: F401
from wingrad.core.public import *
from wingrad.ops.public import *

__version__ = "0.1.0"

__getattr__, __dir__ = lazy.member, lazy.public_names
lazy.publish_ops()
