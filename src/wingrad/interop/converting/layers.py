"""The layers of a converted model. They hold its tensors and modes, while the root computes."""

from __future__ import annotations

from typing import Any, NoReturn

from wingrad import nn
from wingrad.errors import ArgumentError


class Layer(nn.Module):
    """It refuses whatever the traced code would not notice, such as a hook or a new child."""

    def __init__(self, original_class: str, **settings: Any) -> None:
        nn.Module.__init__(self)
        vars(self).update(settings, _original_class=original_class)

    def _refuse(self, what: str) -> NoReturn:
        raise ArgumentError(
            f"cannot {what} a {self._original_class} of a converted model, whose code was traced "
            "as a whole; do that to the PyTorch model, and convert it again"
        )

    def add_module(self, name: str, module: nn.Module | None) -> None:
        if module is not self._modules.get(name):
            self._refuse(f"set {name} in")

    def __delattr__(self, name: str) -> None:
        if name in self._modules:
            self._refuse(f"delete {name} from")
        super().__delattr__(name)

    def _member(self, name: str) -> Any:
        """A parameter or a buffer, even if a method has its name."""
        return (self._parameters if name in self._parameters else self._buffers)[name]

    def __getitem__(self, key: int | str) -> Any:
        """A child, as in a Sequential or a ModuleDict, or the entry of a ParameterList."""
        members = self._modules or self._parameters
        return members[key] if isinstance(key, str) else [*members.values()][key]

    def _get_name(self) -> str:
        return str(self._original_class)


class Part(Layer):
    """A layer below the root, which is never called."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_made = "_original_class" in vars(self)
        is_state = name == "training" or self._registry_of(name) in ("_parameters", "_buffers")
        if is_made and not is_state and getattr(self, name, self) is not value:
            self._refuse(f"set {name} in")
        super().__setattr__(name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("call")

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("hook")

    def register_forward_pre_hook(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse("hook")


class BatchNorm1d(Part, nn.BatchNorm1d):
    pass


class BatchNorm2d(Part, nn.BatchNorm2d):
    pass


class BatchNorm3d(Part, nn.BatchNorm3d):
    pass


class Dropout(Part, nn.Dropout):
    pass
