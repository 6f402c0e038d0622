"""From ONNX's protobuf messages to a `Body`, noting all that is not supported on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    defs,
    helper,
)

from wingrad.core.dim import known
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError, FileError
from wingrad.onnx import importers  # noqa: F401  # it fills the table
from wingrad.onnx.body import Body, ImportedNode
from wingrad.onnx.importers.activations import inlined_log_softmax
from wingrad.onnx.registry import IMPORTERS, Importer, full_name, is_standard
from wingrad.onnx.schemas import OLDEST_OPSET, Unsupported, schema_of
from wingrad.onnx.tensors import NARROW_TYPES, to_array

# ONNX Runtime's layouts for one processor, which its highest level of optimisation writes.
_PRIVATE_DOMAINS = ("com.microsoft.nchwc.", "com.ms.internal.")
# The inputs that give the same result in a wider type than they are stored in.
_WIDENING = {("Cast", 0), ("CastLike", 0), ("DequantizeLinear", 0), ("DequantizeLinear", 2)}


class _Context(NamedTuple):
    opsets: Mapping[str, int]  # by domain
    arguments: Mapping[str, AttributeProto] = {}  # of the function that the nodes are in
    callers: tuple[str, ...] = ()


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[Any]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _require_text(names: Iterable[str | bytes]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise FileError(f"the name {name!r} is damaged; download or export the model again")


class Translator:
    def __init__(self, model: ModelProto | None = None, folder: str | None = None) -> None:
        self._folder = folder
        functions = model.functions if model else ()
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}
        self._unsupported: Counter[str] = Counter()
        self._values: dict[int, tuple[Any, Any]] = {}  # by the id of the first, a message
        self._narrow: dict[str, str] = {}  # the types of stored tensors that have been widened

    def model(self, model: ModelProto, weights: Mapping[int, Array]) -> Body:
        """`weights` has the data of some initialisers, by their position."""
        for position, array in weights.items():
            tensor = model.graph.initializer[position]
            self._values[id(tensor)] = tensor, array
        opsets, newest = _opsets(model.opset_import), defs.onnx_opset_version()
        if not opsets:
            raise FileError(
                "the model names no opset, so it is cut off or older than opset "
                f"{OLDEST_OPSET}; download or export it again"
            )
        if opsets.get("", 0) > newest:
            raise FileError(
                f"the model has opset {opsets['']}, and the onnx package knows those up to "
                f"{newest}; upgrade it, or export the model with an older opset"
            )
        body = self._graph(model.graph, _Context(opsets))
        self._require_all_supported()
        if body.outer_names:
            raise FileError(f"nothing in the model makes {sorted(body.outer_names)[:5]}")
        return body

    def _require_all_supported(self) -> None:
        if self._unsupported:
            lines = [
                f"\n  {what}: {count} node{'s' * (count > 1)}"
                for what, count in sorted(self._unsupported.items())
            ]
            opsets = f"from {OLDEST_OPSET} to {defs.onnx_opset_version()}"
            remedy = f"Export it without these, with an opset {opsets}."
            if any(what.startswith(_PRIVATE_DOMAINS) for what in self._unsupported):
                remedy = (
                    "ONNX Runtime has laid this file out for one processor. Use the original, or "
                    "save it again with graph_optimization_level at ORT_ENABLE_EXTENDED."
                )
            raise FileError(
                f"the model uses what Wingrad does not support:{''.join(lines)}\n{remedy}"
            )

    def _graph(self, graph: GraphProto, context: _Context) -> Body:
        _require_text(each.name for each in (*graph.input, *graph.output, *graph.initializer))
        stored = {tensor.name: tensor for tensor in graph.initializer}
        sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        constants = {}
        for name, tensor in (*stored.items(), *sparse.items()):
            try:
                constants[name] = self._value(tensor)
                self._note_width(name, tensor)
            except DTypeError as error:
                self._unsupported[f"Initialiser ({error})"] += 1
        stored |= sparse
        inputs = [value.name for value in graph.input if value.name not in stored]
        outputs = [value.name for value in graph.output]
        return Body(inputs, constants, self._steps(graph.node, context), outputs)

    def _steps(self, nodes: Iterable[NodeProto], context: _Context) -> list[ImportedNode]:
        steps, halves, makers = [], set[str](), dict[str, ImportedNode]()
        for node in nodes:
            _require_text((node.op_type, node.name, node.domain, *node.input, *node.output))
            domain = _domain(node.domain)
            try:
                step = self._step(node, domain, context)
            except Unsupported as reason:
                name = full_name(domain, node.op_type)
                details = "".join(f", {each}" for each in reason.args)
                self._unsupported[f"{name} (opset {context.opsets.get(domain)}{details})"] += 1
                continue
            if is_standard(step):
                makers.update(dict.fromkeys(step.outputs, step))
                step = inlined_log_softmax(step, makers) or _following_halves(step, halves)
            steps.append(step)
        return steps

    def _step(self, node: NodeProto, domain: str, context: _Context) -> ImportedNode:
        given = {
            each.name: context.arguments[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in context.arguments
        }
        step = ImportedNode(node.op_type, node.name, tuple, list(node.input), list(node.output))
        for position, name in enumerate(node.input):
            if name in self._narrow and (node.op_type, position) not in _WIDENING:
                raise Unsupported(f"with an input of {self._narrow[name]}")
        for name, attribute in given.items():
            tensor = attribute.sparse_tensor if name == "sparse_value" else attribute.t
            for output in node.output if not domain else ():
                self._note_width(output, tensor)
        if function := self._functions.get((domain, node.op_type, node.overload)):
            step.function, step.subgraphs["body"] = _call, self._function(function, given, context)
            return step
        step.operator, opset = full_name(domain, node.op_type), context.opsets.get(domain, 0)
        schema_of(step.operator, opset).check(step.inputs, given)
        if step.operator in IMPORTERS:
            return self._imported(step, IMPORTERS[step.operator], given, opset, context)
        step.function = self._expansion(node, defs.get_schema(node.op_type, opset), given, opset)
        return step

    def _imported(
        self,
        step: ImportedNode,
        importer: Importer,
        given: Mapping[str, AttributeProto],
        opset: int,
        context: _Context,
    ) -> ImportedNode:
        for name, attribute in given.items():
            if name not in importer.keywords:
                raise Unsupported(f"with the attribute {name}")
            if attribute.type == AttributeProto.GRAPH:
                step.subgraphs[name] = self._graph(attribute.g, context)
            else:
                step.attrs[name] = self._value(attribute)
        extras = {"opset": opset, "outputs": len(step.outputs)}
        step.attrs |= {
            name: extras[name] for name in extras.keys() & importer.keywords - given.keys()
        }
        step.function = importer.function
        if len(step.inputs) > importer.most_inputs:
            raise Unsupported(f"with {len(step.inputs)} inputs")
        return step

    def _note_width(self, name: str, tensor: Any) -> None:
        if (element_type := getattr(tensor, "values", tensor).data_type) in NARROW_TYPES:
            self._narrow[name] = TensorProto.DataType.Name(element_type).lower()

    def _value(self, message: Any) -> Any:
        """That of a tensor or an attribute. All calls of a function get one object, to share."""
        if id(message) not in self._values:
            if isinstance(message, AttributeProto):
                value = self._plain(helper.get_attribute_value(message))
            else:
                value = to_array(message, self._folder)
            self._values[id(message)] = message, value
        return self._values[id(message)][1]

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._plain, value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        try:
            return to_array(value, self._folder) if hasattr(value, "dims") else value
        except DTypeError as error:
            raise Unsupported(error) from None

    def _function(
        self, function: FunctionProto, given: Mapping[str, AttributeProto], context: _Context
    ) -> Body:
        name = f"{function.domain}.{function.name}.{function.overload}"
        if name in context.callers:
            raise Unsupported("a function that calls itself")
        inner = _Context(
            {**context.opsets, **_opsets(function.opset_import)},
            {each.name: each for each in function.attribute_proto} | dict(given),
            (*context.callers, name),
        )
        return Body(
            list(function.input), {}, self._steps(function.node, inner), list(function.output)
        )

    def _expansion(
        self,
        node: NodeProto,
        schema: defs.OpSchema,
        given: Mapping[str, AttributeProto],
        opset: int,
    ) -> Any:
        """An operator that ONNX defines by other operators."""
        defaults = {name: each.default_value for name, each in schema.attributes.items()}
        arguments = {name: each for name, each in defaults.items() if each.type} | dict(given)
        if schema.has_context_dependent_function:
            call = helper.make_node(node.op_type, node.input, node.output)
            for name, attribute in arguments.items():
                call.attribute.add().CopyFrom(attribute)
                call.attribute[-1].name = name
            return _CallByType(call, opset)
        if not schema.has_function:
            raise Unsupported
        version = _nearest(schema.function_opset_versions, opset)
        function = FunctionProto.FromString(schema.get_function_with_opset_version(version))
        body = self._function(function, arguments, _Context({"": version}))
        return partial(_call, body=partial(body.run, {}))


def _following_halves(step: ImportedNode, halves: set[str]) -> ImportedNode:
    """Note which values are float16 in the file. They are float32 here, so only the file can tell
    that a Cast is from float16 to float16, and must not round."""
    is_half = bool(step.inputs) and step.inputs[0] in halves
    if step.operator == "Cast" and step.attrs["to"] == TensorProto.FLOAT16:
        halves.update(step.outputs[:1])
        return replace(step, function=IMPORTERS["Identity"].function, attrs={}) if is_half else step
    if is_half and defs.has(step.operator):
        schema = defs.get_schema(step.operator)
        if schema.inputs[0].type_str == schema.outputs[0].type_str:
            halves.update(step.outputs[:1])
    return step


def _nearest(versions: Iterable[int], opset: int) -> int:
    """The latest definition that `opset` has, or else the first."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _call(*inputs: Any, body: Callable[..., list[Any]]) -> tuple[Any, ...]:
    return tuple(body(*inputs))


