"""A block of the native pool, as the output of a program without launches."""

from wingrad.backends.cpu import _native
from wingrad.backends.cpu.views import Source


def allocate(floats):
    buffer = int(Source.OUTPUT), _native.TYPES["float32"], 0, 0, 0
    program = _native.Program([floats], [], [], [buffer])
    return program.start(program.at_sizes([]), []).array(0, 0, [floats], [1])
