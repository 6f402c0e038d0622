"""The marks that a model carries for PyTorch's quantiser. `wg.quantize` needs none of them."""

from wingrad import pytorch
from wingrad.ao import quantization

__all__ = ["quantization"]

pytorch.mirror(__name__)
