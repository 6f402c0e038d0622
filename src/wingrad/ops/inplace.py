"""In-place operations: each computes its result, and then assigns that to the tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from wingrad.core.dim import differ
from wingrad.core.dtype import bool_
from wingrad.core.methods.arithmetic import Operand
from wingrad.core.mode import mode
from wingrad.core.spec import broadcast_shapes
from wingrad.core.tensor import Tensor, register_method
from wingrad.errors import DeviceError, DTypeError, ShapeError
from wingrad.ops import activations, elementwise, linalg, logic, unary
from wingrad.ops.cast import cast, loadable, moved
from wingrad.ops.pointwise import named
from wingrad.ops.promotion import as_operand


def _fitted(result: Tensor, target: Tensor, name: str) -> Tensor:
    """`result` with the spec of `target`, which an in-place operation cannot change."""
    if result._spec == target._spec:
        return result
    if result.ndim != target.ndim or any(map(differ, result.shape, target.shape)):
        raise ShapeError(
            f"{name} cannot write a {result._spec} into a {target._spec}: only the other operands "
            "of an in-place operation may broadcast"
        )
    if result.device != target.device:
        raise DeviceError(f"{name} cannot write a {result._spec} into a {target._spec}; use .to()")
    if result.dtype.kind > target.dtype.kind:
        raise DTypeError(
            f"{name} cannot write a {result._spec} into a {target._spec}; cast the tensor first, "
            "or compute a new one"
        )
    return cast(result, target.dtype)


def deliver(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    """`result`, or with `inplace` the tensor `input`, once it holds that."""
    return input._assign(result) if inplace else result


def register_in_place(name: str, function: Callable[..., Tensor]) -> None:
    """Add the method `name`, which writes what `function` gives into its first argument."""

    def method(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
        return self._assign(_fitted(function(self, *arguments, **options), self, name))

    doc = f"`{name[:-1]}` in place: the tensor keeps its shape and dtype, and is returned."
    register_method(name)(named(method, name, doc))


for _module, _names in {
    elementwise: "add sub mul div floor_divide remainder fmod pow addcmul addcdiv lerp "
    "clamp clamp_min clamp_max masked_fill nan_to_num",
    unary: "neg abs sign floor ceil trunc round square reciprocal sqrt rsqrt exp log log1p sin cos",
    activations: "relu sigmoid tanh",
    linalg: "tril triu",
    logic: "logical_not",
}.items():
    for _name in _names.split():
        register_in_place(f"{_name}_", getattr(_module, _name))
register_in_place("clip_", elementwise.clamp)

for _symbol in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    register_in_place(f"__i{_symbol}__", getattr(Tensor, f"__{_symbol}__"))


def _accept_leading_factor(name: str, keyword: str, operands: int) -> None:
    """Older optimisers write `p.add_(-lr, grad)`, which PyTorch still accepts."""
    method = getattr(Tensor, name)

    @wraps(method)
    def either(self: Tensor, *arguments: Any, **options: Any) -> Any:
        if len(arguments) == operands + 1 and isinstance(arguments[-1], Tensor):
            return method(self, *arguments[1:], **{keyword: arguments[0]}, **options)
        return method(self, *arguments, **options)

    setattr(Tensor, name, either)


for _name in ("add_", "sub_"):
    _accept_leading_factor(_name, "alpha", 1)
for _name in ("addcmul_", "addcdiv_"):
    _accept_leading_factor(_name, "value", 2)


@register_method("copy_")
def _copy(self: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Take the values of `src`, cast and broadcast."""
    return _overwrite(self, moved(as_operand(src, self.dtype, self), self.device))


def _overwrite(self: Tensor, value: Tensor, may_overlap: bool = False) -> Tensor:
    value = loadable(value)
    if value.shape != self.shape:
        value = _fitted(value.expand(broadcast_shapes(value.shape, self.shape)), self, "copy_")
    if self.requires_grad and mode.grad_enabled:
        # The tensor stays on the tape, and what it was computed from gets a gradient of zero.
        value = self.masked_fill(self.new_ones((), dtype=bool_), value)
    else:
        value = value.clone()
    return self._assign(value, may_overlap=may_overlap)


@register_method("fill_")
def _fill(self: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`, a number or a tensor without dimensions."""
    if not isinstance(value, Tensor):
        filled = self.new_full(self.shape, value)  # type: ignore[arg-type]
        return _overwrite(self, filled, may_overlap=True)
    if value.ndim:
        raise ShapeError(f"fill_ takes a single value, not {value._spec}; use copy_")
    return _copy(self, value)


@register_method("zero_")
def _zero(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return _fill(self, 0)
