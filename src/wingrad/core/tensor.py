"""The Tensor: a name for an immutable array, with its place on the autograd tape."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from wingrad.core.aliases import Alias, AliasKind
from wingrad.core.device import Device
from wingrad.core.device_array import device_of, on_host
from wingrad.core.dtype import DType, as_dtype
from wingrad.core.methods import TensorMethods
from wingrad.core.mode import Symbol, mode
from wingrad.core.op import Array
from wingrad.core.overriding import RefusesUncalledOverrides
from wingrad.core.spec import Shape, Spec, canonical_axis
from wingrad.errors import AutogradError, DTypeError, GraphError, ShapeError, WriteError

if TYPE_CHECKING:
    from wingrad.core.tape import Edge, Hook, Step

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Backward passes in several threads may reach one leaf. A forked child must find the lock free.
_accumulating = threading.Lock()
os.register_at_fork(
    before=_accumulating.acquire,
    after_in_parent=_accumulating.release,
    after_in_child=_accumulating.release,
)


class RemovableHandle:
    """Undoes the registration of a hook."""

    def __init__(self, hooks: list[Any], hook: Any) -> None:
        hooks.append(hook)
        self._hooks, self._hook = hooks, hook

    def remove(self) -> None:
        if self._hook is not None:
            self._hooks.remove(self._hook)
            self._hook = None


class _Retainer:
    """The hook behind `retain_grad`."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = weakref.ref(tensor)

    def __call__(self, gradient: Tensor) -> None:
        if (tensor := self._tensor()) is not None:
            tensor._accumulate_grad(gradient)


