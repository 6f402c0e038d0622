"""`wg.onnx.export`: its arguments, and which sizes stay dynamic."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto

from wingrad.atomic import FileKind, atomic_write, require_writable
from wingrad.core.dim import named_dim
from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, GraphError, ShapeError, WingradError
from wingrad.graph.building.explicit import Graph
from wingrad.graph.nested import flatten, unflatten
from wingrad.graph.tracing.arguments import argument_names
from wingrad.graph.tracing.function import Function
from wingrad.onnx.assembly import assemble
from wingrad.onnx.capture import Capture, capture_call, capture_fetches, require_free
from wingrad.onnx.foreign import PYTORCH_REMEDY, require_traceable
from wingrad.onnx.lowering import lower
from wingrad.onnx.module import OnnxModule
from wingrad.ops.creation import tensor

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]
_Axes = dict[tuple[int, int], str]  # the name of each dynamic size, by input and axis

# Protobuf writes fields in the order of their numbers: the IR's version, then the producer's name.
EXPORT = FileKind.matching("an ONNX model that Wingrad exported", rb"\x08.\x12\x07wingrad")


def export(
    model: Callable[..., Any] | Graph,
    args: Any,
    f: str | os.PathLike[str],
    *,
    dynamic_batch: bool = False,
    dynamic_axes: DynamicAxes | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
) -> None:
    """Write an ONNX file that computes `model(*args)`, or the fetches `args` of a Graph.

    A module is exported in eval mode, and left as it was. What else changes state is refused.

    dynamic_batch: the first axis may have any size, in each input where it is as long as in the
        first input.
    dynamic_axes: other sizes that may vary, as in `{"image": {2: "height", 3: "width"}}`.
    input_names, output_names: for the first so many inputs and outputs.

    ```python
    model = nn.Sequential(nn.Linear(4, 2), nn.Softmax(1))
    wg.onnx.export(model, (wg.randn(1, 4),), "model.onnx", dynamic_batch=True)
    assert wg.onnx.load("model.onnx")(wg.randn(5, 4)).shape == (5, 2)
    ```
    """
    if not isinstance(f, str | os.PathLike):
        raise ArgumentError(f"export writes to a path, not to a {type(f).__name__}")
    require_writable(f, EXPORT)
    while isinstance(model, Function):
        model = model.__wrapped__
    with recording(None):
        if isinstance(model, Graph):
            if dynamic_batch or dynamic_axes:
                raise ArgumentError("a Graph's dynamic sizes are those that its placeholders name")
            capture = capture_fetches(model, args)
            names = _named("input", input_names, [value.name for value in capture.inputs])
        elif callable(model):
            call = _Call(model, args, input_names)
            capture, names = call.capture(dynamic_batch, dynamic_axes or {}), call.names
        else:
            raise ArgumentError(
                f"export takes a module, a function or a wg.Graph, not a {type(model).__name__}"
            )
        if not capture.output_names:
            raise ArgumentError("the model gives no tensor, and an ONNX model needs an output")
        defaults = capture.output_names
        if isinstance(model, OnnxModule) and len(model.outputs) == len(defaults):
            defaults = [port.name for port in model.outputs]
        results = _named("output", output_names, defaults)
        if twice := [n for n, count in Counter([*names, *output_names]).items() if count > 1]:
            raise ArgumentError(f"two inputs or outputs are named {twice[0]!r}; rename one")
        draft, inputs, outputs = lower(capture)
    proto = assemble(
        draft, list(zip(names, inputs, strict=True)), list(zip(results, outputs, strict=True))
    )
    read = set(_names_read(proto.graph))
    if not isinstance(model, Graph) and flatten(args)[0] and read.isdisjoint(names):
        raise ArgumentError(
            "the outputs do not depend on the example inputs, so the file would give one answer "
            "for all. Pass the inputs as tensors, and compute from those with Wingrad's ops; "
            f"{PYTORCH_REMEDY}"
        )
    with atomic_write(f, EXPORT) as temporary:
        temporary.write_bytes(proto.SerializeToString())


def _names_read(graph: GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _names_read(attribute.g)


def _named(role: str, given: Sequence[str], defaults: Sequence[str]) -> list[str]:
    if not isinstance(given, list | tuple) or not all(isinstance(n, str) and n for n in given):
        raise ArgumentError(f"{role}_names must be a list of names, not {given!r}")
    if len(given) > len(defaults):
        raise ArgumentError(f"{role}_names has {len(given)} names for {len(defaults)} {role}s")
    return [*given, *defaults[len(given) :]]


def _copy(example: Tensor | Array) -> Tensor:
    return tensor(example, requires_grad=getattr(example, "requires_grad", False))


class _Call:
    """A module or a function with its example inputs."""

    def __init__(self, model: Callable[..., Any], args: Any, input_names: Sequence[str]) -> None:
        leaves, self._structure = flatten(args if isinstance(args, tuple) else (args,))
        require_traceable(model, leaves)
        self._model = model
        # Copies, so that one example that is passed twice stands for two inputs.
        self._leaves = [_copy(x) if isinstance(x, Tensor | np.ndarray) else x for x in leaves]
        self._tensors = [leaf for leaf in self._leaves if isinstance(leaf, Tensor)]
        parameters = argument_names(model, unflatten(self._structure, self._leaves), {})
        names = [parameters.get(id(own), "input") for own in self._tensors]
        names = [n if names.count(n) == 1 else f"{n}_{i}" for i, n in enumerate(names)]
        self._ports = model.inputs if isinstance(model, OnnxModule) else ()
        if len(self._ports) == len(names):
            names = [port.name for port in self._ports]
        self.names = _named("input", input_names, names)

    def capture(self, dynamic_batch: bool, dynamic_axes: DynamicAxes) -> Capture:
        """The sizes that an imported model leaves free stay so, if its Wingrad ops allow it."""
        declared, wanted = self._declared(), self._requested(dynamic_batch, dynamic_axes)
        if declared.keys() <= wanted.keys():
            return self._trace(wanted)
        try:
            return self._trace(declared | wanted)
        except WingradError as error:
            cause = str(error)
        capture = self._trace(wanted)
        fixed = sorted({declared[place] for place in declared.keys() - wanted.keys()})
        warnings.warn(f"the sizes {fixed} are fixed to the example's: {cause}", stacklevel=3)
        return capture

    def _declared(self) -> _Axes:
        return {
            (index, axis): size or f"{port.name}[{axis}]"
            for index, (port, example) in enumerate(zip(self._ports, self._tensors, strict=False))
            for axis, size in enumerate((port.shape or ())[: example.ndim])
            if not isinstance(size, int)
        }

    def _requested(self, dynamic_batch: bool, dynamic_axes: DynamicAxes) -> _Axes:
        axes: _Axes = {}
        if not isinstance(dynamic_axes, Mapping) or not all(
            isinstance(given, Mapping | list | tuple) for given in dynamic_axes.values()
        ):
            raise ArgumentError(
                f'dynamic_axes must be like {{"x": {{0: "batch"}}}}, not {dynamic_axes!r}'
            )
        if dynamic_batch:
            firsts = {i: x.shape[0] for i, x in enumerate(self._tensors) if x.ndim}
            if not firsts:
                raise ArgumentError("dynamic_batch needs an input with at least one dimension")
            batch = next(iter(firsts.values()))
            axes = {(index, 0): "batch" for index, size in firsts.items() if size == batch}
        for name, given in dynamic_axes.items():
            if name not in self.names:
                raise ArgumentError(
                    f"dynamic_axes names {name!r}, but the inputs are {self.names}; the sizes of "
                    "outputs follow from theirs"
                )
            index = self.names.index(name)
            ndim = self._tensors[index].ndim
            for axis in given:
                if not isinstance(axis, int) or not -ndim <= axis < ndim:
                    raise ArgumentError(f"dynamic_axes: the input {name!r} has no axis {axis!r}")
                size = given[axis] if isinstance(given, Mapping) else f"{name}[{axis % ndim}]"
                axes[index, axis % ndim] = str(size)
        return axes

    def _trace(self, axes: _Axes) -> Capture:
        sizes: dict[str, int] = {}
        shapes = [list(example.shape) for example in self._tensors]
        for (index, axis), name in axes.items():
            if sizes.setdefault(name, size := shapes[index][axis]) != size:
                raise ShapeError(
                    f"the size {name!r} is both {sizes[name]} and {size} in the inputs"
                )
            shapes[index][axis] = named_dim(name)
        specs = [x._spec.with_shape(tuple(s)) for x, s in zip(self._tensors, shapes, strict=True)]
        try:
            capture = capture_call(self._model, self._leaves, self._structure, specs)
        except GraphError as error:
            if sizes:
                error.add_note(
                    f"The sizes {list(sizes)} are dynamic in this export. Write x.shape[0] for "
                    "len(x), or leave a size fixed if Python must know it."
                )
            raise
        if sizes:
            require_free(capture.program, sizes)
        return capture
