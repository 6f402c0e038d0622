"""Running a test on a GPU as it was written for the CPU."""

from functools import cache, wraps

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

import wingrad as wg
from wingrad import nn
from wingrad.core.tensor import from_array

_FACTORIES = (
    "arange constant empty eye full linspace ones placeholder rand randint randn randperm tensor "
    "zeros"
)

# For a test in a file that runs on each device. A GPU reports a bad value later, at its next wait.
raises_at_once = pytest.mark.parametrize("device", ["cpu"])


@cache
def why_no_gpu():
    try:
        wg.cuda.current_device()
    except wg.WingradError as error:
        return str(error)
    return None


def is_on_shim():
    import cupy

    return hasattr(cupy, "IS_SHIM")


def require_shim():
    if not is_on_shim():
        pytest.skip("only the shim lets a test look at this")
    import cupy

    return cupy


def require_hardware():
    if is_on_shim():
        pytest.skip("this needs a real GPU")


def make_default(device, monkeypatch):
    """Put the tensors and layers that a test makes on `device`, and let it read them with `numpy`.

    Only the public names change, so Wingrad's own code must still keep track of devices.
    """

    def creating(factory):
        return lambda *args, **options: factory(*args, **{"device": device, **options})

    def moving(initialise):
        @wraps(initialise)
        def moved(self, *args, **options):
            initialise(self, *args, **options)
            self.to(device)

        return moved

    for name in _FACTORIES.split():
        monkeypatch.setattr(wg, name, creating(getattr(wg, name)))
    for layer in (getattr(nn, name) for name in nn.__all__):
        if isinstance(layer, type) and issubclass(layer, nn.Module) and layer is not nn.Module:
            monkeypatch.setattr(layer, "__init__", moving(layer.__init__))
    numpy = wg.Tensor.numpy
    monkeypatch.setattr(wg.Tensor, "numpy", lambda x, **options: numpy(x.cpu(), **options))


def with_same_strides(array, device):
    """Even gaps and reversals, which a copy to a GPU leaves behind."""
    if device == "cpu" or not array.size:
        return from_array(array).to(device)
    from wingrad.backends.cuda.layouts import Layout

    low, high = byte_bounds(array)
    width, forwards = array.itemsize, (slice(None, None, -1 if s < 0 else 1) for s in array.strides)
    span = as_strided(array[(*forwards, ...)], ((high - low) // width,), (width,))
    memory = from_array(np.array(span)).to(device)._data
    layout = Layout(array.shape, tuple(stride // width for stride in array.strides))
    return from_array(memory.strided(layout, (array.ctypes.data - low) // width))
