"""Weights that a hook computes from other tensors before each call of their layer."""

from __future__ import annotations

from typing import ClassVar, Self

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter


class Recomputed:
    """The forward pre-hook. The tensors that it reads are named by `name` and their suffixes."""

    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, name: str) -> None:
        self.name = name

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module))

    def sources(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def replaced(self, module: Module) -> Parameter:
        """The parameter whose place the hook is to take."""
        if (weight := module._parameters.get(self.name)) is None:
            raise ArgumentError(
                f"this {type(module).__name__} has no parameter {self.name!r}; "
                "has it been normalised already?"
            )
        return weight

    def install(self, module: Module, first: Tensor) -> None:
        delattr(module, self.name)
        setattr(module, self.name, first)
        module.register_forward_pre_hook(self)

    @classmethod
    def taken_from(cls, module: Module, name: str) -> Self:
        for entry in module._forward_pre_hooks:
            if isinstance(hook := entry.function, cls) and hook.name == name:
                module._forward_pre_hooks.remove(entry)
                return hook
        raise ArgumentError(f"the {name!r} of this {type(module).__name__} has no {cls.__name__}")

    def settle(self, module: Module, weight: Tensor) -> None:
        """Make `weight` a parameter again, in place of its sources."""
        is_trained = any(each.requires_grad for each in self.sources(module))
        for suffix in self.suffixes:
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(weight.detach(), is_trained))
