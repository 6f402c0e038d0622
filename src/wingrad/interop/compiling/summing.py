"""Finding the data gradients that no one sees but through the weights' gradients.

A gradient that has come through a stride is large at a few pixels and small between them, and
Winograd's tiles leave such windows to the direct sum. A weight's gradient adds up all pixels, so
the last digits of the small ones are lost there in any case. See docs/winograd.md.
"""

from __future__ import annotations

import operator

from torch.fx import Graph, Node

from wingrad.interop.aten import stand_ins
from wingrad.interop.aten.products import IS_SUMMED
from wingrad.interop.aten.registry import aten

# All their results but the first are the gradients of weights.
_LAYERS = (
    aten.convolution_backward.default,
    aten.native_batch_norm_backward.default,
    stand_ins.group_norm_backward,
    stand_ins.layer_norm_backward,
)


def mark_summed_gradients(backward: Graph) -> None:
    seen: set[Node] = set()
    for node in reversed(backward.nodes):
        if node.target is operator.getitem and node.args[0].target in _LAYERS and node.args[1]:
            continue
        if node in seen or node.is_impure():  # the graph's output is, and so is a write
            seen.update(node.all_input_nodes)
        elif node.target is aten.convolution_backward.default:
            node.meta[IS_SUMMED] = True
