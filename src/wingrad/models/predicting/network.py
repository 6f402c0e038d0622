"""A network as a function from a batch of arrays to each sample's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wingrad.core.device import DeviceLike, as_device
from wingrad.core.mode import no_grad
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.graph import function
from wingrad.nn import Module
from wingrad.ops.creation import tensor

if TYPE_CHECKING:
    from onnx import GraphProto

Outputs = dict[str, Array]

_LINEAR = frozenset({"Add", "Conv", "Gemm", "MatMul", "QGemm", "QLinearConv", "QLinearMatMul"})
_PASSING_ON = frozenset(
    {"Cast", "DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze"}
)


class Network:
    batch_size: int | None = None  # if it takes no other
    output_names: Sequence[str] = ("output",)

    def __init__(self, module: Module, device: DeviceLike) -> None:
        self.device = as_device(device)
        self.module = module.to(self.device)
        self._traced = function(self.module)

    def __call__(self, *inputs: Array) -> Outputs:
        with no_grad():
            results = self._traced(*(tensor(x, device=self.device) for x in inputs))
        results = results if len(self.output_names) > 1 else [results]
        if not all(isinstance(result, Tensor) for result in results):
            raise ArgumentError("the model returns a sequence; run it from Python, by wg.onnx.load")
        return {name: y.cpu().numpy() for name, y in zip(self.output_names, results, strict=True)}

    def each(self, *inputs: Array) -> list[Outputs]:
        """For each sample of the batch, what a batch of that sample alone would give."""
        count = len(inputs[0])
        size = max(self.batch_size or 0, count)
        if count < size:
            inputs = tuple(x[np.arange(size) % count] for x in inputs)
        outputs = self(*inputs)
        if size == 1:
            return [outputs]
        for name, output in outputs.items():
            if output.shape[:1] != (size,):
                raise ShapeError(f"the output {name!r} has no row for each of {size} samples")
        # Copies, so that a sample that is kept does not keep its batch.
        return [{name: y[[row]] for name, y in outputs.items()} for row in range(count)]

    def logits(self, scores: Array) -> Array:
        return scores


class OnnxNetwork(Network):
    """It knows which batches a file takes, and which would change its answers."""

    def __init__(self, path: str, device: DeviceLike) -> None:
        from wingrad.onnx import load
        from wingrad.onnx.files import read_model_and_weights

        module = load(path)
        super().__init__(module, device)
        self.inputs, self.outputs = module.inputs, module.outputs
        self.output_names = [port.name for port in module.outputs]
        graph = read_model_and_weights(Path(path))[0].graph
        self._ends_linearly = _last_operator(graph) in _LINEAR
        firsts = [port.shape[0] for port in self.inputs if port.shape]
        self.batch_size = next((size for size in firsts if isinstance(size, int)), None)
        # Such an operator takes its scale from the whole batch, and from its padding.
        if any(node.op_type.startswith("DynamicQuantize") for node in graph.node):
            self.take_one_at_a_time()

    def take_one_at_a_time(self) -> None:
        self.batch_size = self.batch_size or 1

    def each(self, *inputs: Array) -> list[Outputs]:
        """A file may leave its batch open, and yet have a batch of one written into a reshape."""
        count = len(inputs[0])
        if self.batch_size != 1:
            try:
                return super().each(*inputs)
            except ShapeError:
                if self.batch_size or count == 1:
                    raise
        outputs = [self(*(x[[row]] for x in inputs)) for row in range(count)]
        self.take_one_at_a_time()
        return outputs

    def logits(self, scores: Array) -> Array:
        """Many files end in a softmax, which each exporter spells in a way of its own."""
        scores = scores.astype(np.float32)
        if self._ends_linearly or scores.min() < 0 or abs(scores.sum() - 1) >= 0.01:
            return scores
        logarithms: Array = np.log(scores.clip(np.finfo(np.float32).tiny))
        return logarithms


def _last_operator(graph: GraphProto) -> str | None:
    """The last that computes anything on the way to the first output."""
    names = [output.name for output in graph.output[:1]]
    for node in reversed(graph.node):
        if names and names[0] in node.output:
            if node.op_type not in _PASSING_ON:
                return str(node.op_type)
            names = node.input
    return None
