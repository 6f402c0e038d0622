"""ONNX Runtime on the CPU, with all its optimisations."""

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


class OnnxRuntime:
    def __init__(self, model: Any, level: Any) -> None:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = level
        settings.log_severity_level = 4  # its errors are raised as well
        self.session = onnxruntime.InferenceSession(
            model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
        )
        self.names = [each.name for each in self.session.get_inputs()]

    @classmethod
    def prepare(cls, model: Any) -> "OnnxRuntime":
        return cls(model, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL)

    @classmethod
    def prepare_unoptimised(cls, model: Any) -> "OnnxRuntime":
        return cls(model, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)

    def run(self, inputs: list[Any]) -> Any:
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))
