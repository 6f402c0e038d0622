"""`wg.function`: a function or a module that runs as an optimised graph."""

from __future__ import annotations

import inspect
import threading
import warnings
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import partial, update_wrapper
from operator import is_
from types import MethodType
from typing import Any, NamedTuple, overload

import numpy as np

from wingrad.core.mode import Symbol, mode
from wingrad.core.op import Array
from wingrad.core.precision import allows_tf32
from wingrad.core.sharing import mark_shared
from wingrad.core.tensor import Tensor, from_array
from wingrad.errors import ArgumentError, GraphError, UntraceableError
from wingrad.graph.executor import Options
from wingrad.graph.nested import Structure, flatten, kinds_in, unflatten
from wingrad.graph.passes import optimize as optimized
from wingrad.graph.program import Program
from wingrad.graph.snapshot import ATOMS
from wingrad.graph.trace import Stale, Trace
from wingrad.graph.tracer import Tracer
from wingrad.ops.convolution import current_conv_algorithm
from wingrad.ops.creation import tensor

_MOST_TRACES = 16  # each has an arena for every thread that has run it at once
_SUSPICIOUS = 10  # calls in a row that each needed a new trace
# These return their module, and `wg.function(model).eval()` must stay traced.
_CHAINED = frozenset(
    {"cpu", "cuda", "double", "eval", "float", "half", "requires_grad_", "to", "train"}
)