class Tensor(TensorMethods, RefusesUncalledOverrides):
    """An array of one dtype on one device. Make one with `wg.tensor`.

    The array behind a Tensor never changes. An in-place operation computes a new array and points
    this Tensor at it, so results, snapshots and what the tape has kept all stay as they were.
    """

    # Few tensors set the attributes below, so their defaults live on the class.
    _requires_grad = False
    _edge: Edge | None = None  # None for a leaf
    _grad: Tensor | None = None
    _hooks: list[Hook] | None = None
    _alias: Alias | None = None

    _data: Any  # an array, or a Symbol while a graph is built
    _spec: Spec

    _uncalled = ("__torch_function__", "__torch_dispatch__")
    __array_ufunc__ = None  # makes `array + tensor` come here, in place of dropping the gradient

    def __init__(self, *_: object, **__: object) -> None:
        raise DTypeError("make a tensor with wg.tensor(data) or wg.zeros(shape), not wg.Tensor()")

    def __hash__(self) -> int:
        return id(self)

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def device(self) -> Device:
        return self._spec.device

    @property
    def is_cuda(self) -> bool:
        return self._spec.device.type == "cuda"

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def name(self) -> str | None:
        """The name of a tensor in a graph."""
        return self._data.name if isinstance(self._data, Symbol) else None

    def dim(self) -> int:
        return len(self._spec.shape)

    def numel(self) -> int:
        return prod(self._spec.shape)

    def element_size(self) -> int:
        return self._spec.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self._spec.dtype.is_floating_point

    @overload
    def size(self) -> Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Shape | int:
        if dim is None:
            return self.shape
        if not self.shape:
            raise ShapeError("a tensor without dimensions has no size along one; use .item()")
        return self.shape[canonical_axis(dim, self.ndim)]

    @property
    def requires_grad(self) -> bool:
        return self._current()._requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad and not self.dtype.is_floating_point:
            raise DTypeError(f"only floating-point tensors can require gradients, not {self._spec}")
        if not requires_grad and not self.is_leaf:
            raise AutogradError("only a leaf can stop requiring a gradient; use .detach()")
        self._current()._requires_grad = bool(requires_grad)
        return self

    @property
    def is_leaf(self) -> bool:
        return self._current()._edge is None

    @property
    def grad_fn(self) -> Step | None:
        edge = self._current()._edge
        return None if edge is None or isinstance(edge[0], Tensor) else edge[0]

    @property
    def grad(self) -> Tensor | None:
        return self._current()._grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None and gradient._spec != self._spec:
            raise ShapeError(f"the .grad of a {self._spec} must be one too, not {gradient._spec}")
        self._current()._grad = gradient

    def _accumulate_grad(self, gradient: Tensor) -> None:
        # A rule may hand one Tensor to several inputs, and each needs a `.grad` of its own.
        with _accumulating:
            if self.grad is None:
                self.grad = gradient.clone()
            else:
                self.grad._current()._become(self.grad + gradient)

    def register_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(gradient)` in the backward pass. A tensor that it returns takes its place."""
        tensor = self._current()
        if not tensor._requires_grad:
            raise AutogradError("a hook needs a tensor that requires a gradient")
        source, index = tensor._edge or (tensor, 0)
        if isinstance(source, Tensor):
            source._hooks = source._hooks or []
            return RemovableHandle(source._hooks, hook)
        source.hooks = source.hooks or {}
        hooks = source.hooks.setdefault(index, [])
        handle = RemovableHandle(hooks, hook)
        hooks.sort(key=lambda each: isinstance(each, _Retainer))  # they keep what the others leave
        return handle

    def retain_grad(self) -> None:
        """Fill `.grad` in the backward pass although this tensor is not a leaf."""
        if not self.is_leaf:
            self.register_hook(_Retainer(self))

    def detach(self) -> Tensor:
        """The same values, off the tape."""
        return self._snapshot()._as_alias(self, AliasKind.DETACHED)

    @property
    def data(self) -> Tensor:
        """The same values, off the tape. A write to the result changes this tensor too."""
        return self._snapshot()._as_alias(self, AliasKind.DATA)

    @data.setter
    def data(self, value: Tensor) -> None:
        if self.requires_grad and not value.is_floating_point():
            raise DTypeError(f"a tensor that requires a gradient cannot hold {value._spec}")
        tensor, value = self._current(), value._current()
        self._require_recorded(value)
        tensor._data, tensor._spec, tensor._alias = value._data, value._spec, None
        if mode.recorder is not None:
            mode.recorder.wrote(tensor)

    def _current(self) -> Tensor:
        """This tensor or, while a graph is recorded, the twin that takes its reads and writes."""
        recorder = mode.recorder
        return self if recorder is None else recorder.twin(self)

    def _array(self) -> Array:
        """The values, on their device, which the caller must not change."""
        data = self._current()._data
        return data.read() if isinstance(data, Symbol) else data  # type: ignore[no-any-return]

    def _host_array(self) -> Array:
        """The values for Python to read, wherever they are."""
        return on_host(self._array())

    def _snapshot(self) -> Tensor:
        """The present values in a Tensor with no history and no tie to this one."""
        tensor = self._current()
        return wrap(tensor._data, tensor._spec)

    def _as_alias(self, source: Tensor, kind: AliasKind) -> Self:
        """Note that PyTorch would have this new tensor share `source`'s memory."""
        inherited = source._alias
        if inherited is None or not inherited.is_live():
            self._alias = Alias(kind, weakref.ref(source))
        elif inherited.kind is AliasKind.DATA:
            self._alias = Alias(kind, inherited.source)
        else:
            self._alias = inherited
        return self

    def _assign(self, value: Tensor) -> Self:
        """Every in-place operation ends here: point this tensor at `value`, of the same spec."""
        alias = self._alias
        if alias and alias.kind is not AliasKind.DATA and alias.is_live():
            raise WriteError(f"this write would be lost: the tensor is {alias.kind.value}")
        tensor, value = self._current(), value._current()
        self._require_recorded(value)
        source = alias.source() if alias else None
        if source is not None and source._current()._data is not tensor._data:
            raise WriteError(
                "this .data is out of date, as its tensor was written to since; take .data again"
            )
        if not mode.grad_enabled:
            tensor._data = value._data
        elif tensor._requires_grad and tensor._edge is None:
            raise WriteError(
                "a leaf that requires a gradient cannot be written in place; "
                "write under wg.no_grad() or through .data"
            )
        else:
            tensor._become(value)
        if source is not None:
            source._current()._data = value._data
        if mode.recorder is not None:
            mode.recorder.wrote(tensor if source is None else source._current())
        return self

    def _require_recorded(self, value: Tensor) -> None:
        if isinstance(value._data, Symbol) and not isinstance(self._current()._data, Symbol):
            value._data.recorder()
            raise GraphError(
                f"a real tensor cannot take the values of {value.name!r}, which is in a graph; "
                "call layers and optimisers inside `with graph:`"
            )

    def _become(self, value: Tensor) -> None:
        """Take over the values and the history of `value`."""
        self._data, self._requires_grad = value._data, value._requires_grad
        self._edge = value._edge or ((value, 0) if value._requires_grad else None)


def wrap(data: Any, spec: Spec) -> Tensor:
    """A Tensor for an array or Symbol whose spec is at hand. It takes the array over."""
    tensor = object.__new__(Tensor)
    tensor._data, tensor._spec = data, spec
    return tensor


def from_array(array: Array) -> Tensor:
    """A Tensor that takes `array` over, without a copy. Nothing may write to the array again."""
    tensor = wrap(array, Spec(array.shape, as_dtype(array.dtype), device_of(array)))
    return tensor if mode.recorder is None else mode.recorder.constant(tensor)


def register_method(*names: str) -> Callable[[_Function], _Function]:
    """Make a function a Tensor method under each of `names`, which `core/methods` declares."""

    def register(function: _Function) -> _Function:
        for name in names:
            setattr(Tensor, name, function)
        return function

    return register
