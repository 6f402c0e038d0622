"""The two other forms of a view: `x.t_()` changes the tensor itself, and `t_copy(x)` copies."""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from wingrad.compositions import arranging, strided
from wingrad.core.mode import grad_mode, mode
from wingrad.core.tensor import Tensor, placed, register_method
from wingrad.core.views import alias_of, join
from wingrad.errors import GraphError, WriteError
from wingrad.ops import joining, movement, slicing
from wingrad.ops.cast import row_major_copy

__all__ = [
    "alias_copy",
    "as_strided_copy",
    "diagonal_copy",
    "expand_copy",
    "narrow_copy",
    "permute_copy",
    "select_copy",
    "split_copy",
    "split_with_sizes_copy",
    "squeeze_copy",
    "t_copy",
    "transpose_copy",
    "unbind_copy",
    "unfold_copy",
    "unsqueeze_copy",
    "view_copy",
]


def _copying(name: str, view: Callable[..., Any]) -> Callable[..., Any]:
    def copy(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = view(input, *args, **kwargs)
        is_one = isinstance(result, Tensor)
        return row_major_copy(result) if is_one else tuple(map(row_major_copy, result))

    copy.__name__ = copy.__qualname__ = f"{name}_copy"
    copy.__doc__ = f"What `Tensor.{name}` gives, but contiguous and sharing no memory with `input`."
    return copy


def alias_copy(input: Tensor) -> Tensor:
    """A contiguous clone."""
    return row_major_copy(input)


as_strided_copy = _copying("as_strided", strided.as_strided)
diagonal_copy = _copying("diagonal", movement.diagonal)
expand_copy = _copying("expand", movement.broadcast_to)
narrow_copy = register_method("narrow_copy")(_copying("narrow", slicing.narrow))
permute_copy = _copying("permute", movement.permute)
select_copy = _copying("select", slicing.select)
split_copy = _copying("split", Tensor.split)
split_with_sizes_copy = _copying("split_with_sizes", arranging.split_with_sizes)
squeeze_copy = _copying("squeeze", movement.squeeze)
t_copy = _copying("t", movement.t)
transpose_copy = _copying("transpose", movement.transpose)
unbind_copy = _copying("unbind", joining.unbind)
unfold_copy = _copying("unfold", strided.unfold)
unsqueeze_copy = _copying("unsqueeze", movement.unsqueeze)
view_copy = _copying("view", Tensor.view)


def _become(self: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """Make `self` a view of a stand-in, which takes over its memory and its history."""
    if self._current() is not self:
        raise GraphError(
            "a tensor from outside a graph cannot be reshaped in place; use the method without "
            "the underscore"
        )
    if self._requires_grad and self._edge is None:
        if mode.grad_enabled:
            raise WriteError(
                "a leaf that requires a gradient cannot be reshaped in place; use the method "
                "without the underscore"
            )
        self.data = view(self.data)
        return self
    former = placed(self._data, self._spec)
    former._alias, former._strides = alias_of(self), self._strides
    former._alias.cell.admit(former)
    former._take_history(self)
    with grad_mode(True):
        result = view(former)
    join(self, alias_of(result))
    self._spec, self._strides = result._spec, result._strides
    self._take_history(result)
    return self


def _register_in_place(name: str) -> None:
    @register_method(f"{name}_")
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _become(self, methodcaller(name, *args, **kwargs))

    method.__name__ = method.__qualname__ = f"{name}_"
    method.__doc__ = f"Give this tensor itself the shape that `{name}` gives its view."


for _name in ("squeeze", "unsqueeze", "transpose", "t", "swapaxes", "swapdims"):
    _register_in_place(_name)
