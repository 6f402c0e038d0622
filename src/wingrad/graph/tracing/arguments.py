"""The arguments of a traced call: finding their tensors, and making tensors of their arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import lru_cache
from operator import is_
from types import NoneType
from typing import Any

import numpy as np

from wingrad.core.mode import mode
from wingrad.core.op import Array
from wingrad.core.precision import allows_tf32, current_conv_algorithm
from wingrad.core.spec import Shape, Spec
from wingrad.core.storage import private, shared
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import GraphError
from wingrad.graph.nested import flatten, unflatten
from wingrad.ops.creation import tensor
from wingrad.ops.exchange import from_dlpack, has_user_attributes
from wingrad.ops.writes import store

_ATOMS = (NoneType, bool, int, float, complex, str, bytes, slice, np.generic)


def _is_array(leaf: object) -> bool:
    return hasattr(type(leaf), "__dlpack__") and not isinstance(leaf, Tensor)


def is_borrowable(array: Array) -> bool:
    """Whether kernels can read it where it lies."""
    flags, dtype = array.flags, array.dtype
    is_dense = flags.c_contiguous or _has_no_gaps(array.shape, array.strides, array.itemsize)
    return is_dense and flags.aligned and dtype.isnative and dtype.kind in "biuf"


@lru_cache(maxsize=256)
def _has_no_gaps(shape: Shape, strides: Shape, step: int) -> bool:
    """In any order of the axes, as an earlier result may have that comes back as an argument."""
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride != step:
            return False
        step *= size
    return True


def is_anonymous(tensor: Tensor) -> bool:
    """False for a parameter, say, which a function may tell from another with the same values."""
    return type(tensor) is Tensor and not has_user_attributes(tensor)


class Arguments:
    """`may_borrow`: no user's code runs and no tape is kept, so arrays need not be copied."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], may_borrow: bool) -> None:
        self.args, self.kwargs, self._may_borrow = args, kwargs, may_borrow
        self.given = args, kwargs
        self._borrowed: list[Tensor] = []
        self._rebuilt: list[tuple[Any, list[Any], Any]] = []
        self._leaves, self._structure = flatten((args, kwargs))
        if any(map(_is_array, self._leaves)):
            self.args = tuple(map(self._with_tensors, args))
            self.kwargs = {name: self._with_tensors(each) for name, each in kwargs.items()}
            self._leaves = flatten((self.args, self.kwargs))[0]
        self.tensors = [*{id(x): x for x in self._leaves if isinstance(x, Tensor)}.values()]

    def _with_tensors(self, argument: Any) -> Any:
        if type(argument) is np.ndarray:
            return self._tensor_of(argument)
        leaves, structure = flatten(argument)
        if not any(map(_is_array, leaves)):
            return argument
        leaves = [self._tensor_of(leaf) if _is_array(leaf) else leaf for leaf in leaves]
        self._rebuilt.append((rebuilt := unflatten(structure, leaves), leaves, structure))
        return rebuilt

    def _tensor_of(self, array: Any) -> Tensor:
        if not isinstance(array, np.ndarray):
            data = from_dlpack(array)._data
        elif type(array) is np.ndarray and is_borrowable(array):
            data = shared(array)
        else:
            return tensor(array)
        if not self._may_borrow:
            return from_array(private(data))
        self._borrowed.append(result := from_array(data))
        return result

    def give_back(self, result: Any) -> None:
        """Results that are a borrowed array, or views of one, must not follow it from now on."""
        returned = set(map(id, flatten(result)[0])) if self._borrowed else set()
        for each in self._borrowed:
            if each._alias or id(each) in returned:
                store(each, private(each._data))

    def call(self, function: Callable[..., Any]) -> Any:
        result = function(*self.args, **self.kwargs)
        for each in self._rebuilt:
            _require_unchanged(*each, "of arrays among its arguments; pass tensors")
        return result

    def call_by_proxy(self, function: Callable[..., Any], proxy: Callable[[Tensor], Tensor]) -> Any:
        """`call`, with `proxy(tensor)` for each tensor that is only its values."""
        proxies = {id(each): proxy(each) for each in self.tensors if is_anonymous(each)}
        leaves = [proxies.get(id(leaf), leaf) for leaf in self._leaves]
        args, kwargs = given = unflatten(self._structure, leaves)
        result = function(*args, **kwargs)
        _require_unchanged(
            given, leaves, self._structure, "among its arguments, and so is not pure"
        )
        originals = {id(proxies[id(each)]): each for each in self.tensors if id(each) in proxies}
        leaves, structure = flatten(result)
        if originals.keys().isdisjoint(map(id, leaves)):
            return result
        return unflatten(structure, [originals.get(id(leaf), leaf) for leaf in leaves])

    @property
    def are_plain(self) -> bool:
        """Whether they have no state that could change unseen."""
        return all(isinstance(leaf, (Tensor, *_ATOMS)) for leaf in self._leaves)

    def signature(self, specs: Mapping[int, Spec]) -> Hashable:
        """Equal for calls in which a pure function does the same. `specs` replace some, by id."""
        numbers = {id(x): number for number, x in enumerate(self.tensors) if is_anonymous(x)}
        keys = [
            (specs.get(id(x), x._spec), numbers[id(x)]) if id(x) in numbers else _key(x)
            for x in self._leaves
        ]
        return self._structure, *keys, mode.grad_enabled, current_conv_algorithm(), allows_tf32()

    def name_of(self, function: Any, leaf: Tensor) -> str:
        return argument_names(function, self.args, self.kwargs).get(id(leaf), "input")


def _require_unchanged(copy: Any, leaves: list[Any], structure: Any, which: str) -> None:
    """The caller's own container would miss the change."""
    now, now_structure = flatten(copy)
    if now_structure != structure or not all(map(is_, now, leaves)):
        raise GraphError(f"the traced function changes a list, dict or dataclass {which}")


def signature_of(function: Any) -> inspect.Signature:
    """That of a function or a module. A converted model has one apart from its class's."""
    own = getattr(function, "_forward_signature", None)
    return own or inspect.signature(getattr(function, "forward", function))


def argument_names(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, str]:
    """The parameter that each leaf of the arguments is passed as, by id."""
    with suppress(TypeError, ValueError):  # the call itself will say what is wrong
        bound = signature_of(function).bind(*args, **kwargs)
        return {id(x): name for name, value in bound.arguments.items() for x in flatten(value)[0]}
    return {}


class _Identity:
    """Stands in a signature for an object that cannot be hashed, and keeps its id its own."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __hash__(self) -> int:
        return id(self._target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._target is self._target


def _key(leaf: object) -> object:
    if isinstance(leaf, Tensor):
        return _Identity(leaf)
    if isinstance(leaf, _ATOMS):
        return type(leaf), repr(leaf)  # since 0.0 equals -0.0
    return (type(leaf), leaf) if isinstance(leaf, Hashable) else _Identity(leaf)
