"""From a decomposed graph to a `Body`."""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg
from torch.utils._pytree import (
    keystr,
    tree_leaves,
    tree_leaves_with_path,
    tree_map_only,
    tree_unflatten,
)

from wingrad.core.op import Array
from wingrad.errors import GraphError, WingradError
from wingrad.interop.aten.nodes import call_of, example_of, is_view
from wingrad.interop.aten.registry import LOWERINGS, aten
from wingrad.interop.converting.assumptions import guards_of
from wingrad.interop.converting.body import Body, Slot, Step
from wingrad.interop.converting.calls import Sketch, function_of, rehearse, with_gradient_of
from wingrad.interop.converting.decomposing import LAYER, Decomposed, operands_of, pure_form
from wingrad.interop.converting.exporting import REMEDY, Exported
from wingrad.interop.converting.mirroring import array_of
from wingrad.interop.converting.signature import Outputs
from wingrad.ops.cast import clone

_SYNONYMS = {aten._unsafe_view.default: aten.view.default}
_WITH_STATISTICS = aten.batch_norm.default, aten.instance_norm.default
_MOST_NAMES = 3


def translate(exported: Exported, decomposed: Decomposed) -> Body:
    return _Translator(exported, decomposed).body()


class _Translator:
    def __init__(self, exported: Exported, decomposed: Decomposed) -> None:
        self._exported, (self._module, self._counters) = exported, decomposed
        leaves = tree_leaves_with_path(exported.inputs)
        self._names = [
            f"{path[0].key}{keystr(path[1:])}" for path, x in leaves if isinstance(x, torch.Tensor)
        ]
        self._numbers = count(len(self._names))
        self._slots: dict[Node, Slot] = {}
        self._constants: dict[int, Array] = {}
        self._lacking: defaultdict[str, dict[str, None]] = defaultdict(dict)  # with their layers
        # A layer that is registered twice goes by its first name.
        first = {layer: name for name, layer in exported.model.named_modules()}
        layers = exported.model.named_modules(remove_duplicate=False)
        self._layers = {name: first[layer] for name, layer in layers}

    def body(self) -> Body:
        graph, inputs = self._module.graph, self._take_inputs()
        writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
        steps, parameters = [], self._exported.program.graph_signature.parameters
        olds = {node.args[1]: self._slots[node.args[0]] for node in writes}
        copies = _copies_of_statistics(graph.nodes)
        for node in _needed(graph.nodes, writes):
            if node.op == "get_attr":
                self._slots[node] = self._constant(getattr(self._module, str(node.target)))
            elif node in copies:
                source, key = self._slots[node.all_input_nodes[0]], next(self._numbers)
                has_gradient = node.meta["origin"].has_gradient
                steps.append(Step("a copy", clone, (source,), {}, None, has_gradient, key))
                self._slots[node] = Slot(key)
            elif (original := _original_of(node)) is not None:
                self._slots[node] = self._slots[original]
            elif node.op == "call_function" and node not in writes:
                self._slots[node] = Slot(next(self._numbers))
                steps += self._steps_for(node)
            if node in olds and olds[node].key in parameters:
                args, key = (olds[node], self._slots[node]), next(self._numbers)
                steps.append(Step("a write", with_gradient_of, args, {}, None, True, key))
                self._slots[node] = Slot(key)
        updates = [map_arg(node.args[:2], self._slots.__getitem__) for node in writes]
        if any(target.key in self._constants for target, _ in updates):
            raise GraphError("the model writes to a tensor that is no buffer; register it as one")
        if self._lacking:
            raise GraphError(self._complaint())
        results = map_arg(tree_leaves(graph.output_node().args), self._slots.__getitem__)
        kept = [*dict.fromkeys(_keys_in((*results, *(new for _, new in updates))))]
        read = _mark_deaths(steps, {*kept, *(target.key for target, _ in updates)})
        guards, slots = guards_of(dict(zip(self._names, inputs, strict=True))), map(Slot, count())
        members = self._exported.model.named_parameters(remove_duplicate=False)
        return Body(
            guards.ports,
            _plain(tree_map_only(torch.Tensor, lambda _: next(slots), self._exported.inputs)),
            guards,
            sorted(key for key in read if isinstance(key, str)),
            {key: array for key, array in self._constants.items() if key in read},
            steps,
            updates,
            _plain(tree_unflatten(results, self._exported.program.call_spec.out_spec)),
            kept,
            self._exported.custom_backward,
            self._exported.idle_backward,
            frozenset(name for name, each in members if each.requires_grad),
            self._exported.model.training,
            self._exported.modes,
        )

    def _take_inputs(self) -> list[torch.Tensor]:
        """Give each placeholder its slot. Returns the fake tensors for the model's own inputs."""
        program, inputs = self._exported.program, list[torch.Tensor]()
        nodes = program.graph.find_nodes(op="placeholder")
        pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
        specs = [spec for node, spec in pairs if isinstance(example_of(node), torch.Tensor)]
        for node, spec in zip(self._module.graph.find_nodes(op="placeholder"), specs, strict=True):
            if spec.kind is InputKind.USER_INPUT:
                self._slots[node] = Slot(len(inputs))
                inputs.append(example_of(node))
            elif spec.kind is InputKind.CONSTANT_TENSOR:
                self._slots[node] = self._constant(program.constants[spec.target])
            else:
                self._slots[node] = Slot(str(spec.target))
        return inputs

    def _constant(self, tensor: Any) -> Slot:
        self._constants[key := next(self._numbers)] = array_of(tensor, "a constant of the model")
        return Slot(key)

    def _steps_for(self, node: Node) -> list[Step]:
        """Its step, or none if it is lacking."""
        origin, has_gradient = node.meta.get("origin", (node, True))
        path, _ = [("", ""), *origin.meta.get("nn_module_stack", {}).values()][-1]
        source, layer = _source_of(node), self._layers.get(path, path)
        target, example = _SYNONYMS.get(pure := pure_form(source), pure), example_of(source)
        function = function_of(target, tree_leaves(map_arg(source.args, example_of)))
        if function is None:
            self._lacking[str(target)][layer] = None
            return []
        operands: dict[Node, Any] = {each: each for each in node.all_input_nodes}
        if node.target is LAYER:
            operands = dict(zip(*map(tree_leaves, (operands_of(source), node.args)), strict=True))
        is_number = isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)
        try:
            args, kwargs = self._arguments(source, map_arg(operands, self._slots.__getitem__))
            key, owner = int(self._slots[node].key), None if is_number else layer
            step = Step(str(target), function, args, kwargs, owner, has_gradient, key)
            if isinstance(target, torch._ops.OpOverload) and not is_number:
                fakes = {self._slots[each].key: example_of(each) for each in node.all_input_nodes}
                rehearse(step, fakes, example)
        except (WingradError, TypeError) as error:
            self._lacking[f"{target} ({error})"][layer] = None
            return []
        if target is aten.batch_norm.default:
            counter = str(getattr(args[3], "key", "")).removesuffix("running_mean")
            counter += "num_batches_tracked"
            step.args = (*args, Slot(counter) if counter in self._counters else None)
        return [step]

    def _arguments(self, node: Node, slots: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """As `nodes.lower` would pass them."""
        args, kwargs = call_of(node, slots.__getitem__)
        if node.target in LOWERINGS and LOWERINGS[node.target].takes_node:
            kwargs["node"] = Sketch.of(node)
        return args, kwargs

    def _complaint(self) -> str:
        lines = []
        for lacking, layers in self._lacking.items():
            names = [name or "the model's own forward" for name in layers]
            more = f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else ""
            lines.append(f"  {lacking}, in {', '.join(names[:_MOST_NAMES])}{more}")
        head = f"{type(self._exported.model).__name__} has operators that Wingrad lacks:"
        return "\n".join([head, *lines, f"To let PyTorch run those, {REMEDY}"])


def _source_of(node: Node) -> Node:
    """The node that says what this one computes."""
    return node.meta["origin"].node if node.target is LAYER else node


def _original_of(node: Node) -> Node | None:
    """The node of which this one is a mere copy. Tensors that never change need none."""
    operands, target = node.all_input_nodes, _source_of(node).target
    if target is operator.getitem and operands[0].target is LAYER:
        is_alone = isinstance(example_of(_source_of(operands[0])), torch.Tensor)
        return operands[0] if is_alone else None
    if not node.meta.get("origin", (node, True))[1]:  # the copy also stops the gradient
        return None
    if target in (aten.alias.default, aten.clone.default):
        return operands[0]
    if node.target is aten.copy.default:
        old, new = map(example_of, (operands[0], operands[-1]))
        is_alike = old.dtype is new.dtype and statically_known_true(sym_eq(old.shape, new.shape))
        return operands[-1] if is_alike else None
    return None


def _copies_of_statistics(nodes: Any) -> set[Node]:
    """The clones that must be real ones, since a norm writes to them or to their originals."""
    written = set()
    for node in nodes:
        if (norm := _source_of(node)).target in _WITH_STATISTICS:
            operands = zip(operands_of(norm)[0], node.args[0], strict=True)
            written |= {_base_of(own) for each, own in operands if each in norm.args[3:5]}
    clones = (node for node in nodes if _source_of(node).target is aten.clone.default)
    return {node for node in clones if {node, _base_of(node.all_input_nodes[0])} & written}


def _base_of(node: Node) -> Node:
    """The node that has made this one's memory."""
    while node.target is operator.getitem or is_view(node):
        node = node.args[0]
    return node


def _needed(nodes: Any, writes: list[Node]) -> list[Node]:
    """Without PyTorch's assertions. A norm stays, as it may update its statistics."""
    needed = set(writes)
    for node in reversed(nodes):
        if node in needed or node.op == "output" or _source_of(node).target in _WITH_STATISTICS:
            needed.update([node, *node.all_input_nodes])
    return [node for node in nodes if node in needed]


def _keys_in(argument: Any) -> Iterator[str | int]:
    if isinstance(argument, Slot):
        yield argument.key
    elif isinstance(argument, tuple):
        for each in argument:
            yield from _keys_in(each)


def _mark_deaths(steps: list[Step], kept: set[str | int]) -> set[str | int]:
    """Tell each step which results no later one reads. Returns all the keys that are read."""
    read = set(kept)
    for step in reversed(steps):
        own = {step.result, *_keys_in((*step.args, *step.kwargs.values()))}
        step.dying = [key for key in own - read if isinstance(key, int)]
        read |= own
    return read


def _plain(tree: Any) -> Any:
    """With containers of Python's or Wingrad's in place of the model's own."""
    if isinstance(tree, Slot):
        return tree
    if dataclasses.is_dataclass(tree):
        fields = tree if isinstance(tree, Mapping) else vars(tree)
        return Outputs({name: _plain(each) for name, each in fields.items()})
    if isinstance(tree, Mapping):
        return {name: _plain(each) for name, each in tree.items()}
    if hasattr(tree, "_fields"):
        return type(tree)(*map(_plain, tree))
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree
