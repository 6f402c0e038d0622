"""ONNX's standard interface to a runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from wingrad.core.device import CPU, Device, as_device
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import DeviceError
from wingrad.graph import function
from wingrad.onnx.module import OnnxModule, load
from wingrad.ops.exchange import as_tensor


class Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, module: OnnxModule, device: Device = CPU) -> None:
        self.module, self._traced, self._device = module.to(device), function(module), device

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """`inputs`: one array, a list of them or a dict by name. Outputs go by position or name."""
        with no_grad():
            if isinstance(inputs, Mapping):
                result = self._traced(**{name: self._sent(x) for name, x in inputs.items()})
            else:
                listed = inputs if isinstance(inputs, list | tuple) else [inputs]
                result = self._traced(*map(self._sent, listed))
        names = [port.name for port in self.module.outputs]
        results = result if len(names) > 1 else [result]
        return base.namedtupledict("Outputs", names)(*map(_to_numpy, results))

    def _sent(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._sent, value))
        if isinstance(value, np.generic | np.ndarray):
            return as_tensor(np.asarray(value), device=self._device)
        return value


def _named(device: str) -> Device:
    """ONNX writes "CPU" or "CUDA", with or without a number."""
    return CPU if device.upper().partition(":")[0] == "CPU" else as_device(device.lower())


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_to_numpy, value))
    return value.cpu().numpy().copy(order="C") if isinstance(value, Tensor) else value


class Backend(base.Backend):  # type: ignore[misc]
    """`Backend.prepare(model).run(inputs)` runs a model as an optimised graph.

    ```python
    import onnx

    wg.onnx.export(nn.ReLU(), (wg.randn(2),), "relu.onnx")
    runner = wg.onnx.Backend.prepare(onnx.load("relu.onnx"))
    (result,) = runner.run(wg.tensor([-1.0, 2.0]).numpy())
    assert result.tolist() == [0, 2]
    ```
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether models can run here on `device`, which is "CPU", "CUDA" or such as "CUDA:1"."""
        try:
            _named(device)
        except DeviceError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Load `model`. The result's `run` takes NumPy arrays, in a list or by name."""
        return Prepared(load(model), _named(device))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Run one operator on NumPy arrays, at the newest opset or at `opset_version=`."""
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
