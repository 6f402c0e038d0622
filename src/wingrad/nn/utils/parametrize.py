"""Tensors of a layer that are functions of what is trained, such as a symmetric weight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn.containers import ModuleDict, ModuleList
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter
from wingrad.ops.writes import load

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

Layer = TypeVar("Layer", bound=Module)
_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrized", default=None)


class ParametrizationList(ModuleList):
    """The functions that give one tensor, in order, and what the first of them takes.

    That is `original`, or `original0`, `original1` and so on if it takes several tensors.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe, before = unsafe, original._spec
        sources = self._inverted(original, is_optional=True)
        self.is_tensor = isinstance(sources, Tensor)
        self.ntensors = 1 if isinstance(sources, Tensor) else len(sources)
        if isinstance(sources, Tensor):  # the same object, which an optimiser may already hold
            if sources is not original:
                load(original, sources)
            sources = [original]
        elif isinstance(original, Parameter):
            sources = [Parameter(each.detach(), original.requires_grad) for each in sources]
        for name, source in zip(self._names(), sources, strict=True):
            _register(self, name, source)
        if not unsafe:
            _require_same(before, self()._spec)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{n}" for n in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names()]

    @no_grad()
    def _inverted(self, value: Any, is_optional: bool) -> Tensor | Sequence[Tensor]:
        for function in reversed(list(self)):
            if not hasattr(function, "right_inverse"):
                if not is_optional:
                    raise ArgumentError(
                        f"{type(function).__name__} needs a right_inverse() to take a value"
                    )
                continue
            with suppress(*[NotImplementedError] * is_optional):
                value = function.right_inverse(value)
        return value  # type: ignore[no-any-return]

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals to what gives `value`. Assigning to the layer's tensor calls this."""
        sources = self._inverted(value, is_optional=False)
        listed = [sources] if isinstance(sources, Tensor) else sources
        for original, source in zip(self._originals(), listed, strict=True):
            load(original, source)

    def forward(self) -> Tensor:
        """The tensor's present value."""
        first, *others = self
        value: Tensor = first(*self._originals())
        for function in others:
            value = function(value)
        return value


def register_parametrization(
    module: Layer, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Layer:
    """Make each reading of `module.<tensor_name>` give `parametrization(original)`.

    The original moves to `module.parametrizations[tensor_name]`, through the parametrization's
    `right_inverse` if it has one. Unless `unsafe`, the shape and the dtype must stay as they are.
    """
    parametrization.train(module.training)
    tensor = tensor_named(module, tensor_name)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _require_same(tensor._spec, parametrization(tensor)._spec)
        module.parametrizations[tensor_name].append(parametrization)
        return module
    functions = ParametrizationList([parametrization], tensor, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    _update_class(module)
    return module


def remove_parametrizations(
    module: Layer, tensor_name: str, leave_parametrized: bool = True
) -> Layer:
    """Make it an ordinary tensor again: with its present values, or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"the {tensor_name!r} of this {module._get_name()} is not parametrised")
    functions = module.parametrizations[tensor_name]
    if functions.is_tensor:
        tensor = functions.original
        if leave_parametrized:
            load(tensor, functions())
    elif leave_parametrized:
        tensor, first = functions().detach(), functions.original0
        tensor = Parameter(tensor, first.requires_grad) if isinstance(first, Parameter) else tensor
    else:
        raise ArgumentError(f"{tensor_name!r} has several originals; pass leave_parametrized=True")
    del module.parametrizations[tensor_name]
    _update_class(module)
    if not module.parametrizations:
        del module.parametrizations
    _register(module, tensor_name, tensor)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module is, or by default whether any is."""
    functions = getattr(module, "parametrizations", None)
    if not isinstance(functions, ModuleDict):
        return False
    return len(functions) > 0 if tensor_name is None else tensor_name in functions


def type_before_parametrizations(module: Module) -> type[Module]:
    """A parametrised module has a subclass of its own class; this gives the latter."""
    kind = type(module)
    return kind.__bases__[-1] if issubclass(kind, _Parametrized) else kind


@contextmanager
def cached() -> Iterator[None]:
    """A block in which each parametrised tensor is computed once, as a loop over a cell needs."""
    known = _cache.get()
    token = _cache.set({} if known is None else known)
    try:
        yield
    finally:
        _cache.reset(token)


def tensor_named(module: Module, name: str) -> Tensor:
    is_own = name in module._parameters or name in module._buffers or is_parametrized(module, name)
    if not is_own or not isinstance(tensor := getattr(module, name), Tensor):
        raise ArgumentError(f"this {module._get_name()} has no parameter or buffer {name!r}")
    return tensor


class _Parametrized:
    """The first base of a parametrised module's class."""

    parametrizations: Any

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """A parametrization may say what its originals were called when it was a hook."""
        for name, functions in self.parametrizations.items():
            for number, suffix in enumerate(getattr(functions[0], "_former_suffixes", ())):
                if (key := prefix + name + suffix) in state_dict:
                    new_key = f"{prefix}parametrizations.{name}.original{number}"
                    state_dict[new_key] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *others)  # type: ignore[misc]


def _update_class(module: Module) -> None:
    kind: type = type_before_parametrizations(module)
    names = tuple(module.parametrizations)
    module.__class__ = _with_properties(kind, names) if names else kind


@cache
def _with_properties(kind: type, names: tuple[str, ...]) -> type[Module]:
    """Such a class never changes, so a module and its deep copies can share it."""
    members = {name: _property(name) for name in names} | {"__module__": kind.__module__}
    return type(f"Parametrized{kind.__name__}", (_Parametrized, kind), members)


def _property(name: str) -> property:
    def read(module: Module) -> Any:
        functions, known = module.parametrizations[name], _cache.get()
        if known is None:
            return functions()
        if functions not in known:
            known[functions] = functions()
        return known[functions]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_same(before: object, after: object) -> None:
    if before != after:
        raise ShapeError(
            f"the parametrization turns a {before} into a {after}; to allow it, pass unsafe=True"
        )
