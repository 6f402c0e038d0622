"""Each op's time, FLOPs, bytes and algorithm, against this machine's roofline."""

from wingrad import pytorch
from wingrad.profiler.recording import record_function
from wingrad.profiler.results import profile

__all__ = ["profile", "record_function"]


pytorch.mirror(__name__)
