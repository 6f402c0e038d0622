"""PyTorch's second opinion, which is asked before a backend is blamed."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, NamedTuple

from onnx import NodeProto

from wingrad.check.case import Case, is_float
from wingrad.check.oracle import Oracle
from wingrad.check.reference import promoted
from wingrad.check.sandbox import BackendError, Sandbox

_SECONDS = 60  # for one node


class Opinion(NamedTuple):
    values: dict[str, Any]
    is_whole: bool  # PyTorch computed every node; otherwise the reference stood in for some
    objection: str | None = None  # why PyTorch takes the graph for invalid


def _evaluate(backend: Any, node: NodeProto, inputs: list[Any], opset: int) -> list[Any]:
    return list(backend.run_node(node, inputs, opset))


class SecondOpinion:
    """PyTorch has a process of its own too: it can crash, and it loads while the run begins."""

    def __init__(self, memory: int, is_needed: bool = True) -> None:
        self._sandbox = Sandbox("pytorch", memory) if is_needed and find_spec("torch") else None

    def wait_until_loaded(self) -> None:
        if self._sandbox is not None:
            self._sandbox.start()

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()

    def __call__(self, case: Case, oracle: Oracle) -> Opinion:
        if case.answers or self._sandbox is None:
            return Opinion(oracle.values, bool(case.answers))
        values, is_whole, opset = dict(oracle.values), True, case.opsets.get("", 1)
        made = {name for node in case.nodes for name in node.output}
        for step in (step for step in oracle.steps if step.outputs[0] in made):
            node = step.node
            inputs = [values[name] if name else None for name in node.input]
            try:
                results = self._sandbox.call(_evaluate, node, inputs, opset, seconds=_SECONDS)
                pairs = zip(node.output, results, strict=False)
                values |= {name: promoted(result) for name, result in pairs if name}
            except BackendError as error:
                # PyTorch lacks much for integers and empty tensors, which says nothing of a graph.
                is_ordinary = any(is_float(x) and x.size for x in inputs[:1] if x is not None)
                is_lacking = error.cause in ("", NotImplementedError.__name__)
                if oracle.is_strict and is_ordinary and not is_lacking:
                    return Opinion(values, False, f"PyTorch refuses {node.op_type}: {error}")
                is_whole = is_whole and node.op_type == "Constant"
                try:
                    values.update(zip(step.outputs, step(values), strict=False))
                except Exception as later:  # PyTorch has given an earlier node another shape
                    return Opinion(values, False, f"{node.op_type} fails after PyTorch: {later}")
        return Opinion(values, is_whole)
