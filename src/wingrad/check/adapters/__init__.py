"""The runtimes under test, behind ONNX's backend interface: `prepare(model).run(inputs)`.

A backend may also have `prepare_unoptimised(model)`, and `gradients(model, inputs, weights)`, which
returns for each input the gradient of the outputs' weighted sum, or None for one that is no float.
Its `control`, if it has one, is another backend: a case that fails there too is not blamed on it.

A reproducer holds a copy of its backend's file, and of those here that it imports.
"""

from __future__ import annotations

from typing import NamedTuple


class Adapter(NamedTuple):
    target: str  # as `pkgutil.resolve_name` takes it
    package: str | None = None  # what must be installed
    timeout: float = 3.0  # seconds for a small case
    imports: tuple[str, ...] = ()  # what else it will load

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def preloaded(self) -> list[str]:
        """Slow to import, and safe to import before a fork. Of a stranger's module, who knows."""
        own = ["wingrad.backends.cpu", "wingrad.onnx"] * self.is_wingrad
        return [self.module, *own, *self.imports] if self.package else []

    @property
    def is_wingrad(self) -> bool:
        return self.package == "wingrad"


def _built_in(module: str, name: str) -> str:
    return f"{__name__}.{module}:{name}"


ADAPTERS = {
    "wingrad": Adapter(_built_in("own", "Graph"), "wingrad"),
    "wingrad-eager": Adapter(_built_in("own", "Eager"), "wingrad"),
    "wingrad-cuda": Adapter(_built_in("own", "Cuda"), "wingrad", timeout=60.0),  # it compiles
    "onnxruntime": Adapter(_built_in("onnxruntime", "OnnxRuntime"), "onnxruntime"),
    "openvino": Adapter(_built_in("openvino", "OpenVino"), "openvino"),
    "pytorch": Adapter(_built_in("pytorch", "PyTorch"), "torch"),
    "torch-compile": Adapter(
        _built_in("torch_compile", "Wingrad"), "torch", 30.0, ("wingrad.interop.compiling.graphs",)
    ),
    "torch-inductor": Adapter(_built_in("torch_compile", "Inductor"), "torch", timeout=300.0),
}


def adapter_for(backend: str) -> Adapter:
    return ADAPTERS.get("wingrad" if backend == "wingrad-graph" else backend) or Adapter(backend)
