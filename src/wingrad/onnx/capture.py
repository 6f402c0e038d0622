"""What an export writes: the program of a call or of a Graph's fetches, with its weights."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from wingrad.core.device_array import on_host
from wingrad.core.dim import known, named_dim, names_in, substitute
from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.outdated import thawed
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, GraphError, WingradError
from wingrad.graph import Variable
from wingrad.graph.building.builder import Builder, value_of
from wingrad.graph.building.explicit import Graph
from wingrad.graph.ir import Input, Operation, Value, ancestors
from wingrad.graph.nested import Structure, flatten, unflatten
from wingrad.graph.program import Program, extract
from wingrad.graph.running.session import Session
from wingrad.graph.tracing.calls import abandon
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.recording import Entry, Event, Recording, Recordings
from wingrad.graph.tracing.trace import program_of
from wingrad.graph.tracing.tracer import Tracer
from wingrad.nn import Module, Parameter
from wingrad.nn.rollback import preserved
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

    def record(tracer: Tracer) -> list[tuple[str, Value]]:
        if isinstance(function, Module):
            tracer.root = function
        pairs = zip(tensors, specs, strict=True)
        twins = iter([tracer.argument(x, lambda: "<input>", spec) for x, spec in pairs])
        args = unflatten(structure, [next(twins) if isinstance(x, Tensor) else x for x in leaves])
        return [(name, value_of(y._current())) for name, y in _outputs(function(*args), "output")]

    axes = (zip(spec.shape, x.shape, strict=True) for spec, x in zip(specs, tensors, strict=True))
    example = {str(size): given for pairs in axes for size, given in pairs if not known(size)}
    layers = preserved(function) if isinstance(function, Module) else nullcontext()
    with _in_eval_mode(function), layers:
        with _unfinished(Recordings(), example) as tracer:
            named = record(tracer)
            changes = Outcome(tracer, tracer.placeholders())
            entries, reals = tracer.cursor.so_far(), tracer.reals()
            feeds = tracer.cursor.inputs()
            held = [*zip(feeds, reals, strict=True)][len(tensors) :]
            weights = {value: (on_host(_values(x)), _role(x, tracer)) for value, x in held}
        replaced = _differences(record, entries, example)
    changed = {*changes.written_feeds, *(name for name, _ in changes.grads)}
    written = [feeds[at].name for at in sorted(changed) if at >= len(tensors)] + replaced
    program = program_of(feeds, [value for _, value in named])
    copies = dict(zip(feeds, program.inputs, strict=True))
    weights = {copies[value]: each for value, each in weights.items()}
    return Capture(program, program.inputs[: len(tensors)], weights, [n for n, _ in named], written)


@contextmanager
def _unfinished(recordings: Recordings, example: dict[str, int]) -> Iterator[Tracer]:
    tracer = Tracer(recordings)
    try:
        with recording(tracer):
            yield tracer
    finally:
        abandon(tracer, example)


def _differences(
    record: Callable[[Tracer], object], entries: list[Entry], example: dict[str, int]
) -> list[str]:
    """Record the call again. Returns the tensors that it replaces, and warns of other change."""
    recordings = Recordings()
    recordings.use(Recording([*entries, Entry(Event.END, [], None, [])], {}, None))
    with suppress(WingradError), _unfinished(recordings, example) as tracer:
        record(tracer)
        pairs = zip(entries, tracer.cursor.so_far(), strict=False)
        if replaced := [a for a, b in pairs if (a.kind, b.kind) == (Event.HELD, Event.VARYING)]:
            return [entry.outputs[0].name for entry in replaced]
        # A tensor that only the second call finds is a cache that the first has filled.
        if (entry := tracer.cursor.left_at) and entry.kind is not Event.HELD:
            warnings.warn(
                f"the model does not do the same at each call, as at {entry.nodes[0].origin}; the "
                "ONNX file will repeat what this one call computed",
                stacklevel=5,
            )
    return []


def _values(real: Tensor) -> Array:
    return thawed(real._data)  # type: ignore[no-any-return]


def _role(tensor: Tensor | None, builder: Builder) -> Role:
    if tensor is not None and tensor.requires_grad:
        return Role.PARAMETER
    if isinstance(tensor, Parameter):
        return Role.FROZEN
    is_state = isinstance(tensor, Variable) or (tensor is not None and builder.is_member(tensor))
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
