"""Cases with fewer nodes. Where a graph is cut, the oracle's values become its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import NodeProto

from wingrad.check.case import Case, edited, reads
from wingrad.check.oracle import Oracle

_SETTING_SIZE = 8  # integers up to this many are a shape or axes, and not data


def prefix(case: Case, oracle: Oracle, count: int) -> Case:
    """The first `count` nodes. Only what leaves them is an output, so their fusions survive."""
    kept, later = case.nodes[:count], {n for node in case.nodes[count:] for n in reads(node)}
    leaving = [n for node in kept for n in node.output if n in later or n in case.outputs]
    return case.changed(nodes=kept, outputs=[n for n in leaving if oracle.dtypes[n] is not None])


def window(case: Case, oracle: Oracle, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> Case:
    """Some of a graph's nodes on their own."""
    varying = set(case.feeds)
    for node in case.nodes:
        if not varying.isdisjoint(reads(node)):
            varying.update(node.output)
    # A quantised weight stays one. In a quantised graph, a runtime may quantise a float weight.
    read = {name for node in nodes for name in reads(node)} - varying
    read -= {name for node in nodes for name in node.output}
    nodes = [
        *(n for n in case.nodes if n.op_type == "DequantizeLinear" and n.output[0] in read),
        *nodes,
    ]
    made = {name for node in nodes for name in node.output}
    feeds, constants = dict(case.feeds), dict(case.constants)
    for name in (name for node in nodes for name in reads(node)):
        if name in made or name in feeds or name in constants or oracle.dtypes[name] is None:
            continue
        array = oracle.result(name)
        is_setting = array.dtype.kind == "i" and array.ndim <= 1 and array.size <= _SETTING_SIZE
        (feeds if name in varying and not is_setting else constants)[name] = array
    return case.changed(nodes=nodes, outputs=outputs, feeds=feeds, constants=constants)


def tails(case: Case, oracle: Oracle) -> Iterator[Case]:
    """The last node, with ever more of the nodes that feed it."""
    outputs = [name for name in case.outputs if name in case.nodes[-1].output]
    feeding, count = case.changed(outputs=outputs).nodes, 1
    while outputs and count < 2 * len(feeding):
        yield window(case, oracle, feeding[-count:], outputs)
        count += 1 if count < 4 else count


def fewer_outputs(case: Case, oracle: Oracle) -> Iterator[Case]:
    for name in case.outputs if len(case.outputs) > 1 else ():
        yield case.changed(outputs=[other for other in case.outputs if other != name])


def fewer_nodes(case: Case, oracle: Oracle) -> Iterator[Case]:
    """Without one node: its inputs become outputs and its results inputs, or it is bridged."""
    made = {name for node in case.nodes for name in node.output}
    for node in case.nodes if len(case.nodes) > 1 else ():
        others = [other for other in case.nodes if other is not node]
        outputs = [name for name in case.outputs if name not in node.output]
        exposed = [name for name in reads(node) if name in made and name not in outputs]
        if outputs:
            yield window(case, oracle, others, outputs)
        if exposed and all(oracle.dtypes[name] is not None for name in exposed):
            yield window(case, oracle, others, outputs + exposed)
        result = node.output[0]
        for name in exposed if len(node.output) == 1 and result not in case.outputs else ():
            if oracle.dtypes[name] == oracle.dtypes[result]:
                bridged = [
                    edited(other, inputs=[name if n == result else n for n in other.input])
                    for other in others
                ]
                yield case.changed(nodes=bridged)