class _CallByType:
    """A function whose body depends on the types of its inputs, so is made once they are known."""

    def __init__(self, node: NodeProto, opset: int) -> None:
        self._node, self._opset = node, opset
        self._bodies: dict[tuple[bytes, ...], Body] = {}

    def __call__(self, *inputs: Tensor | None) -> tuple[Any, ...]:
        types = tuple(map(_type_of, inputs))
        if types not in self._bodies:
            self._bodies[types] = self._expand(types)
        return tuple(self._bodies[types].run({}, *inputs))

    def _expand(self, types: tuple[bytes, ...]) -> Body:
        node, translator = self._node, Translator()
        schema: Any = defs.get_schema(node.op_type, self._opset)
        version = _nearest(schema.context_dependent_function_opset_versions, self._opset)
        definition = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), list(types)
        )
        if not definition:
            raise FileError("ONNX has no definition of it for these attributes and inputs")
        arguments = {each.name: each for each in node.attribute}
        body = translator._function(
            FunctionProto.FromString(definition), arguments, _Context({"": version})
        )
        translator._require_all_supported()
        wanted = [
            name if asked else "" for name, asked in zip(body.outputs, node.output, strict=False)
        ]
        return Body(body.inputs, {}, body.steps, wanted)


def _type_of(tensor: Tensor | None) -> bytes:
    if not isinstance(tensor, Tensor):
        return b""
    shape = [size if known(size) else None for size in tensor.shape]
    element_type = helper.np_dtype_to_tensor_dtype(tensor.dtype.numpy)
    return bytes(helper.make_tensor_type_proto(element_type, shape).SerializeToString())
