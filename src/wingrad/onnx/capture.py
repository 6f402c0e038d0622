"""What an export writes: the program of a call or of a Graph's fetches, with its weights."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from wingrad.core.dim import named_dim, substitute
from wingrad.core.op import Array
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, GraphError, WingradError
from wingrad.graph import Variable
from wingrad.graph.builder import Builder
from wingrad.graph.executor import Options
from wingrad.graph.explicit import Graph
from wingrad.graph.ir import Input, Operation, Value, ancestors
from wingrad.graph.nested import Structure, flatten, unflatten
from wingrad.graph.program import Program, extract
from wingrad.graph.session import Session
from wingrad.graph.trace import Trace
from wingrad.graph.tracer import Tracer
from wingrad.nn import Module, Parameter
from wingrad.onnx.exporters.sizes import names_in
from wingrad.onnx.foreign import PYTORCH_REMEDY, is_array, type_name
from wingrad.onnx.state.provenance import Role


class Capture(NamedTuple):
    program: Program
    inputs: list[Value]  # the program's other inputs are weights
    weights: dict[Value, tuple[Array, Role]]
    output_names: list[str]
    written: list[str]  # the state that a run would change


def capture_call(
    function: Callable[..., Any], leaves: list[Any], structure: Structure | None, specs: list[Spec]
) -> Capture:
    """Trace `function`, with `specs` for the tensors among the leaves of its arguments."""
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    names: list[str] = []

    def record(tracer: Tracer) -> list[Tensor]:
        if isinstance(function, Module):
            tracer.name_layers(function, "")
        twins = iter(list(map(tracer.argument, tensors, ["<input>"] * len(specs), specs)))
        args = unflatten(structure, [next(twins) if isinstance(x, Tensor) else x for x in leaves])
        named = list(_outputs(function(*args), "output"))
        names.extend(name for name, _ in named)
        return [output for _, output in named]

    roots = [function, *(leaf for leaf in leaves if not isinstance(leaf, Tensor))]
    with _in_eval_mode(function):
        trace = Trace(record, tensors, roots, Options(False, False))
        trace.guard.undo_stores()
    if trace.guard.side_effect:
        warnings.warn(
            f"the model has an effect in Python ({trace.guard.side_effect}); the ONNX file will "
            "repeat what this one call computed",
            stacklevel=4,
        )
    replaced = {id(x) for store in trace.guard.stores for x in flatten(store.before)[0]}
    held = [(s, s.tensor) for s in trace.tracer.sources if s.tensor is not None]
    written = [s.value.name for s, x in held if s.is_written or s.writes_grad or id(x) in replaced]
    program = trace.program(trace.outputs[: len(names)])
    copies = dict(zip(trace.inputs, program.inputs, strict=True))
    weights = {copies[s.value]: (x._host_array(), _role(x, trace.tracer)) for s, x in held}
    return Capture(program, program.inputs[: len(tensors)], weights, names, written)


def _role(tensor: Tensor | None, builder: Builder) -> Role:
    if tensor is not None and tensor.requires_grad:
        return Role.PARAMETER
    if isinstance(tensor, Parameter):
        return Role.FROZEN
    is_state = isinstance(tensor, Variable) or id(tensor) in builder._paths
    return Role.BUFFER if is_state else Role.CONSTANT


def _outputs(result: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a result, each under its key or field, if it has one. None is left out."""
    leaves, structure = flatten(result)
    keys = getattr(result, "_fields", None) or (structure and structure.keys)
    if structure and keys and not any(structure.children):
        names = list(map(str, keys))
    else:
        names = [name] if len(leaves) == 1 else [f"{name}_{i}" for i in range(len(leaves))]
    for each, leaf in zip(names, leaves, strict=True):
        if isinstance(leaf, Tensor):
            yield each, leaf
        elif leaf is not None:
            remedy = f"; {PYTORCH_REMEDY}" if is_array(leaf) else ", or leave it out"
            raise ArgumentError(
                f"an ONNX model's outputs are tensors, but {each!r} is a {type_name(leaf)}. "
                f"Compute it from the inputs with Wingrad's ops{remedy}"
            )


@contextmanager
def _in_eval_mode(model: object) -> Iterator[None]:
    layers = list(model.modules()) if isinstance(model, Module) else []
    modes = [layer.training for layer in layers]
    if not any(modes):
        yield
        return
    try:
        layers[0].eval()
        yield
    finally:
        layers[0].train(modes[0])  # which a subclass may have given more to do
        for layer, mode in zip(layers, modes, strict=True):
            layer.training = mode


def capture_fetches(graph: Graph, fetches: Any) -> Capture:
    builder, (leaves, _) = graph._builder, flatten(fetches)
    values = [Session(graph)._value(leaf, "export") for leaf in leaves]
    needs = builder.needs(values, ())
    placeholders = _placeholders(graph, values, needs.inputs)
    first: dict[int, Value] = {}  # a variable may be read by several nodes
    copies = {
        value: first.setdefault(
            id(builder.reads.get(value, value)),
            Input(value.node.origin, value.spec, value.node.kind).output,
        )
        for value in (*placeholders, *needs.inputs, *needs.aliases)
    }
    weights = {
        copies[value]: (builder.supply(value), _role(builder.reads.get(value), builder))
        for value in copies
        if value not in placeholders
    }
    has_keys = isinstance(fetches, dict) and len(fetches) == len(values)
    names = list(map(str, fetches)) if has_keys else [value.name for value in values]
    written = [update.next_read.name for update in needs.updates]
    inputs = [copies[value] for value in placeholders]
    return Capture(extract(copies, values), inputs, weights, names, written)


def _placeholders(graph: Graph, fetches: Sequence[Value], needed: Sequence[Value]) -> list[Value]:
    """Those that the fetches read, and any others that must be there to give a size."""
    operations = [node for node in ancestors(fetches) if isinstance(node, Operation)]
    names = names_in(tuple(tuple(node.attrs.values()) for node in operations))
    missing = set(map(named_dim, names)).difference(*(value.spec.shape for value in needed))
    chosen = []
    for node in graph._builder.nodes.values():
        shape = node.output.spec.shape
        if node.kind == "placeholder" and (node.output in needed or missing.intersection(shape)):
            chosen.append(node.output)
            missing.difference_update(shape)
    return chosen


def require_free(program: Program, example: dict[str, int]) -> None:
    """Shape rules take a Dim on trust. Check that they hold at the example's sizes and others."""
    if error := _shape_error(program, example):
        raise error
    if not _shape_error(program, {name: max(2 * size, 2) for name, size in example.items()}):
        return
    for name, size in example.items():
        # The example may be the largest that fits. A size of 1 proves nothing, as it broadcasts.
        others = [other for other in (2 * size, size // 2, size - 1) if other > 1]
        errors = [_shape_error(program, example | {name: other}) for other in others]
        if errors and all(errors):
            raise GraphError(
                f"the size {name!r} cannot be dynamic, since the model needs it to be {size}; take "
                f"it from x.shape there, or leave it fixed. At {others[0]}, {errors[0]}"
            )


def _shape_error(program: Program, sizes: dict[str, int]) -> WingradError | None:
    inputs = {
        value: Input(value.node.origin, substitute(value.spec, sizes), value.node.kind).output
        for value in program.inputs
    }
    try:
        extract(inputs, program.outputs, sizes)
    except WingradError as error:
        return error
    return None
