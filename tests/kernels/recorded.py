"""Running an op's launches at any size and dtype, alone or in a graph whose sizes are Dims."""

import numpy as np
from graph.launches import Recorded

import wingrad as wg
from wingrad.backends.cpu.kernels import EagerKernel
from wingrad.backends.cpu.launches import is_native
from wingrad.core.tensor import from_array


def launched(op, *arrays, **attrs):
    """Also where eager mode would leave the op to NumPy."""
    specs = [from_array(array)._spec for array in arrays]
    assert is_native(op, specs, attrs)
    return EagerKernel(op, specs, attrs)(*arrays)


def scattered(array, rng):
    """The same values, with the axes in any order and direction, and perhaps with gaps."""
    order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 1, -1, 2], array.ndim)
    room = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    return view


def assert_serves_all_sizes(function, oracle, inputs, most_routines=2):
    """One graph computes `function` of each tuple of arrays, with no step in Python."""
    traced = wg.function(function)
    with Recorded() as recorded:
        for arrays in inputs:
            actual = traced(*map(wg.tensor, arrays)).detach().numpy()
            np.testing.assert_allclose(actual, np.asarray(oracle(*arrays)), 2e-5, 2e-5)
    assert "python" not in recorded.kernels
    assert recorded.routines <= most_routines < len(inputs)
