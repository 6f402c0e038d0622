"""Wingrad: deep learning on Winograd convolution."""

from wingrad import lazy
from wingrad.core.public import *
from wingrad.ops.public import *

__version__ = "0.1.0"

__getattr__, __dir__ = lazy.member, lazy.public_names
lazy.publish_ops()
