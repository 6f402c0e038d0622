"""The Tensor: a name for an array, with its place on the autograd tape."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from wingrad.core.device import Device
from wingrad.core.device_array import device_of, on_host
from wingrad.core.dtype import DType, as_dtype
from wingrad.core.formats import MemoryFormat, strides_in
from wingrad.core.keywords import as_method
from wingrad.core.locks import write_lock
from wingrad.core.methods import TensorMethods
from wingrad.core.mode import Symbol, mode, recording
from wingrad.core.op import Array
from wingrad.core.outdated import thawed
from wingrad.core.overriding import RefusesUncalledOverrides
from wingrad.core.revision import Revision
from wingrad.core.size import Size
from wingrad.core.spec import Shape, Spec, canonical_axis
from wingrad.core.storage import lender_of, stored
from wingrad.core.strides import Strides
from wingrad.errors import AutogradError, DTypeError, GraphError, ShapeError

if TYPE_CHECKING:
    from wingrad.core.tape import Edge, Hook, Step
    from wingrad.core.views import Alias

_Function = TypeVar("_Function", bound=Callable[..., Any])


class RemovableHandle:
    """Undoes the registration of a hook, also at the end of a `with` block."""

    partner: RemovableHandle | None = None  # removed with it

    def __init__(self, hooks: list[Any], hook: Any, revision: Revision | None = None) -> None:
        hooks.append(hook)
        self._hooks, self._hook, self._revision = hooks, hook, revision or Revision()
        self._revision.count += 1

    def remove(self) -> None:
        """Stop calling the hook. A second call does nothing."""
        if self._hook is not None:
            self._hooks.remove(self._hook)
            self._hook = None
            self._revision.count += 1
        if self.partner is not None:
            self.partner.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class _Behind:
    """Stands for `_data` in a tensor that has none at hand, as after a write to its cell."""

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        if tensor is not None and tensor._deferred is not None:
            tensor._data, tensor._deferred = tensor._deferred(), None
            return tensor._data
        if tensor is None or tensor._alias is None:
            raise AttributeError("_data")
        return tensor._alias.catch_up(tensor)


class _Retainer:
    """The hook behind `retain_grad`."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = weakref.ref(tensor)

    def __call__(self, gradient: Tensor) -> None:
        if (tensor := self._tensor()) is not None:
            tensor._accumulate_grad(gradient)


class Tensor(TensorMethods, RefusesUncalledOverrides):
    """An array of one dtype on one device. Make one with `wg.tensor`.

    `Tensor(data)` and `Tensor(*sizes)` work too, and give float32.

    An array does not change while anything can see it. A write points the tensor and its views at
    a new one, so results, snapshots and what the tape has kept all stay as they were.
    """

    # Few tensors set the attributes below, so their defaults live on the class.
    _requires_grad: bool = False
    _edge: Edge | None = None  # None for a leaf
    _grad: Tensor | None = None
    _hooks: list[Hook] | None = None
    _retainer: RemovableHandle | None = None
    _alias: Alias | None = None
    _strides: Strides = None
    _call: object = None  # the call of a traced function in which it is a placeholder
    _deferred: Callable[[], Array] | None = None  # for one whose call did not run

    _data: Any = _Behind()  # an array, or a Symbol while a graph is built
    _spec: Spec

    _uncalled = ("__torch_function__", "__torch_dispatch__")

    def __hash__(self) -> int:
        return id(self)

    @property
    def shape(self) -> Shape:
        """The size along each dimension, as a `Size`."""
        return Size(self._spec.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def device(self) -> Device:
        """Where the tensor's memory is."""
        return self._spec.device

    @property
    def is_cuda(self) -> bool:
        """Whether the tensor is on a GPU."""
        return self._spec.device.type == "cuda"

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._spec.shape)

    @property
    def name(self) -> str | None:
        """The name of a tensor in a graph."""
        return self._data.name if isinstance(self._data, Symbol) else None

    def dim(self) -> int:
        """The number of dimensions, like `ndim`."""
        return len(self._spec.shape)

    def numel(self) -> int:
        """The number of elements."""
        return prod(self._spec.shape)

    def element_size(self) -> int:
        """The bytes of one element."""
        return self._spec.dtype.itemsize

    def is_floating_point(self) -> bool:
        """Whether the dtype is float16, float32 or float64."""
        return self._spec.dtype.is_floating_point

    @overload
    def size(self) -> Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Shape | int:
        """The shape, or its entry for one dimension."""
        if dim is None:
            return self.shape
        if not (shape := self._spec.shape):
            raise ShapeError("a tensor without dimensions has no size along one; use .item()")
        return shape[canonical_axis(dim, len(shape))]

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are taped for the backward pass."""
        return self._current()._requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return the tensor. Only a leaf can turn it off."""
        if requires_grad and not self.dtype.is_floating_point:
            raise DTypeError(f"only floating-point tensors can require gradients, not {self._spec}")
        if not requires_grad and not self.is_leaf:
            raise AutogradError("only a leaf can stop requiring a gradient; use .detach()")
        tensor = self._current()
        if tensor._requires_grad != bool(requires_grad):
            tensor._requires_grad = bool(requires_grad)
            if tensor._alias and tensor._alias.base is not None:  # a leaf is its own base
                tensor._alias = tensor._alias.without_base()
        if mode.recorder is not None:
            mode.recorder.set_requires_grad(tensor)
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether no taped op made this tensor. Only leaves get a `.grad` unasked."""
        return self._current()._edge is None

    @property
    def grad_fn(self) -> Step | None:
        """The step on the tape that made this tensor, or None for a leaf."""
        edge = self._current()._edge
        return None if edge is None or isinstance(edge[0], Tensor) else edge[0]

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that backward passes have left here, or None."""
        return self._grad if mode.recorder is None else mode.recorder.grad_of(self._current())

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None and gradient._spec != self._spec:
            raise ShapeError(f"the .grad of a {self._spec} must be one too, not {gradient._spec}")
        if mode.recorder is None:
            self._grad = gradient
        else:
            mode.recorder.set_grad(self._current(), gradient)

    def _accumulate_grad(self, gradient: Tensor) -> None:
        with write_lock:  # backward passes in several threads may reach one leaf
            if (total := self.grad) is None:
                # A rule may hand one Tensor to several inputs, and each needs a `.grad` of its own.
                self.grad = total = gradient.clone()
                if self._strides or total._strides:
                    total._strides = self._dense_strides()
            elif mode.grad_enabled:
                self.grad = total + gradient
            else:
                total._assign(total + gradient)

    def _dense_strides(self) -> Strides:
        return strides_in(MemoryFormat.preserve_format, self._spec.shape, self._strides)

    def register_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(gradient)` in the backward pass. A tensor that it returns takes its place."""
        tensor = self._current()
        if not tensor._requires_grad:
            raise AutogradError("a hook needs a tensor that requires a gradient")
        if mode.recorder is not None:
            mode.recorder.hooked()
        source, index = tensor._edge or (tensor, 0)
        if isinstance(source, Tensor):
            if source._hooks is None:
                source._hooks = []
            if mode.recorder is not None and (real := mode.recorder.original(source)) is not None:
                if real._edge is not None:
                    with recording(None):
                        return real.register_hook(hook)
                real._hooks = source._hooks
            return RemovableHandle(source._hooks, hook)
        source.hooks = source.hooks or {}
        hooks = source.hooks.setdefault(index, [])
        handle = RemovableHandle(hooks, hook)
        hooks.sort(key=lambda each: isinstance(each, _Retainer))  # they keep what the others leave
        return handle

    def retain_grad(self) -> None:
        """Fill `.grad` in the backward pass although this tensor is not a leaf."""
        if not self.is_leaf and self._retainer is None:
            self._retainer = self.register_hook(_Retainer(self))

    def _current(self) -> Tensor:
        """This tensor or, while a graph is recorded, the twin that takes its reads and writes."""
        recorder = mode.recorder
        tensor = self if recorder is None else recorder.twin(self)
        if tensor._alias is not None:
            tensor._data  # noqa: B018  # if it is behind, so is its history
        return tensor

    def _array(self) -> Array:
        """The values, on their device, which the caller must not change."""
        held = self._current()._data
        return held.read() if isinstance(held, Symbol) else held  # type: ignore[no-any-return]

    def _stored(self) -> Array:
        """The values of a real tensor, with a storage that can keep their packed form."""
        if lender_of(self._data) is None:
            with write_lock:
                self._data = stored(self._data)
        return self._data  # type: ignore[no-any-return]

    def _host_array(self) -> Array:
        """The values for Python to read, wherever they are."""
        return on_host(self._array())

    def _snapshot(self) -> Tensor:
        """The present values in a Tensor with no history and no tie to this one."""
        tensor = self._current()
        return placed(thawed(tensor._data), tensor._spec)

    def _require_recorded(self, value: Tensor) -> None:
        given = thawed(value._data)
        if isinstance(given, Symbol) and not isinstance(self._current()._data, Symbol):
            given.recorder()
            raise GraphError(
                f"a real tensor cannot take the values of {value.name!r}, which is in a graph; "
                "call layers and optimisers inside `with graph:`"
            )

    def _take_history(self, value: Tensor) -> None:
        """From now on, a gradient of this tensor goes where one of `value` does."""
        self._take_edge(value._edge or ((value, 0) if value._requires_grad else None))

    def _take_edge(self, edge: Edge | None) -> None:
        self._edge, self._requires_grad = edge, edge is not None
        if self._retainer is not None:
            self._retainer.remove()
            self._retainer = None
            self.retain_grad()


def wrap(data: Any, spec: Spec) -> Tensor:
    """A Tensor for an array or Symbol whose spec is at hand. It takes the array over."""
    tensor = object.__new__(Tensor)
    tensor._data, tensor._spec = data, spec
    return tensor


def placed(data: Any, spec: Spec) -> Tensor:
    """`wrap`, for data that may be a graph's: the recorder hears of each tensor that holds some."""
    tensor = object.__new__(Tensor)
    tensor._data, tensor._spec = data, spec
    if mode.recorder is not None:
        mode.recorder.adopt(tensor)
    return tensor


def from_array(array: Array) -> Tensor:
    """A Tensor that takes `array` over, without a copy. Nothing may write to the array again."""
    tensor = wrap(array, Spec(array.shape, as_dtype(array.dtype), device_of(array)))
    return tensor if mode.recorder is None else mode.recorder.constant(tensor)


def register_method(*names: str) -> Callable[[_Function], _Function]:
    """Make a function a Tensor method under each of `names`, which `core/methods` declares."""

    def register(function: _Function) -> _Function:
        method = as_method(function, names[0])
        for name in names:
            setattr(Tensor, name, method)
        return function

    return register
