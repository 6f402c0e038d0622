"""`torch.compile`, with Wingrad's backend or PyTorch's default one, beside eager PyTorch."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from wingrad.check.adapters.pytorch import PyTorch

_READS = ("tolist", "item", "__bool__", "__float__", "__index__", "__int__")


class _Reads(TorchFunctionMode):  # type: ignore[misc]
    """Notes whether Python takes a setting from a tensor that is no constant."""

    def __init__(self, constants: Any) -> None:
        super().__init__()
        self.constants, self.happened = set(map(id, constants)), False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.happened |= func.__name__ in _READS and id(args[0]) not in self.constants
        return func(*args, **(kwargs or {}))


class Inductor(PyTorch):
    compiler = "inductor"
    control = PyTorch  # a fault that this shares is not the compiler's

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        torch.compiler.reset()  # nothing of an earlier case may serve this one, or count to a limit
        self._compiled: dict[Any, Callable[..., Any]] = {}

    def forward(self, inputs: list[Any]) -> list[Any]:
        kinds = tuple((x.shape, x.dtype) for x in inputs)
        if kinds in self._compiled:
            return list(self._compiled[kinds](*inputs))
        # Dynamo cannot follow the interpreter of ONNX, so it gets the calls that this makes.
        reads, interpret = _Reads(self.constants.values()), super().forward

        def traced(*inputs: Any) -> list[Any]:
            with reads:
                return interpret(list(inputs))

        graph = make_fx(traced, pre_dispatch=True, _error_on_data_dependent_ops=False)(*inputs)
        graphs = []

        def backend(module: Any, examples: Any) -> Any:
            graphs.append(module)
            return torch._dynamo.lookup_backend(self.compiler)(module, examples)

        compiled = torch.compile(graph, backend=backend, fullgraph=True, dynamic=False)
        outputs = self._run_first(compiled, inputs)
        if not graphs:
            raise NotImplementedError("torch.compile has found nothing to compile")
        if not reads.happened:  # otherwise the trace holds only for these values
            self._compiled[kinds] = compiled
        return outputs

    def _run_first(self, compiled: Callable[..., Any], inputs: list[Any]) -> list[Any]:
        return list(compiled(*inputs))


class Wingrad(Inductor):
    compiler = "wingrad"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # After a fault of its own, in either pass, the backend would let PyTorch do the work.
        warnings.filterwarnings("error", "Wingrad leaves")

    def _run_first(self, compiled: Callable[..., Any], inputs: list[Any]) -> list[Any]:
        from wingrad.interop.labels import PYTORCH, WINGRAD, Label

        with torch.autograd.profiler.profile() as profile:
            outputs = super()._run_first(compiled, inputs)
        found = (Label.parsed(event.name) for event in profile.function_events)
        labels = [label for label in found if label and label.detail]
        if not any(label.runner == WINGRAD for label in labels):
            left = [f": {each.name}, {each.detail}" for each in labels if each.runner == PYTORCH]
            raise NotImplementedError(f"Wingrad leaves all the work to PyTorch{''.join(left[:1])}")
        return outputs
