"""Running a program node by node, as to find the node that makes the first NaN."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wingrad.core.device_array import on_host
from wingrad.core.dim import Sizes, SizesOfRun
from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.storage import awake, private
from wingrad.errors import GraphError, WingradError
from wingrad.graph.ir import Input, Node, Operation, Value
from wingrad.graph.program import Program, blame


class Interpreter:
    """Runs a program as it was written. With `check_nan`, it stops at the first NaN."""

    def __init__(self, program: Program, check_nan: bool) -> None:
        self.program, self._check_nan = program, check_nan

    def __call__(self, arrays: Sequence[Array], sizes: Sizes | None = None) -> list[Array]:
        sizes = sizes if isinstance(sizes, SizesOfRun) else SizesOfRun(sizes or {})
        known: dict[Value, Array] = dict(zip(self.program.inputs, map(awake, arrays), strict=True))
        uses = self.program.uses()
        with recording(None):
            for node in self.program.nodes:
                inputs = [known[value] for value in node.inputs]
                if not isinstance(node, Input):
                    try:
                        known.update(zip(node.outputs, node.compute(inputs, sizes), strict=True))
                    except WingradError as error:
                        raise blame(node, error) from None
                checked = node.outputs if self._check_nan else ()
                if any(uses[v] and np.isnan(on_host(known[v])).any() for v in checked):
                    raise GraphError(_report(node, inputs))
                uses.subtract(node.inputs)
                for value in {value for value in node.inputs if not uses[value]}:
                    del known[value]
        return [private(known[value]) for value in self.program.outputs]


def _report(node: Node, inputs: list[Array]) -> str:
    if not isinstance(node, Operation):
        return f"the {node.kind} {node.origin} holds a NaN"
    ranges = ", ".join(
        f"{value.name!r} in [{float(array.min()):.4g}, {float(array.max()):.4g}]"
        for value, array in zip(node.inputs, map(on_host, inputs), strict=True)
        if array.size
    )
    return f"node {node.origin} made a NaN: {node.kind} of {ranges or 'nothing'}"
