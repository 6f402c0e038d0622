"""The keywords that PyTorch takes on any function for which they make sense."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

from wingrad.core.complexes import complex_form, holds_complex
from wingrad.core.dtype import DType
from wingrad.errors import ArgumentError, AutogradError, DTypeError

if TYPE_CHECKING:
    from wingrad.core.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_COMMON = frozenset({*_NUMPY_NAMES, "out"})


def _parameters(function: FunctionType) -> tuple[str, ...]:
    """`inspect.signature`, for each function that there is, would slow the import down."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def as_method(function: _Function, name: str) -> _Function:
    """`function`, which takes NumPy's `axis=` and `keepdims=` too if it has a `dim`."""
    if not (isinstance(function, FunctionType) and "dim" in _parameters(function)):
        return function
    method = _with_common_keywords(function)
    method.__module__, method.__qualname__ = "wingrad", f"Tensor.{name}"  # where pickle looks
    return method


def as_function(function: _Function, module: str, name: str) -> _Function:
    """`function` as `module.name`, which takes `axis=`, `keepdims=` and `out=`."""
    if not isinstance(function, FunctionType):
        return function
    public = _with_common_keywords(function, f"{module}.{name}".removeprefix("wingrad."))
    public.__module__, public.__name__, public.__qualname__ = module, name, name
    return public


def publish(namespace: dict[str, Any], names: list[str]) -> None:
    """Put a module's functions through `as_function`. Aliases stay one object."""
    made: dict[int, Any] = {}
    for name in sorted(names, key=lambda name: name != getattr(namespace[name], "__name__", name)):
        if (key := id(function := namespace[name])) not in made:
            made[key] = function, as_function(function, namespace["__name__"], name)
        namespace[name] = made[key][1]


def _with_common_keywords(function: _Function, path: str = "") -> _Function:
    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        try:
            if not options:
                return function(*args)
            if _COMMON.isdisjoint(options):
                return function(*args, **options)
        except (DTypeError, AttributeError):  # which is how a function meets a complex value
            if not holds_complex([*args, *options.values()]):
                raise
            return complex_form(path or f"Tensor.{function.__name__}", *args, **options)
        own = _parameters(function)  # type: ignore[arg-type]
        for theirs, ours in _NUMPY_NAMES.items():
            if theirs in options and theirs not in own:
                if ours in options:
                    raise ArgumentError(f"{theirs}= is another name for {ours}=; give only one")
                options[ours] = options.pop(theirs)
        out: Any = None if "out" in own else options.pop("out", None)
        if "dtype" in own and hasattr(out, "_spec") and not any(type(x) is DType for x in args):
            options["dtype"] = options.get("dtype") or out.dtype  # so that it is not rounded first
        result = (call if _COMMON.isdisjoint(options) else function)(*args, **options)
        return result if out is None else _delivered(result, out)

    return call  # type: ignore[return-value]


def _delivered(result: Any, out: Any) -> Any:
    if not isinstance(result, tuple):
        return _written(result, out)
    if not isinstance(out, tuple | list) or len(out) != len(result):
        raise ArgumentError(f"out= needs {len(result)} tensors, one for each result")
    written = [*map(_written, result, out)]
    return type(result)(*written) if hasattr(result, "_fields") else tuple(written)


def _written(result: Tensor, out: Tensor) -> Tensor:
    if not (hasattr(result, "_spec") and hasattr(out, "_spec")):
        raise DTypeError(f"out= cannot write a {type(result).__name__} to a {type(out).__name__}")
    if result.requires_grad:
        raise AutogradError("a result that is written to out= has no gradient; use no_grad()")
    if result.dtype.kind > out.dtype.kind:
        raise DTypeError(f"out= cannot write a {result._spec} into a {out._spec}")
    if out.shape == result.shape:
        return out.copy_(result)
    if out.numel():
        raise ArgumentError(f"out= must have the shape {result.shape} or be empty, not {out.shape}")
    out.data = result.to(out, copy=True)
    return out
