"""`apply`, the one point through which every computation passes."""

from __future__ import annotations

from typing import Any

from wingrad.core import observation
from wingrad.core.device import CPU
from wingrad.core.device_array import as_array
from wingrad.core.mode import Recorder, Symbol, mode
from wingrad.core.op import Op, plan
from wingrad.core.tape import tape
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import DeviceError, DTypeError


def apply(op: Op, /, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Compute an op with one output, or record it in the graph that is being built."""
    return apply_multi(op, *inputs, **attrs)[0]


def apply_multi(op: Op, /, *inputs: Tensor, **attrs: Any) -> list[Tensor]:
    """`apply` for an op with any number of outputs."""
    # Small ops spend most of their time here, hence one loop in place of three comprehensions.
    recorder = mode.recorder
    arrays, specs, requires_grad = [], [], False
    for tensor in inputs:
        try:
            array = tensor._data
        except AttributeError:
            raise DTypeError(
                f"{op.name} takes tensors, not {type(tensor).__name__}; convert with wg.tensor()"
            ) from None
        if recorder is None and isinstance(array, Symbol):
            recorder = array.recorder()
        arrays.append(array)
        specs.append(tensor._spec)
        requires_grad |= tensor._requires_grad
    try:
        if recorder is not None:
            return _record(recorder, op, inputs, attrs)
        output_specs, kernel = planned = plan(op, *specs, **attrs)
    except DeviceError:
        if moved := _on_one_device(inputs):
            return apply_multi(op, *moved, **attrs)
        raise
    if (observer := observation.observer) is None:
        result = kernel(*arrays) if kernel else op.reference(*arrays, **attrs)
    else:
        result = observer.eager(op, specs, attrs, planned, arrays)
    if isinstance(output_specs, list):
        outputs = [
            wrap(array if spec.shape else as_array(array), spec)
            for array, spec in zip(result, output_specs, strict=True)
        ]
    else:
        outputs = [wrap(result if output_specs.shape else as_array(result), output_specs)]
    if requires_grad and op.gradient and mode.grad_enabled:
        tape(op, inputs, outputs, attrs)
    return outputs


def _on_one_device(inputs: tuple[Tensor, ...]) -> list[Tensor] | None:
    """As in PyTorch, a CPU tensor without dimensions may meet tensors of another device."""
    devices = {x.device for x in inputs if x.device != CPU or (x.shape and not mode.uploads)}
    if len(devices) != 1 or all(tensor.device in devices for tensor in inputs):
        return None
    return [tensor.to(*devices) for tensor in inputs]


def _record(
    recorder: Recorder, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
) -> list[Tensor]:
    twins = [recorder.twin(tensor) for tensor in inputs]
    outputs = recorder.record(op, twins, attrs)
    if op.gradient and mode.grad_enabled and any(twin._requires_grad for twin in twins):
        tape(op, twins, outputs, attrs)
    return outputs
