"""Module: a tree of layers with their parameters and buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from textwrap import indent
from time import perf_counter
from typing import Any, ClassVar, Self

from wingrad import pytorch
from wingrad.core import observation
from wingrad.core.complexes import Complex, complex_form, pairs_of
from wingrad.core.mode import mode, recording
from wingrad.core.overriding import RefusesUncalledOverrides
from wingrad.core.revision import Registry, Revision
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, type_name
from wingrad.graph.tracing.built_in import is_wingrads
from wingrad.graph.tracing.function import Function
from wingrad.nn.casting import _Casting
from wingrad.nn.parameter import Buffer, Parameter
from wingrad.nn.saving import _Saving
from wingrad.ops.writes import clear_grad

_REGISTRIES = {"_parameters": "parameter", "_modules": "module", "_buffers": "buffer"}
_PYTORCH_NAMES = frozenset(pytorch.names_in("torch.nn.Module"))


def _with_real_weights(init: Callable[..., None]) -> Callable[..., None]:
    """A layer that is made inside a graph must have values."""

    @wraps(init)
    def initialize(module: Module, /, *args: Any, **kwargs: Any) -> None:
        with recording(None):
            init(module, *args, **kwargs)

    return initialize


class Module(_Saving, _Casting, RefusesUncalledOverrides):
    """Base of all layers and models.

    A subclass calls `super().__init__()`, assigns its parameters and submodules to attributes,
    and defines `forward`.
    """

    _shown: ClassVar[tuple[str, ...]] = ()  # the attributes that `repr` lists
    _shown_first: ClassVar[tuple[str, ...]] = ()  # and those before them, without their names
    _uncalled: ClassVar[tuple[str, ...]] = ("_get_backward_hooks", "_get_backward_pre_hooks")

    _is_built_in: ClassVar[bool] = True  # the class is Wingrad's own, and so is no subclass of it
    _revision = Revision()  # until `__init__` gives the module its own

    _complex_names: frozenset[str] = frozenset()  # of the parameters and buffers that are pairs

    forward: Callable[..., Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._is_built_in = is_wingrads(cls)
        if "__init__" in vars(cls):
            cls.__init__ = _with_real_weights(cls.__init__)  # type: ignore[method-assign]

    def __init__(self) -> None:
        self._revision = Revision()
        self._parameters: dict[str, Parameter | None] = Registry.of(self._revision)
        self._modules: dict[str, Module | None] = Registry.of(self._revision)
        self._buffers: dict[str, Tensor | None] = Registry.of(self._revision)
        self._non_persistent_buffers_set: set[str] = set()
        self._forward_pre_hooks = []
        self._forward_hooks = []
        self.training = True

    # Calling

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (recorder := mode.recorder) is not None:
            return recorder.call_layer(self, args, kwargs)
        if (observer := observation.observer) is None:
            return self._call_impl(*args, **kwargs)
        start = perf_counter()  # not `observation.within`, as a generator is slow
        try:
            return self._call_impl(*args, **kwargs)
        finally:
            observer.scope(self, start)

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*args, **kwargs)
        for hook in tuple(self._forward_pre_hooks):
            if hook.with_kwargs:
                args, kwargs = hook.function(self, args, kwargs) or (args, kwargs)
            elif (changed := hook.function(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        try:
            output = self.forward(*args, **kwargs)
        except Exception:
            for hook in [each for each in self._forward_hooks if each.always_call]:
                hook.after(self, args, kwargs, None)
            raise
        for hook in tuple(self._forward_hooks):
            if (changed := hook.after(self, args, kwargs, output)) is not None:
                output = changed
        return output

    # Registering members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a tensor that is trained, as assigning a `Parameter` to an attribute does."""
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained. It is in `state_dict()` if `persistent`."""
        self._register("_buffers", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child, as assigning it to an attribute does."""
        if _traces_module(module):
            from wingrad.nn.compiled import CompiledModule

            module = CompiledModule(module)  # type: ignore[arg-type]
        self._register("_modules", name, module, Module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Another name for `add_module`."""
        self.add_module(name, module)

    def _register(self, registry: str, name: str, member: object, kind: type) -> None:
        members = getattr(self, registry)
        role = _REGISTRIES[registry]
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"a {role}'s name must be a string without dots, not {name!r}")
        if name not in members and hasattr(self, name):
            raise ArgumentError(f"{type(self).__name__} already has a {name!r}; use another name")
        is_complex = isinstance(member, Complex)
        member = pairs_of(member)
        if member is not None and not isinstance(member, kind):
            remedy = "; wrap it in nn.Parameter(), or write to .data" if kind is Parameter else ""
            raise DTypeError(
                f"the {role} {name!r} must be a {kind.__name__} or None, "
                f"not {type_name(member)}{remedy}"
            )
        members[name] = member
        if is_complex != (name in self._complex_names):
            self._complex_names = self._complex_names ^ {name}

    def _registry_of(self, name: str) -> str | None:
        return next((key for key in _REGISTRIES if name in vars(self).get(key, ())), None)

    def __setattr__(self, name: str, value: Any) -> None:
        registry = self._registry_of(name)
        if vars(self).get(name, self) is not value:
            self._revision.count += 1
        if registry == "_modules":
            vars(self).pop(name, None)
        if _traces_module(value):
            # Calls go to the traced function, while the module within it joins the tree.
            if registry or value.__wrapped__ not in self.modules():
                setattr(self, name, value.__wrapped__)
            vars(self)[name] = value
        elif isinstance(held := pairs_of(value), Parameter):
            if registry != "_parameters":
                self._forget(name)
            self.register_parameter(name, value)
        elif registry == "_parameters":
            self.register_parameter(name, value)
        elif isinstance(value, Module) or registry == "_modules":
            if registry != "_modules":
                self._forget(name)
            self.add_module(name, value)
        elif isinstance(held, Buffer):
            if registry != "_buffers":
                self._forget(name)
            self.register_buffer(name, value, persistent=held.persistent)
        elif registry == "_buffers":
            if name in self._non_persistent_buffers_set:
                self.register_buffer(name, value, persistent=False)
            else:
                self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)

    def _forget(self, name: str) -> None:
        if name in vars(self) or self._registry_of(name):
            delattr(self, name)

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for registry in _REGISTRIES:
            if name in (members := attributes.get(registry, ())):
                if name in self._complex_names:
                    return complex_form("of_pairs", members[name])
                return members[name]
        owner = type(self).__name__
        if name in _REGISTRIES or name in ("_forward_pre_hooks", "_forward_hooks"):
            raise ArgumentError(f"{owner}.__init__ must call super().__init__() first")
        if name in _PYTORCH_NAMES and not hasattr(Module, name):
            raise AttributeError(pytorch.explanation("torch.nn.Module", name), name=None)
        raise AttributeError(f"{owner!r} object has no attribute {name!r}", name=name, obj=self)

    def __delattr__(self, name: str) -> None:
        self._revision.count += 1
        if registry := self._registry_of(name):
            del vars(self)[registry][name]
            vars(self).pop(name, None)
            self._non_persistent_buffers_set.discard(name)
        else:
            super().__delattr__(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._modules, *self._buffers]

    # Walking the tree. A member that is registered twice comes once, unless asked otherwise.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules, each with its name."""
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all beneath it, parents first, each with its dotted path."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The tree's parameters, each with its key in the state dict."""
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The tree's buffers, each with its dotted path."""
        return self._named_members(
            lambda module: module._buffers.items(), prefix, recurse, remove_duplicate
        )

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, tensor in get_members_fn(owner):
                if tensor is not None and not (remove_duplicate and tensor in seen):
                    seen.add(tensor)
                    yield _joined(path, name), tensor

    def children(self) -> Iterator[Module]:
        """The direct submodules."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and all beneath it, parents first."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The tree's parameters, as an optimiser takes them. A tied one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The tree's buffers, persistent or not."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as "layer1.0.conv1"."""
        module = self
        for name in target.split(".") if target else ():
            if (child := module._modules.get(name)) is None:
                raise AttributeError(
                    f"there is no module {target!r}: {type(module).__name__} has the children "
                    f"{list(module._modules)}, and no {name!r}"
                )
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path. With `strict`, one must be there already."""
        self.get_submodule(target if strict else "")
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path such as "layer1.0.conv1.weight"."""
        return self._member_at(target, "_parameters")  # type: ignore[no-any-return]

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path such as "bn1.running_mean"."""
        return self._member_at(target, "_buffers")  # type: ignore[no-any-return]

    def _member_at(self, target: str, registry: str) -> Any:
        path, _, name = target.rpartition(".")
        if (member := getattr(self.get_submodule(path), registry).get(name)) is None:
            raise AttributeError(f"there is no {_REGISTRIES[registry]} {target!r}")
        return member

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Changing the whole tree

    def train(self, mode: bool = True) -> Self:
        """Set `training` throughout the tree, which dropout and batch norms heed."""
        if not isinstance(mode, bool):
            raise ArgumentError(
                f"train() takes True or False, not {type(mode).__name__}: it only sets the mode"
            )
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`. Gradients are still taped, unless under `no_grad`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze all parameters, or with False freeze them."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or with `set_to_none=False` fill them with zeros."""
        for parameter in self.parameters():
            clear_grad(parameter, set_to_none)

    # Printing

    def extra_repr(self) -> str:
        """What `repr` shows of this module's own settings."""
        bare = [repr(self._setting(name)) for name in self._shown_first]
        return ", ".join(bare + [f"{name}={self._setting(name)!r}" for name in self._shown])

    def _setting(self, name: str) -> object:
        return self.bias is not None if name == "bias" else getattr(self, name)

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if not self._modules and len(lines) < 2:
            return f"{self._get_name()}({''.join(lines)})"
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        body = indent("\n".join(lines), "  ")
        return f"{self._get_name()}(\n{body}\n)"


def _traces_module(value: object) -> bool:
    return isinstance(value, Function) and isinstance(value.__wrapped__, Module)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