class _Call(NamedTuple):
    """The arguments of a call, taken apart."""

    leaves: list[Any]
    structure: Structure | None
    tensors: list[Tensor]  # each once
    signature: Hashable  # equal for calls that one trace can serve

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        leaves, structure = flatten((args, kwargs))
        leaves = [_from_array(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}
        numbers = {identity: number for number, identity in enumerate(tensors)}
        keys = [
            (leaf._spec, numbers[id(leaf)]) if id(leaf) in numbers else _key(leaf)
            for leaf in leaves
        ]
        settings = mode.grad_enabled, current_conv_algorithm(), allows_tf32()
        signature = (structure, *keys, *settings)
        return cls(leaves, structure, list(tensors.values()), signature)


def _from_array(array: Array) -> Tensor:
    """Without a tape nothing outlasts the call, so the caller's memory serves without a copy."""
    is_plain = array.flags.carray and array.dtype.isnative and type(array) is np.ndarray
    if mode.grad_enabled or not is_plain:
        return tensor(array)
    mark_shared(array)
    return from_array(array)


def _key(leaf: object) -> object:
    if type(leaf) in ATOMS or isinstance(leaf, np.generic | slice):
        return type(leaf), repr(leaf)
    # The trace keeps an object alive, so its id stays its own.
    return (type(leaf), leaf) if isinstance(leaf, Hashable) else id(leaf)


class Function:
    """What `wg.function` returns. Its other attributes are those of what it wraps."""

    _options: Options
    _traces: tuple[tuple[_Call, Trace], ...]  # the latest first
    _untraceable: tuple[Hashable, ...]  # the signatures of calls that run eagerly
    _misses: int
    _side_effect: str | None
    _lock: threading.RLock

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        update_wrapper(self, function, updated=())
        self.__wrapped__, self._options = function, options
        self._traces, self._untraceable, self._misses, self._side_effect = (), (), 0, None
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(self.__wrapped__, name)
        return partial(self._chain, member) if name in _CHAINED else member

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or name in Function.__annotations__:
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def _chain(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return self if result is self.__wrapped__ else result

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        is_method = instance is not None and inspect.isfunction(self.__wrapped__)
        return MethodType(self, instance) if is_method else self

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.__wrapped__, self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if mode.recorder is not None:
            return self.__wrapped__(*args, **kwargs)
        call = _Call.of(args, kwargs)
        if any(isinstance(each._data, Symbol) for each in call.tensors):
            return self.__wrapped__(*args, **kwargs)
        with suppress(Stale):
            return self._run_again(call)
        if call.signature not in self._untraceable:
            try:
                return self._trace_and_run(call)
            except UntraceableError:
                self._untraceable = (call.signature, *self._untraceable[: _MOST_TRACES - 1])
        args, kwargs = unflatten(call.structure, call.leaves)
        return self.__wrapped__(*args, **kwargs)

    def _trace_and_run(self, call: _Call) -> Any:
        with self._lock:
            try:
                return self._run_again(call)  # another thread may have traced it
            except Stale as stale:
                self._count_miss(str(stale))
            trace = self._trace(call)
            result = trace.run_first(call.tensors)
            self._side_effect = trace.side_effect
            if self._side_effect is None:
                kept = call._replace(leaves=_objects(call.leaves), tensors=[])
                self._traces = ((kept, trace), *self._traces[: _MOST_TRACES - 1])
            return result

    def _run_again(self, call: _Call) -> Any:
        reasons = []
        for earlier, trace in self._traces:
            if earlier.signature == call.signature:
                try:
                    with self._lock if trace.changes_state else nullcontext():
                        result = trace.run_again(call.tensors)
                except Stale as stale:
                    reasons.append(str(stale))
                else:
                    self._misses = 0
                    return result
        raise Stale(next(iter(reasons), "an argument's shape or a Python argument's value is new"))

    def _count_miss(self, reason: str) -> None:
        self._misses += 1
        if self._misses == _SUSPICIOUS:
            warnings.warn(
                f"wg.function has traced {self._name} at each of the last {_SUSPICIOUS} calls, "
                f"which is slow: {self._side_effect or reason}. Pass what varies as a tensor.",
                stacklevel=4,
            )

    @property
    def _name(self) -> str:
        return str(getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__))

    def _trace(self, call: _Call) -> Trace:
        function = self.__wrapped__

        def record(tracer: Tracer) -> Any:
            if hasattr(function, "named_modules"):
                tracer.name_layers(function, "")
            names = _argument_names(function, *unflatten(call.structure, call.leaves))
            twins = {id(t): tracer.argument(t, names.get(id(t), "input")) for t in call.tensors}
            leaves = [twins.get(id(leaf), leaf) for leaf in call.leaves]
            args, kwargs = unflatten(call.structure, leaves)
            result = function(*args, **kwargs)
            left, structure = flatten((args, kwargs))
            if structure != call.structure or not all(map(is_, left, leaves)):
                raise GraphError(
                    f"{self._name} changes a list, dict or dataclass among its arguments, which "
                    "a trace cannot pass on to the caller; change a copy, and return that"
                )
            return result

        hooks = [hook for each in call.tensors for hook in each._hooks or ()]
        roots = [function, *_objects(call.leaves), *kinds_in(call.structure), *hooks]
        return Trace(record, call.tensors, roots, self._options)

    def graph(self, /, *args: Any, optimize: bool = True, **kwargs: Any) -> Program:
        """The graph of a call with these arguments, to print or draw. Nothing is computed."""
        with self._lock:
            trace = self._trace(_Call.of(args, kwargs))
            trace.guard.undo_stores()
        program = trace.program(trace.outputs)
        return optimized(program) if optimize else program


def _objects(leaves: list[Any]) -> list[Any]:
    return [leaf for leaf in leaves if not isinstance(leaf, Tensor)]


def _argument_names(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, str]:
    """The parameter that each leaf of the arguments is passed as, by id."""
    with suppress(TypeError, ValueError):  # the call itself will say what is wrong
        bound = inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs)
        return {id(x): name for name, value in bound.arguments.items() for x in flatten(value)[0]}
    return {}


@overload
def function(
    function: Callable[..., Any], /, *, optimize: bool = True, check_nan: bool = False
) -> Function: ...
@overload
def function(
    *, optimize: bool = True, check_nan: bool = False
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    function: Callable[..., Any] | None = None, /, *, optimize: bool = True, check_nan: bool = False
) -> Any:
    """Trace a module or a function into an optimised graph, and run that. Also a decorator.

    It is traced again for each new shape or Python argument, and when Python state that it reads
    has changed. Tensors that it finds, such as weights, are read and written at every call.

    optimize: False runs the nodes as they were traced.
    check_nan: stop at the first node that makes a NaN, and name it and its source line.
    """
    options = Options(optimize, check_nan)
    if function is None:
        return partial(Function, options=options)
    if not callable(function):
        raise ArgumentError(f"wg.function traces a module or a function, not {function!r:.60}")
    return Function(function, options)
