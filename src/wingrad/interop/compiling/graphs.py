"""From Dynamo's graph to a schedule for each of the ATen graphs that AOTAutograd makes of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from wingrad.interop.aten.decompositions import decompositions
from wingrad.interop.aten.nodes import example_of
from wingrad.interop.aten.whole import kept_whole
from wingrad.interop.compiling.cutting import Pass, Region
from wingrad.interop.compiling.narrowing import narrow_to_read_tokens
from wingrad.interop.compiling.saving import is_only_saved, partition
from wingrad.interop.compiling.schedule import Schedule
from wingrad.interop.tensors import is_served


def compiled(module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    examples = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    floats = [x for x in examples if isinstance(x, torch.Tensor) and x.is_floating_point()]
    if torch.is_autocast_enabled("cpu") or (floats and not any(map(_is_ours, floats))):
        return module.forward  # type: ignore[no-any-return]
    backend = aot_autograd(
        inference_compiler=partial(CompiledGraph, Pass.INFERENCE),
        fw_compiler=partial(CompiledGraph, Pass.FORWARD),
        bw_compiler=partial(CompiledGraph, Pass.BACKWARD),
        partition_fn=partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with kept_whole():
        return backend(module, inputs)  # type: ignore[no-any-return]


def _is_ours(tensor: torch.Tensor) -> bool:
    return tensor.dtype is torch.float32 and is_served(tensor)


class CompiledGraph:
    def __init__(self, kind: Pass, module: GraphModule, inputs: Sequence[Any]) -> None:
        self._boxed_call = True  # it takes a list and empties it, so that inputs can die early
        if kind is Pass.INFERENCE:
            narrow_to_read_tokens(module.graph)
        *nodes, end = module.graph.nodes
        given = [node for node in nodes if node.op == "placeholder"]
        attributes = [node for node in nodes if node.op == "get_attr"]
        self._attributes = [torch.fx.graph_module._get_attr(module, n.target) for n in attributes]
        for node, value in zip(attributes, self._attributes, strict=True):
            if example_of(node) is None:
                node.meta["val"] = value
        self._results = end.args[0]
        self._outputs = [*dict.fromkeys(end.all_input_nodes)]
        computed = [node for node in nodes if node.op == "call_function"]
        for node in computed:
            if node.target is torch.ops.higher_order.run_with_rng_state:
                node.meta["val"] = _example_of_replay(node)
        loose = {*given} if kind is Pass.BACKWARD else {*filter(is_only_saved, computed)}
        region = Region(kind, [*given, *attributes], computed, self._outputs, loose)
        self._schedule = Schedule(region)
        if kind is Pass.FORWARD and (context := torch._guards.TracingContext.try_get()):
            # Nothing that is saved gets written over, so a backward pass can be repeated.
            context.fw_metadata.bw_donated_idxs = []

    def __call__(self, inputs: list[Any]) -> Any:
        inputs += self._attributes
        found = dict(zip(self._outputs, self._schedule(inputs), strict=True))
        if not isinstance(self._results, list | tuple):
            return map_arg(self._results, found.__getitem__)
        return [found[each] if type(each) is Node else each for each in self._results]


def _example_of_replay(node: Node) -> Any:
    """PyTorch leaves it out for a random operator that a checkpoint runs again."""
    state, operator, *args = map_arg(node.args, example_of)
    with state.fake_mode:
        return operator(*args, **map_arg(node.kwargs, example_of))
