"""The CUDA backend. Importing this package registers its kernels with their ops.

Every kernel is Wingrad's own, but for the matrix product of cuBLAS. CuPy only compiles, allocates
and launches. All work goes to a GPU's default stream, so a block of memory can serve the next
array as soon as Python drops the last, even while kernels that read it are still queued.
"""

from wingrad import pytorch
from wingrad.backends.cuda import driver, ops
from wingrad.backends.cuda.exchange import from_dlpack, receive
from wingrad.backends.cuda.gpu import find, gpu_at, gpus_in_use
from wingrad.backends.cuda.replay import Replay
from wingrad.backends.cuda.switches import matmul

__all__ = [
    "Replay",
    "driver",
    "find",
    "from_dlpack",
    "gpu_at",
    "gpus_in_use",
    "matmul",
    "ops",
    "receive",
]

pytorch.mirror(__name__)
