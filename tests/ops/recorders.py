"""Two recorders that see every op a sample applies: one checks kernels, one builds a graph."""

import numpy as np

from wingrad.core.dim import substitute
from wingrad.core.dispatch import apply_multi
from wingrad.core.mode import Recorder, Symbol, recording
from wingrad.core.op import plan
from wingrad.core.tensor import wrap


def assert_close(actual, expected, tolerance, context=""):
    """One shape and dtype; floats within `tolerance` of each value plus of their typical size."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, context)
        return
    # float64 must be better than float32 by about as much as its precision is.
    rtol = {2: 1e-3, 4: tolerance, 8: tolerance * 1e-6}[expected.itemsize]
    finite = expected[np.isfinite(expected)].astype(np.float64)
    with np.errstate(over="ignore"):
        typical = min(np.sqrt(np.mean(finite**2)), 1e3) if finite.size else 0
    np.testing.assert_allclose(actual, expected, rtol, rtol * max(typical, 0.1), err_msg=context)


def _listed(values, like):
    return list(values) if isinstance(like, list) else [values]


class KernelChecker(Recorder):
    """Runs each op, and holds its kernels to its shape rule and to each other."""

    def __init__(self, tolerance):
        self.tolerance = tolerance
        self.reached = set()
        self.ran_native_kernel = False

    def record(self, op, inputs, attrs):
        self.reached.add(op.name)
        arrays = [tensor._data for tensor in inputs]
        before = [array.copy() for array in arrays]
        inferred, kernel = plan(op, *(tensor._spec for tensor in inputs), **attrs)
        specs = _listed(inferred, inferred)
        with recording(None):
            results = _listed(op.reference(*arrays, **attrs), inferred)
            native = _listed(kernel(*arrays), inferred) if kernel else results
        self.ran_native_kernel |= kernel is not None
        for spec, reference, fast in zip(specs, results, native, strict=True):
            assert (reference.shape, reference.dtype) == (spec.shape, spec.dtype.numpy), op
            if kernel:
                assert_close(fast, reference, self.tolerance, f"the native kernel of {op}")
        for array, original in zip(arrays, before, strict=True):
            assert array.tobytes() == original.tobytes(), f"{op} wrote to an input"
        return [wrap(np.asarray(array), spec) for array, spec in zip(results, specs, strict=True)]


class _Value(Symbol):
    def __init__(self, graph, array=None):
        self.graph, self.array = graph, array

    def recorder(self):
        return self.graph

    def read(self):
        assert self.array is not None, "Python read the values of a symbolic tensor"
        return self.array


class Graph(Recorder):
    """Records ops on symbolic shapes, and runs them later on real ones."""

    def __init__(self):
        self.nodes = []
        self.twins = {}

    def placeholder(self, spec):
        return wrap(_Value(self), spec)

    def twin(self, tensor):
        if id(tensor) not in self.twins and not isinstance(tensor._data, Symbol):
            twin = wrap(_Value(self, tensor._data), tensor._spec)
            twin._edge, twin._requires_grad = tensor._edge, tensor._requires_grad
            self.twins[id(tensor)] = self.twins[id(twin)] = tensor, twin
        return self.twins.get(id(tensor), (tensor, tensor))[1]

    def record(self, op, inputs, attrs):
        specs = op.output_specs([tensor._spec for tensor in inputs], attrs)
        outputs = list(map(self.placeholder, _listed(specs, specs)))
        with recording(None):
            frozen = [[tensor._snapshot() for tensor in group] for group in (inputs, outputs)]
        self.nodes.append((op, *frozen, attrs))
        return outputs

    def run(self, fetches, feeds, sizes):
        """The arrays of `fetches`, given `feeds`, which maps symbols to arrays."""
        values = dict(feeds)

        def concrete(tensor):
            array = values[tensor._data] if tensor._data in values else tensor._data.read()
            assert substitute(tensor.shape, sizes) == array.shape
            return wrap(array, tensor._spec.with_shape(array.shape))

        for op, inputs, outputs, attrs in self.nodes:
            attrs = {name: substitute(value, sizes) for name, value in attrs.items()}
            results = apply_multi(op, *map(concrete, inputs), **attrs)
            for output, result in zip(outputs, results, strict=True):
                values[output._data] = result._data
        return [concrete(self.twin(tensor))._data for tensor in fetches]
