"""Moving and casting all the tensors of a module in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from wingrad.core.device import DeviceLike
from wingrad.core.dtype import DType, bfloat16, float16, float32, float64
from wingrad.core.mode import mode, no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import DTypeError
from wingrad.nn.parameter import Parameter
from wingrad.ops.creation import zeros


class _Casting:
    """The part of `Module` that changes dtypes and devices."""

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]

    if TYPE_CHECKING:

        def children(self) -> Iterator[Any]: ...

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move and cast as `Tensor.to` does, but in place. Integer buffers keep their dtype."""
        kwargs.pop("memory_format", None)  # kernels lay their weights out themselves
        probe = zeros((), dtype=float32).to(*args, **kwargs)
        if not probe.is_floating_point():
            raise DTypeError(f"a module's weights must be floating-point, not {probe.dtype.name}")

        def convert(tensor: Tensor) -> Tensor:
            converted = tensor.to(*args, **kwargs)
            return converted if tensor.is_floating_point() else tensor.to(converted.device)

        return self._apply(convert)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Put each parameter, gradient and buffer through `fn`. Every move and cast ends here."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self._parameters.values():
                if parameter is not None:
                    gradient = parameter.grad
                    parameter.data = fn(parameter)
                    parameter.grad = None if gradient is None else fn(gradient)
            for name, buffer in self._buffers.items():
                if buffer is not None and mode.recorder is not None:
                    buffer.data = fn(buffer)  # a new tensor would live only in the graph
                elif buffer is not None:
                    self._buffers[name] = fn(buffer)
        return self

    def half(self) -> Self:
        """Cast the floating-point parameters and buffers to float16."""
        return self._apply(_floats_to(float16))

    def float(self) -> Self:
        """Cast the floating-point parameters and buffers to float32."""
        return self._apply(_floats_to(float32))

    def double(self) -> Self:
        """Cast the floating-point parameters and buffers to float64."""
        return self._apply(_floats_to(float64))

    def bfloat16(self) -> Self:
        """Raises, and names the way to multiply in bfloat16."""
        return self.to(bfloat16)

    def type(self, dst_type: Any) -> Self:
        """Cast all parameters and buffers, the integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def to_empty(self, *, device: DeviceLike, recurse: bool = True) -> Self:
        """Put zeros on `device` in the place of all parameters and buffers."""
        return self._apply(lambda tensor: tensor.new_zeros(tensor.shape, device=device), recurse)

    def cpu(self) -> Self:
        """Move all parameters and buffers to the host's memory."""
        return self._apply(Tensor.cpu)

    def cuda(self, device: DeviceLike = None) -> Self:
        """Move all parameters and buffers to a GPU, by default the current one."""
        target = zeros(()).cuda(device).device  # raises without a GPU, even for an empty module
        return self._apply(lambda tensor: tensor.to(target))


def _floats_to(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor
