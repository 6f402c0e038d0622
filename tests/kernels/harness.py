"""Inputs in awkward layouts, and the ways to run and judge a native kernel."""

import numpy as np
import torch

import wingrad as wg
from wingrad.backends.cpu import convolution, transposed
from wingrad.backends.cpu.kernels import run_once
from wingrad.core.op import plan
from wingrad.core.tensor import from_array


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def exact(array):
    return torch.from_numpy(np.array(array, np.float64, order="C"))


def norm(array):
    """Not NumPy's, which wakes BLAS's threads and leaves them spinning."""
    return np.sqrt(np.square(array, dtype=np.float64).sum())


def assert_close(actual, expected, tolerance=2e-6, context=""):
    """Each value, relative to itself plus the root mean square. NaN and Inf must be in place."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32), context
    typical = norm(np.where(np.isfinite(expected), expected, 0)) / np.sqrt(expected.size)
    if not np.allclose(actual, expected, tolerance, tolerance * typical, equal_nan=True):
        np.testing.assert_allclose(
            actual, expected, tolerance, tolerance * typical, err_msg=str(context)
        )


def native(op, *arrays, **attrs):
    """The result of `op`'s native kernel, which must not decline these inputs."""
    kernel = plan(op, *(from_array(array)._spec for array in arrays), **attrs).kernel
    assert kernel, f"{op} has no native kernel for {[array.shape for array in arrays]}"
    return kernel(*arrays)


def launch(record, *arrays):
    """`record(launches, *views)`, which may write to the arrays. Returns any view that it does."""

    def recorded(launches, *views):
        return record(launches, *views) or views[0]

    return run_once(recorded, *arrays, specs=[from_array(array)._spec for array in arrays])


def forget_choices():
    """For a test that patches how an algorithm is chosen."""
    for cached in (plan, convolution._method, transposed._transposition):
        cached.cache_clear()


def _filled(view, x):
    view[...] = x
    return view


def _poison(shape):
    """What surrounds a view, so that reading past it shows in the result."""
    return np.full(shape, np.nan, np.float32)


def plain(x):
    return x.copy()


def columns_first(x):
    return x.copy(order="F")


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 1 else x


def backwards(x):
    return np.flip(np.flip(x).copy())


def every_other(x):
    return _filled(_poison((*x.shape, 2))[..., 0], x)


def cropped(x):
    return _filled(_poison([size + 2 for size in x.shape])[(slice(1, -1),) * x.ndim], x)


def cropped_channels_last_backwards(x):
    """The channels adjacent, as the kernels want them, with gaps and negative strides elsewhere."""
    if x.ndim < 2:
        return cropped(x)
    others = tuple(range(x.ndim - 1))
    return np.moveaxis(np.flip(cropped(np.flip(np.moveaxis(x, 1, -1), others)), others), -1, 1)


def off_a_vector(x):
    return _filled(_poison(x.size + 2)[1:-1].reshape(x.shape), x)


def off_a_float(x):
    return _filled(np.empty(x.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(x.shape), x)


LAYOUTS = (
    plain,
    columns_first,
    channels_last,
    backwards,
    every_other,
    cropped,
    cropped_channels_last_backwards,
    off_a_vector,
    off_a_float,
)


def in_layouts(*arrays):
    """The arrays in each layout in turn: all in the same one, and each in a different one."""
    for step in (0, 2) if len(arrays) > 1 else (0,):
        for first in range(len(LAYOUTS)):
            yield [LAYOUTS[(first + i * step) % len(LAYOUTS)](x) for i, x in enumerate(arrays)]


def assert_passes_match(function, *arrays, tolerance=2e-6):
    """`function(api, *tensors)` and its gradients, in each layout, against PyTorch in float64."""

    def passes(api, tensors, convert):
        y = function(api, *(tensor.requires_grad_() for tensor in tensors))
        y.backward(convert(normal(tuple(y.shape), seed=99)))
        return [y.detach().numpy(), *(tensor.grad.numpy() for tensor in tensors)]

    expected = passes(torch, list(map(exact, arrays)), exact)
    for index, layout in enumerate(LAYOUTS):
        # The incoming gradient lies in another way than the inputs.
        other = LAYOUTS[index - 2]
        tensors = [from_array(layout(x)) for x in arrays]
        actual = passes(wg, tensors, lambda grad, other=other: from_array(other(grad)))
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            assert_close(*pair, tolerance, (layout.__name__, position))
