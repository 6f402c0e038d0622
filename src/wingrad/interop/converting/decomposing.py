"""Tracing an exported graph again, into pure operators of the table and whole layers.

`ExportedProgram.run_decompositions` would spell out batch norms and dropout, and forget where
gradients are off. Here each operator that we can compute passes through the trace as an
opaque one, so PyTorch only decomposes the rest and takes out the writes.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from wingrad.errors import GraphError
from wingrad.interop.aten.decompositions import decompositions
from wingrad.interop.aten.layers import LAYERS
from wingrad.interop.aten.nodes import example_of, tensors_in
from wingrad.interop.aten.registry import LOWERINGS, aten
from wingrad.interop.converting.exporting import REMEDY, Exported

_higher_order = torch.ops.higher_order
_library = torch.library.Library("wingrad", "FRAGMENT")
_library.define("layer(Tensor[] tensors, Scalar[] numbers) -> Tensor[]")
LAYER = torch.ops.wingrad.layer.default

_results: ContextVar[list[torch.Tensor]] = ContextVar("results")  # of the layer being traced


def _fake_layer(*_: Any) -> list[torch.Tensor]:
    return [each.new_empty_strided(each.shape, each.stride()) for each in _results.get()]


torch.library.register_fake(LAYER, _fake_layer, lib=_library)


class Origin(NamedTuple):
    """In `meta["origin"]` of each node."""

    node: Node  # of the exported graph
    has_gradient: bool


class Decomposed(NamedTuple):
    module: GraphModule  # with the exported graph's inputs and outputs
    counters: set[str]  # each `num_batches_tracked` that the graph would add 1 to


def decompose(exported: Exported) -> Decomposed:
    program, counters = exported.program, set[str]()
    examples = [*map(example_of, program.graph.find_nodes(op="placeholder"))]
    places = [at for at, each in enumerate(examples) if isinstance(each, torch.Tensor)]
    buffers = program.graph_signature.inputs_to_buffers

    def run(*tensors: torch.Tensor) -> Any:
        given = dict(enumerate(examples)) | dict(zip(places, tensors, strict=True))
        return _Retracer(program.graph_module, buffers, counters, True).run(*given.values())

    fake_mode = examples[places[0]].fake_mode
    fake_mode.shape_env.frozen = False  # or it would drop the guards of the decompositions
    try:
        with fake_mode, torch.no_grad():
            trace = make_fx(torch.func.functionalize(run), decompositions(), "symbolic")
            return Decomposed(trace(*(examples[at] for at in places)), counters)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise GraphError(f"PyTorch cannot decompose the model: {cause}; {REMEDY}") from error


class _Retracer(Interpreter):  # type: ignore[misc]
    def __init__(
        self, module: GraphModule, buffers: Any, counters: set[str], has_gradient: bool
    ) -> None:
        super().__init__(module)
        self._buffers, self._counters, self._has_gradient = buffers, counters, has_gradient

    def run_node(self, node: Node) -> Any:
        result = self._result_of(node) if node.op == "call_function" else super().run_node(node)
        graph: Graph = get_proxy_mode().tracer.graph
        for new in reversed(graph.nodes):
            if "origin" in new.meta:
                break
            new.meta["origin"] = Origin(node, self._has_gradient)
        return result

    def _result_of(self, node: Node) -> Any:
        args, _ = self.fetch_args_kwargs_from_env(node)
        if node.target is _higher_order.wrap_with_set_grad_enabled:
            return self._inline(args[0], *args[1:])
        if node.target is _higher_order.wrap_with_autocast and not args[2]:
            return self._inline(self._has_gradient, *args[4:])
        if node.target is aten._assert_tensor_metadata.default:
            return None
        if counter := self._counter_of(node):
            self._counters.add(counter)  # its batch norm does the counting
            return args[0]
        if not _stays_whole(node, pure := pure_form(node)):
            return super().run_node(node)
        return self._opaque(node) if pure is node.target else args[0].copy_(self._opaque(node))

    def _inline(self, has_gradient: bool, module: GraphModule, *args: Any) -> Any:
        return _Retracer(module, self._buffers, self._counters, has_gradient).run(*args)

    def _counter_of(self, node: Node) -> str | None:
        if node.target is not aten.add_.Tensor or node.args[1:] != (1,) or node.users:
            return None
        name: str = self._buffers.get(node.all_input_nodes[0].name, "")
        owner, _, member = name.rpartition(".")
        norms = node.graph.find_nodes(op="call_function", target=aten.batch_norm.default)
        means = (self._buffers.get(getattr(norm.args[3], "name", None)) for norm in norms)
        has_norm = member == "num_batches_tracked" and f"{owner}.running_mean".lstrip(".") in means
        return name if has_norm else None

    def _opaque(self, node: Node) -> Any:
        example = example_of(node)
        token = _results.set(tensors_in(example))
        try:
            results = LAYER(*([self.env[each] for each in group] for group in operands_of(node)))
        finally:
            _results.reset(token)
        return results[0] if isinstance(example, torch.Tensor) else results


def pure_form(node: Node) -> Any:
    """The operator that returns what this one writes in place, if we have it; or else its own."""
    target: Any = node.target
    if not (isinstance(target, OpOverload) and target._opname.endswith("_")):
        return target
    packet = getattr(aten, target._opname.removesuffix("_"), None)
    pure: Any = getattr(packet, target._overloadname, None)
    if pure in LAYERS:
        return pure
    # With mixed types, the pure form's result may be a wider one.
    dtypes = {x.dtype for each in node.all_input_nodes for x in tensors_in(example_of(each))}
    is_same = len(dtypes) == 1 and pure in LOWERINGS and _names(pure) == _names(target)
    return pure if is_same and not pure.is_view else target


def _names(operator: OpOverload) -> list[str]:
    return [each.name for each in operator._schema.arguments]


def _stays_whole(node: Node, target: Any) -> bool:
    """So does a row of the table, which PyTorch might spell out, and is slow to work out again."""
    if target in LAYERS or isinstance(target, torch._ops.HigherOrderOperator):
        return True
    if target not in LOWERINGS or LOWERINGS[target].takes_node or not operands_of(node)[0]:
        return False
    may_alias = target.is_view or torch.Tag.maybe_aliasing_or_mutating in target.tags
    is_pure = not (may_alias or target._schema.is_mutable)
    return is_pure and isinstance(example_of(node), torch.Tensor)


def operands_of(node: Node) -> list[list[Node]]:
    """The nodes that a whole layer reads, in the order of `LAYER`'s arguments."""
    kinds = torch.Tensor, (torch.SymInt, torch.SymFloat, torch.SymBool)
    return [[n for n in node.all_input_nodes if isinstance(example_of(n), kind)] for kind in kinds]
