"""The table of samples that drives the tests of every op.

Each module here lists the `SAMPLES` of one family, and is found by being here:

    SAMPLES = [
        Sample("add", lambda m, a, b: m.add(a, b), normal(3, 4), normal(4)),
        Sample("add_mismatch", lambda m, a, b: a + b, normal(3), normal(4), error=wg.ShapeError),
    ]

`m` is `wingrad` in one run and `torch` in another. `test_samples.py` says what is checked.
"""

import pkgutil
import zlib
from functools import cache
from importlib import import_module

import numpy as np


class Sample:
    """One call, `call(m, *tensors)`, that returns tensors, Python values or sequences of them.

    inputs: arrays. Those of float64 are run as float32 too and are differentiated; the others are
        passed as they are. The call may write to its tensors.
    oracle: the same computation for PyTorch, where `call` does not serve; False if it has none.
    smooth: False at a kink or a non-finite value, where finite differences say nothing. The
        gradients are still compared with PyTorch's.
    order: the highest derivative to check, 0, 1 or 2.
    symbolic: the positions of the inputs whose first size becomes one Dim. By default these are the
        inputs with the rank and first size of input 0. False where Python needs sizes or values.
    tolerance: for float32, relative to each value and to the root mean square of them all.
    error, match: for bad input, the exception and a pattern in its message.
    """

    def __init__(
        self,
        name,
        call,
        *inputs,
        oracle=None,
        smooth=True,
        order=2,
        symbolic=True,
        tolerance=2e-6,
        error=None,
        match=None,
    ):
        self.name, self.call, self.inputs = name, call, [np.asarray(x) for x in inputs]
        self.oracle = call if oracle is None else oracle
        self.smooth, self.tolerance, self.error, self.match = smooth, tolerance, error, match
        self.variables = [i for i, x in enumerate(self.inputs) if x.dtype == np.float64]
        self.order = order if self.variables else 0
        if symbolic is True:
            leading = [(x.ndim, x.shape[:1]) for x in self.inputs]
            symbolic = [i for i, key in enumerate(leading) if key == leading[0] and key[0]]
        self.symbolic = tuple(symbolic or ())

    def __repr__(self):
        return self.name


_rng = np.random.default_rng(0)


def normal(*shape):
    return _rng.standard_normal(shape)


def uniform(low, high, *shape):
    return _rng.uniform(low, high, shape)


def integers(low, high, *shape, dtype=np.int64):
    return _rng.integers(low, high, shape).astype(dtype)


def booleans(*shape):
    return _rng.random(shape) < 0.5


@cache
def all_samples():
    samples = {}
    for module in pkgutil.iter_modules(__path__):
        # A family's data does not change when another family does.
        _rng.bit_generator.state = np.random.PCG64(zlib.crc32(module.name.encode())).state
        for sample in import_module(f"{__name__}.{module.name}").SAMPLES:
            sample.name = f"{module.name}.{sample.name}"
            assert samples.setdefault(sample.name, sample) is sample, f"two samples are {sample}"
    return list(samples.values())
