"""What the forward pass saves for the backward pass, and what that works out again.

It saves what eager PyTorch would, but for views, the results of layer norms, of batch norms and of
their ReLUs, some GELUs, and the statistics and indices that Wingrad's backward kernels find.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch.partitioners import default_partition
from torch.fx import Graph, GraphModule, Node

from wingrad.interop.aten import stand_ins
from wingrad.interop.aten.nodes import arguments_of, base_of, example_of, is_view, tensors_in
from wingrad.interop.aten.registry import aten
from wingrad.interop.compiling.cutting import bytes_of, has_effects
from wingrad.interop.compiling.narrowing import narrow_to_read_tokens
from wingrad.interop.compiling.summing import mark_summed_gradients
from wingrad.interop.tensors import is_served

_ONLY_SAVED = "wingrad_only_saved"
_REPEATABLE = "wingrad_is_repeatable"
_TRACING_BYTES = 80 << 20  # about what PyTorch's compiler holds once it has traced a model
_TRAINING_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
)


def partition(joint: GraphModule, *args: Any, num_fwd_outputs: int, **kwargs: Any) -> Any:
    graph = joint.graph
    for node in filter(_is_backward, graph.nodes):
        if all(map(is_served, tensors_in(example_of(node)))):
            _mark_norm_of(node)
            _use_stand_in(node)
    narrow_to_read_tokens(graph)
    _mark_first_gelus(graph)
    again = _Recomputation(graph)
    for node in [*filter(_is_backward, graph.nodes)]:
        for value in node.all_input_nodes if _is_computation(node) else ():
            node.replace_input_with(value, again.of(value, before=node))
    joint.recompile()
    modules = default_partition(joint, *args, num_fwd_outputs=num_fwd_outputs, **kwargs)
    results = modules[0].graph.output_node().args[0]
    for node in {*results[num_fwd_outputs:]}.difference(results[:num_fwd_outputs]):
        node.meta[_ONLY_SAVED] = True
    mark_summed_gradients(modules[1].graph)
    return modules


def is_only_saved(node: Node) -> bool:
    """Whether it is a result of the forward pass that no one sees but the backward pass."""
    return _ONLY_SAVED in node.meta


def _is_backward(node: Node) -> bool:
    return bool(node.op == "call_function" and node.meta.get("partitioner_tag") == "is_backward")


def _is_computation(node: Node) -> bool:
    """Not a part of a result, a question about a shape, or a write."""
    is_write = isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
    return (
        node.target is not operator.getitem and not is_write and bool(tensors_in(example_of(node)))
    )


def _maker(part: Node, *operators: Any) -> Node | None:
    """The node of whose results this is one, perhaps detached, if it applies such an operator."""
    while part.target is aten.detach.default:
        part = part.args[0]
    is_part = part.target is operator.getitem and part.args[0].target in operators
    return part.args[0] if is_part else None


def _mark_norm_of(gradient: Node) -> None:
    """It can be repeated: eager PyTorch saves its operands too, so no one may write to them."""
    if gradient.target is aten.native_layer_norm_backward.default:
        norm = _maker(arguments_of(gradient)["mean"], aten.native_layer_norm.default)
    elif gradient.target is aten.native_batch_norm_backward.default:
        mean = arguments_of(gradient)["save_mean"]
        norm = mean and _maker(mean, *_TRAINING_NORMS)
    else:
        return
    operands = operator.itemgetter("input", "weight", "bias")
    if norm and not any(map(_is_written, operands(arguments_of(norm)))):
        norm.meta[_REPEATABLE] = True


def _mark_first_gelus(graph: Graph) -> None:
    """They are slower to repeat than norms, so only enough to need no more memory than eager."""
    spared = 0
    for node in graph.find_nodes(op="call_function", target=aten.gelu.default):
        x = node.args[0]
        is_saved = any(u.target is aten.gelu_backward.default and u.args[1] is x for u in x.users)
        if is_saved and is_served(example_of(x)) and spared < _TRACING_BYTES and not _is_written(x):
            node.meta[_REPEATABLE] = True
            spared += bytes_of(node)


def _is_written(value: Node | None) -> bool:
    base = value and base_of(value)
    return bool(base and any(has_effects(user) and user.args[0] is base for user in base.users))


def _use_stand_in(node: Node) -> None:
    def become(function: Callable[..., Any], *args: Any) -> None:
        node.target, node.args, node.kwargs = function, args, {}

    if node.target in stand_ins.MAX_POOLS:
        grad, x, *window, _ = arguments_of(node).values()
        become(stand_ins.max_pool_backward, grad, x, stand_ins.MAX_POOLS[node.target], *window)
    elif node.target is aten.native_layer_norm_backward.default:
        grad, x, shape, mean, _, weight, _, needs = arguments_of(node).values()
        if norm := _maker(mean, aten.native_layer_norm.default):
            eps = arguments_of(norm)["eps"]
            become(stand_ins.layer_norm_backward, grad, x, shape, weight, eps, needs)
    elif node.target is aten.native_group_norm_backward.default:
        grad, x, mean, _, weight, *_, groups, needs = arguments_of(node).values()
        if norm := _maker(mean, aten.native_group_norm.default):
            eps = arguments_of(norm)["eps"]
            become(stand_ins.group_norm_backward, grad, x, weight, groups, eps, needs)


class _Recomputation:
    """Copies of the forward pass's cheap nodes, within the backward pass."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._copies = graph, dict[Node, Node]()

    def of(self, value: Node, before: Node) -> Node:
        if value not in self._copies:
            is_forward = value.op == "call_function" and not _is_backward(value)
            self._copies[value] = (is_forward and self._copy(value, before)) or value
        return self._copies[value]

    def _copy(self, value: Node, before: Node) -> Node | None:
        if value.target is aten.relu.default:
            source = self.of(value.args[0], before)
            is_again = source.target is stand_ins.normalized
            return self._add(value, before, value.target, (source,), {}) if is_again else None
        if is_view(value) or (value.target is aten.gelu.default and _REPEATABLE in value.meta):
            args = self.of(value.args[0], before), *value.args[1:]
            return self._add(value, before, value.target, args, value.kwargs)
        if value.target is aten.clone.default:  # autograd's, of what an activation overwrites
            source = self.of(value.args[0], before)
            is_alike = str(example_of(source).stride()) == str(example_of(value).stride())
            return source if source.target is stand_ins.normalized and is_alike else None
        is_result = value.target is operator.getitem and value.args[1] == 0
        if not is_result or _REPEATABLE not in value.args[0].meta:
            return None
        norm = value.args[0]
        if norm.target is aten.native_layer_norm.default:
            args = self.of(norm.args[0], before), *norm.args[1:]
            again = self._add(norm, before, norm.target, args, {})
            return self._add(value, before, value.target, (again, 0), {})
        parts = {user.args[1]: user for user in norm.users}
        if not arguments_of(norm)["training"] or not {1, 2} <= parts.keys():
            return None
        x, weight, bias = norm.args[:3]
        args = self.of(x, before), parts[1], parts[2], weight, bias
        return self._add(value, before, stand_ins.normalized, args, {})

    def _add(self, like: Node, before: Node, target: Any, args: Any, kwargs: Any) -> Node:
        with self._graph.inserting_before(before):
            node = self._graph.call_function(target, args, kwargs)
        node.meta = {key: like.meta[key] for key in ("val", "stack_trace") if key in like.meta}
        node.meta["partitioner_tag"] = "is_backward"
        return node
