"""TorchScript's names, with the meaning that they have while nothing is scripted.

To run a model as a graph, use `wg.function`, which needs none of them.
"""

# A future import would take the name of the submodule `annotations`.
from collections.abc import Callable
from typing import Any, Final, TypeVar

from wingrad import pytorch

__all__ = [
    "Final",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "script_method",
    "unused",
]

_Value = TypeVar("_Value")


def is_scripting() -> bool:
    """False, even inside `wg.function`, which runs the Python as it is."""
    return False


def is_tracing() -> bool:
    """False, even inside `wg.function`, which looks at sizes and branches again at each call."""
    return False


def annotate(the_type: object, the_value: _Value) -> _Value:
    """`the_value`. The type is a note for TorchScript."""
    return the_value


def script(obj: _Value, *_: object, **__: object) -> _Value:
    """The function or module itself, to be run as Python."""
    return obj


def unused(fn: _Value) -> _Value:
    """A decorator that only TorchScript heeds. It leaves the function as it is."""
    return fn


def ignore(drop: Any = False, **_: object) -> Callable[..., Any]:
    """`unused`, which may also be written with arguments: `@ignore(drop=True)`."""
    return drop if callable(drop) else unused


export = interface = script_if_tracing = script_method = unused
_overload = _overload_method = _script_if_tracing = unused

pytorch.mirror(__name__)
