"""ONNX's standard interface to a runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import DeviceError
from wingrad.graph import function
from wingrad.onnx.module import OnnxModule, load


class Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, module: OnnxModule) -> None:
        self.module, self._traced = module, function(module)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """`inputs`: one array, a list of them or a dict by name. Outputs go by position or name."""
        with no_grad():
            if isinstance(inputs, Mapping):
                result = self._traced(**{name: _array(value) for name, value in inputs.items()})
            else:
                listed = inputs if isinstance(inputs, list | tuple) else [inputs]
                result = self._traced(*map(_array, listed))
        names = [port.name for port in self.module.outputs]
        results = result if len(names) > 1 else [result]
        return base.namedtupledict("Outputs", names)(*map(_to_numpy, results))


def _array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic) else value


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_to_numpy, value))
    return value.numpy().copy(order="C") if isinstance(value, Tensor) else value


class Backend(base.Backend):  # type: ignore[misc]
    """`Backend.prepare(model).run(inputs)` runs a model as an optimised graph."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper().partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not cls.supports_device(device):
            raise DeviceError(f"the ONNX backend runs on the CPU, not on {device!r}")
        return Prepared(load(model))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> Any:
        untyped = (
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
            for names in (node.input, node.output)
        )
        opset = helper.make_opsetid("", kwargs.get("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", *untyped), opset_imports=[opset]
        )
        given = dict(zip(filter(None, node.input), inputs, strict=True))
        return cls.prepare(model, device).run(given)
