"""`apply`, the one point through which every computation passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from wingrad.core import observation
from wingrad.core.complexes import Complex, RealOnlyError
from wingrad.core.device import CPU
from wingrad.core.device_array import as_array
from wingrad.core.mode import Recorder, Symbol, mode
from wingrad.core.op import QUIET, Op, plan
from wingrad.core.outdated import Outdated, outdated_error, thawed
from wingrad.core.spec import Spec
from wingrad.core.strides import of_elementwise
from wingrad.core.tape import tape
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import DeviceError, DTypeError, type_name

_new_object = object.__new__


def apply(op: Op, /, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Compute an op with one output, or record it in the graph that is being built."""
    return dispatch(op, inputs, attrs)[0]


def apply_multi(op: Op, /, *inputs: Tensor, **attrs: Any) -> list[Tensor]:
    """`apply` for an op with any number of outputs."""
    return dispatch(op, inputs, attrs)


def dispatch(op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> list[Tensor]:
    """`apply_multi`, for a caller that has its arguments packed already."""
    # Small ops spend most of their time here, so it has one loop and calls few helpers.
    recorder = mode.recorder
    if recorder is not None:
        return _record(recorder, op, inputs, attrs)
    arrays, specs, requires_grad, is_strided = [], [], False, False
    for tensor in inputs:
        try:
            array = tensor._data
        except AttributeError:
            raise _not_a_tensor(op, tensor) from None
        if type(array) is not ndarray and isinstance(array, Symbol):
            return _record(_recorder_of(inputs), op, inputs, attrs)
        arrays.append(array)
        specs.append(tensor._spec)
        if tensor._requires_grad:
            requires_grad = True
        if tensor._strides:
            is_strided = True
    try:
        output_specs, kernel = planned = plan(op, *specs, **attrs)
    except DeviceError:
        if moved := _on_one_device(inputs):
            return apply_multi(op, *moved, **attrs)
        raise
    if op.packs and specs[0].device is CPU:
        arrays[op.packs] = map(Tensor._stored, inputs[op.packs])
    if (observer := observation.observer) is not None:
        result = observer.eager(op, specs, attrs, planned, arrays)
    elif kernel is not None:
        result = kernel(*arrays)
    else:
        result = QUIET.copy().run(op.bare_reference, *arrays, **attrs)
    if isinstance(output_specs, Spec):
        outputs = [output := _new_object(Tensor)]
        output._data = result if type(result) is ndarray else as_array(result)
        output._spec = output_specs
    else:
        outputs = [*map(wrap, map(as_array, result), output_specs)]
    if is_strided and op.is_elementwise:
        _follow_order(outputs[0], inputs)
    if mode.journal is not None:
        mode.journal.note_op(op, inputs, attrs, outputs)
    if requires_grad and op.gradient and mode.grad_enabled:
        tape(op, inputs, outputs, attrs)
    return outputs


def _on_one_device(inputs: tuple[Tensor, ...]) -> list[Tensor] | None:
    """As in PyTorch, a CPU tensor without dimensions may meet tensors of another device."""
    devices = {x.device for x in inputs if x.device != CPU or (x.shape and not mode.uploads)}
    if len(devices) != 1 or all(tensor.device in devices for tensor in inputs):
        return None
    return [tensor.to(*devices) for tensor in inputs]


def _not_a_tensor(op: Op, given: object) -> DTypeError:
    if isinstance(given, Complex):
        return RealOnlyError(op.name)
    return DTypeError(f"{op.name} takes tensors, not {type_name(given)}; convert with wg.tensor()")


def _follow_order(output: Tensor, inputs: Sequence[Tensor]) -> None:
    output._strides = of_elementwise(output.shape, *[(x._spec.shape, x._strides) for x in inputs])


def _recorder_of(inputs: Sequence[Tensor]) -> Recorder:
    """For an op on a graph's tensor, outside that graph's `with` block."""
    found = [thawed(x._data) for x in inputs if isinstance(x, Tensor)]
    return next((data.recorder() for data in found if isinstance(data, Symbol)), Recorder())


def _record(
    recorder: Recorder, op: Op, inputs: tuple[Tensor, ...], attrs: dict[str, Any]
) -> list[Tensor]:
    twins, requires_grad, is_strided, is_outdated = [], False, False, False
    for tensor in inputs:
        if not isinstance(tensor, Tensor):
            raise _not_a_tensor(op, tensor)
        twins.append(twin := recorder.twin(tensor))
        is_outdated |= type(twin._data) is Outdated
        requires_grad |= twin._requires_grad
        if twin._strides:
            is_strided = True
    if is_outdated:
        return _on_outdated(op, twins, attrs)
    try:
        outputs = recorder.record(op, twins, attrs)
    except DeviceError:
        if moved := _on_one_device(inputs):
            return apply_multi(op, *moved, **attrs)
        raise
    if is_strided and op.is_elementwise:
        _follow_order(outputs[0], twins)
    if mode.journal is not None:
        mode.journal.note_op(op, twins, attrs, outputs)
    if requires_grad and op.gradient and mode.grad_enabled:
        tape(op, twins, outputs, attrs)
    return outputs


def _on_outdated(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
    if op.outdated == "refuse":
        raise outdated_error(f"compute {op.name} of")
    outputs = apply_multi(op, *[x._snapshot() for x in inputs], **attrs)
    for output in outputs if op.outdated == "carry" else ():
        output._data = Outdated(output._data)
    return outputs
