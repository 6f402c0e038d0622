"""An ONNX model as a module made of Wingrad's ops."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import nullcontext
from functools import reduce
from pathlib import Path
from typing import Any

from onnx import ModelProto

from wingrad.core.collector import without_collections
from wingrad.core.device import CPU, Device
from wingrad.core.dim import Sizes
from wingrad.core.mode import mode, uploading
from wingrad.core.op import Array
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DeviceError, ShapeError, WingradError
from wingrad.graph.tracing.arguments import is_anonymous
from wingrad.nn import Module
from wingrad.onnx.batching import run_batch
from wingrad.onnx.files import read_model_and_weights
from wingrad.onnx.limits import limiting_eager_ops
from wingrad.onnx.signature import Port
from wingrad.onnx.state.former import mark_former_parameters, new_keys
from wingrad.onnx.state.members import attach, take_state
from wingrad.onnx.state.provenance import Provenance
from wingrad.onnx.translation import Translator


@without_collections()
def load(model: str | os.PathLike[str] | ModelProto) -> OnnxModule:
    """The model in an ONNX file, as a module in eval mode to call, trace or train.

    It takes the model's inputs by position or by name, as tensors or arrays.

    ```python
    original, inputs = nn.Linear(4, 2), wg.randn(3, 4)
    wg.onnx.export(original, (inputs,), "model.onnx")

    model = wg.onnx.load("model.onnx")
    fast = wg.function(model)  # as an optimised graph
    assert wg.allclose(fast(inputs), original(inputs), atol=1e-6)
    ```
    """
    if isinstance(model, ModelProto):
        return OnnxModule(model, None).eval()
    if not isinstance(model, str | os.PathLike):
        raise ArgumentError(f"load takes a path or an onnx.ModelProto, not {type(model).__name__}")
    path = Path(model)
    try:
        message, weights = read_model_and_weights(path)
        return OnnxModule(message, str(path.parent), weights).eval()
    except WingradError as error:
        raise type(error)(f"cannot load {path}: {error}") from None


class OnnxModule(Module):
    """Takes the model's inputs by position or by name, as tensors or arrays.

    Returns its output, or a tuple of them. `inputs` and `outputs` describe them. The graph has one
    meaning, so `train()` does not change it: batch norms keep their statistics.
    """

    def __init__(
        self, model: ModelProto, folder: str | None, weights: Mapping[int, Array] = {}
    ) -> None:
        super().__init__()
        whole = Translator(model, folder).model(model, weights)
        self.inputs = tuple(
            Port.of(each) for each in model.graph.input if each.name in whole.inputs
        )
        self.outputs = tuple(map(Port.of, model.graph.output))
        provenance = Provenance(model)
        self._body, members = take_state(whole, provenance)
        # Set before the members are, so that none of them takes these names.
        self._paths: tuple[tuple[str, ...], ...] = ()
        self._new_keys: tuple[tuple[str, str], ...] = ()
        self._paths = tuple(attach(self, member.name, member.tensor) for member in members)
        keys = dict(zip(map(".".join, self._paths), members, strict=True))
        if not provenance.is_own:
            self._new_keys = new_keys(keys)
            mark_former_parameters(self, keys)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        names = [port.name for port in self.inputs]
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            given = ", ".join([f"{len(args)} by position", *map(repr, kwargs)])
            raise ArgumentError(
                f"the model takes the inputs {', '.join(map(str, self.inputs))}, but got {given}"
            )
        ordered = [*args, *(kwargs[name] for name in names[len(args) :])]
        weights = [reduce(getattr, path, self) for path in self._paths]
        device = _device_of([*ordered, *weights])
        inputs = [port.take(x, device) for port, x in zip(self.inputs, ordered, strict=True)]
        # Shapes and the graph's small constants stay on the CPU until they meet other tensors.
        assuming = mode.recorder.assuming() if mode.recorder else nullcontext()
        with uploading(), assuming, limiting_eager_ops(inputs):
            results = self._run(inputs, weights)
        outputs = tuple(port.give(y, device) for port, y in zip(self.outputs, results, strict=True))
        return outputs[0] if len(outputs) == 1 else outputs

    def _free_sizes(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[int, Spec], Sizes]:
        """For `wg.function`: specs with Dims for some arguments, by id, and their numbers."""
        specs, sizes = dict[int, Spec](), Sizes()
        for at, port in enumerate(self.inputs):
            given = args[at] if at < len(args) else kwargs.get(port.name)
            if isinstance(given, Tensor) and is_anonymous(given) and id(given) not in specs:
                shape = port.free_shape(given.shape, sizes)
                if shape != given.shape:
                    specs[id(given)] = given._spec.with_shape(shape)
        return specs, sizes

    def _run(self, inputs: list[Any], weights: list[Any]) -> list[Any]:
        """A model that was exported for a batch of one takes any batch."""
        pairs = zip(self.inputs, inputs, strict=True)
        misfits = [(port, value) for port, value in pairs if port.has_other_batch(value)]
        if not misfits:
            return self._body.run({}, *inputs, *weights)
        port, first = misfits[0]
        is_for_one = all(each.shape and each.shape[0] == 1 for each in self.inputs) and all(
            each.dtype is not None for each in self.outputs
        )
        if not is_for_one or any(x.shape[0] != first.shape[0] or x.shape[0] == 0 for x in inputs):
            raise ShapeError(
                f"the input {port} cannot take the shape {first.shape}; the model fixes its first "
                "size, so export the original again with a dynamic batch"
            )
        return run_batch(self._body, inputs, weights)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """A state dict of 0.1 lacks the tensors that 0.1 took for constants, or for others."""
        if self._new_keys and not any(prefix + key in state_dict for key, _ in self._new_keys):
            present = self.state_dict()
            for key, former in self._new_keys:
                state_dict[prefix + key] = state_dict.get(prefix + former, present[key])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"OnnxModule({inputs} -> {outputs})"


def _device_of(values: list[Any]) -> Device:
    """The one device of the tensors among `values`. Arrays follow them there."""
    listed = (value if isinstance(value, list | tuple) else [value] for value in values)
    found = {x.device: x for each in listed for x in each if isinstance(x, Tensor)}
    if len(found) > 1:
        places = " and ".join(f"{x.dtype.name}{x.shape} is on {x.device}" for x in found.values())
        raise DeviceError(
            f"a model and its inputs must be on one device, but {places}; move them with .to()"
        )
    return next(iter(found), CPU)
