"""Making one node of each connected run of elementwise ops, and of a reduction that ends one.

Walking backwards, a node joins the run of its earliest reader. The run takes the place of its last
node, so every other reader comes after it, and no cycle can arise.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from wingrad.backends.cpu.elementwise import can_map, can_reduce
from wingrad.backends.cpu.formulas import MOST_INPUTS, MOST_RESULTS, MOST_STEPS
from wingrad.core.device import CPU
from wingrad.core.spec import Shape
from wingrad.graph.ir import Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.ops.fused import FUSED_ELEMENTWISE, Formula, Instruction, Reduction


@dataclass(eq=False)
class _Run:
    """Its lists go from the last node to the first."""

    last: Operation
    shape: Shape
    reduces: bool
    nodes: list[Operation] = field(default_factory=list)  # without a reduction
    inputs: set[Value] = field(default_factory=set)
    results: list[Value] = field(default_factory=list)

    def take(self, node: Operation, is_read_outside: bool) -> bool:
        """A node of a smaller shape is left out, since it would be computed again and again."""
        inputs = (self.inputs - {node.output}).union(node.inputs)
        has_room = len(self.nodes) < MOST_STEPS - 1 and len(inputs) <= MOST_INPUTS
        most_results = 1 if self.reduces else MOST_RESULTS
        if node.output.spec.shape != self.shape or not has_room:
            return False
        if is_read_outside and len(self.results) == most_results:
            return False
        self.nodes.append(node)
        self.inputs = inputs
        self.results += [node.output] * is_read_outside
        return True

    def fused(self) -> Operation:
        nodes = self.nodes[::-1]
        inputs = [*dict.fromkeys(v for node in nodes for v in node.inputs if v in self.inputs)]
        numbers = {v: at for at, v in enumerate([*inputs, *(node.output for node in nodes)])}
        steps = [
            Instruction(n.op, (*n.attrs.items(),), (*map(numbers.__getitem__, n.inputs),))
            for n in nodes
        ]
        results = self.last.inputs if self.reduces else self.results
        attrs = {
            "formula": Formula(len(inputs), (*steps,), (*map(numbers.__getitem__, results),)),
            "reduction": Reduction(self.last.op, (*self.last.attrs.items(),))
            if self.reduces
            else None,
        }
        specs = [value.spec for value in self.results]
        return Operation(self.last.origin, FUSED_ELEMENTWISE, inputs, attrs, specs)


def fuse_elementwise(program: Program) -> bool:
    runs = {
        node: run for node, run in _find_runs(program).items() if len(run.nodes) + run.reduces > 1
    }
    replacements: dict[Value, Value] = {}
    nodes: list[Node] = []
    for node in program.nodes:
        if run := runs.get(node):
            if node is not run.last:
                continue
            node = run.fused()
            replacements.update(zip(run.results, node.outputs, strict=True))
        node.inputs = tuple([replacements.get(value, value) for value in node.inputs])
        nodes.append(node)
    program.nodes, program.outputs = nodes, [replacements.get(v, v) for v in program.outputs]
    return bool(runs)


def _find_runs(program: Program) -> dict[Node, _Run]:
    runs: dict[Node, _Run] = {}
    places = {node: at for at, node in enumerate(program.nodes)}
    readers: defaultdict[Value, set[Node]] = defaultdict(set)  # a run by its last node
    returned = set(program.outputs)
    for node in reversed(program.nodes):
        if isinstance(node, Operation) and not node.is_stable and node.output.spec.device == CPU:
            specs, own = [value.spec for value in node.inputs], readers[node.output]
            if specs and can_map(node.op, *specs, **node.attrs):
                run = runs.get(min(own, key=places.__getitem__, default=node))
                if not (run and run.take(node, len(own) > 1 or node.output in returned)):
                    (run := _Run(node, node.output.spec.shape, reduces=False)).take(node, True)
                runs[node] = run
            elif len(specs) == 1 and can_reduce(node.op, *specs):
                runs[node] = _Run(node, specs[0].shape, True, [], {*node.inputs}, [node.output])
        for value in node.inputs:
            readers[value].add(runs[node].last if node in runs else node)
    return runs
