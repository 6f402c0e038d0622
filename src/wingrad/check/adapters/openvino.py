"""OpenVINO on the CPU, held to float32."""

import sys
from functools import cache
from typing import Any, cast

import numpy as np
import onnx

sys.modules.setdefault("openvino.tools.ovc", cast(Any, None))  # its import sends telemetry

import openvino  # noqa: E402

_core = cache(openvino.Core)


def _require_32_bits(array: Any) -> None:
    """The CPU plugin narrows 64-bit types by design, which is no fault to report."""
    if array.dtype == np.float64:
        raise NotImplementedError("float64 is computed in float32")
    if array.dtype.kind in "iu" and (array != array.astype(np.int32)).any():
        raise NotImplementedError("integers are computed in int32")


class OpenVino:
    def __init__(self, model: Any) -> None:
        stored = {each.name for each in model.graph.initializer}
        self.names = [each.name for each in model.graph.input if each.name not in stored]
        ends = {name for node in model.graph.node if node.op_type == "Slice" for name in node.input}
        for each in model.graph.initializer:
            if each.name not in ends:  # those of a slice may be clamped
                _require_32_bits(onnx.numpy_helper.to_array(each))
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        self.compiled = _core().compile_model(
            _core().read_model(model.SerializeToString()), "CPU", settings
        )
        self.request = self.compiled.create_infer_request()

    @classmethod
    def prepare(cls, model: Any) -> "OpenVino":
        return cls(model)

    def run(self, inputs: list[Any]) -> Any:
        for array in inputs:
            _require_32_bits(array)
        # An input whose values are never read may be gone, and the others may have new names.
        named = dict(zip(self.names, inputs, strict=True))
        if len(self.compiled.inputs) < len(inputs):
            inputs = [named[min(port.names & named.keys())] for port in self.compiled.inputs]
        return self.request.infer(inputs).to_tuple()
