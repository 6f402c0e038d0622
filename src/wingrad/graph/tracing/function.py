"""`wg.function`: a function or a module that runs as an optimised graph."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Hashable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, overload

from wingrad.core.mode import Symbol, mode, recording
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, UntraceableError
from wingrad.graph.building.builder import value_of
from wingrad.graph.nested import flatten
from wingrad.graph.passes import optimize as optimized
from wingrad.graph.program import Program
from wingrad.graph.running.compiling import Options
from wingrad.graph.tracing.arguments import Arguments
from wingrad.graph.tracing.built_in import BuiltInTest
from wingrad.graph.tracing.calls import Caller, Replays, abandon
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.recording import MOST_RECORDINGS, Event, Recordings
from wingrad.graph.tracing.trace import program_of, stable_positions
from wingrad.graph.tracing.tracer import Tracer

_SUSPICIOUS = 10  # calls in a row that each needed a new program
# These return their module, and `wg.function(model).eval()` must stay traced.
_CHAINED = frozenset(
    {"cpu", "cuda", "double", "eval", "float", "half", "requires_grad_", "to", "train"}
)


class Function:
    """What `wg.function` returns. Its other attributes are those of what it wraps."""

    _caller: Caller
    _is_pure: bool
    _replays: Replays
    _is_built_in: BuiltInTest
    _untraceable: tuple[Hashable, ...]  # the shapes of calls that run eagerly

    def __init__(self, function: Callable[..., Any], options: Options, pure: bool = False) -> None:
        update_wrapper(self, function, updated=())
        self.__wrapped__, self._caller, self._is_pure = function, Caller(options), pure
        self._replays, self._is_built_in, self._untraceable = {}, BuiltInTest(), ()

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
        return Function, (self.__wrapped__, self._caller.options, self._is_pure)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if mode.recorder is not None:
            return self.__wrapped__(*args, **kwargs)
        is_built_in = self._is_built_in(self.__wrapped__)
        arguments = Arguments(args, kwargs, may_borrow=is_built_in and not mode.grad_enabled)
        is_in_graph = any(isinstance(each._data, Symbol) for each in arguments.tensors)
        if not (is_in_graph or (self._untraceable and arguments.shapes() in self._untraceable)):
            try:
                return self._call(arguments, self._is_pure or (is_built_in and arguments.are_plain))
            except UntraceableError:  # where Python may be skipped, it may also run twice
                self._stay_eager(arguments)
        return Arguments(args, kwargs, may_borrow=False).call(self.__wrapped__)

    def _stay_eager(self, arguments: Arguments) -> None:
        self._untraceable = (arguments.shapes(), *self._untraceable[: MOST_RECORDINGS - 1])
        self._caller.has_gone_eager = False

    def _call(self, arguments: Arguments, may_skip: bool) -> Any:
        caller = self._caller
        result = caller.call(
            partial(self._run_python, arguments),
            arguments.tensors,
            self._replays if may_skip else None,
            arguments.signature() if may_skip else None,
        )
        arguments.give_back(result)
        if caller.has_gone_eager:
            self._stay_eager(arguments)
        if caller.misses == _SUSPICIOUS and (entry := caller.last_miss):
            what = entry.kind.value if isinstance(entry.kind, Event) else f"the op {entry.kind}"
            where = f", at {entry.nodes[0].origin}" if entry.nodes else ""
            warnings.warn(
                f"wg.function has compiled {self._name} at each of the last {_SUSPICIOUS} calls, "
                f"which is slow. The last call first differed in {what}{where}. Keep shapes and "
                "the options of ops fixed, or leave that part outside.",
                stacklevel=3,
            )
        return result

    def _run_python(self, arguments: Arguments, tracer: Tracer) -> Any:
        function = self.__wrapped__
        if hasattr(function, "named_modules"):
            tracer.root = function
        for each in arguments.tensors:
            tracer.argument(each, partial(arguments.name_of, function, each))
        if not tracer.repeats_python:
            return arguments.call_by_proxy(function, tracer.proxy)
        return arguments.call(function)

    @property
    def _name(self) -> str:
        return str(getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__))

    def graph(self, /, *args: Any, optimize: bool = True, **kwargs: Any) -> Program:
        """The graph of a call with these arguments, to print or draw. Nothing is computed."""
        arguments, tracer = Arguments(args, kwargs, may_borrow=False), Tracer(Recordings())
        try:
            with recording(tracer):
                leaves = flatten(self._run_python(arguments, tracer))[0]
                returned = [value_of(x._current()) for x in leaves if isinstance(x, Tensor)]
                changes = Outcome(tracer, tracer.placeholders())
            entries, feeds = tracer.cursor.so_far(), tracer.cursor.inputs()
        finally:
            abandon(tracer)
        stable = [feeds[at] for at in stable_positions(entries, changes.written_feeds)]
        program = program_of(feeds, [*returned, *changes.state_outputs()], stable)
        return optimized(program) if optimize else program


@overload
def function(
    function: Callable[..., Any],
    /,
    *,
    pure: bool = False,
    optimize: bool = True,
    check_nan: bool = False,
) -> Function: ...
@overload
def function(
    *, pure: bool = False, optimize: bool = True, check_nan: bool = False
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    function: Callable[..., Any] | None = None,
    /,
    *,
    pure: bool = False,
    optimize: bool = True,
    check_nan: bool = False,
) -> Any:
    """Run a module or a function as an optimised graph. Also a decorator.

    Its Python runs at every call, on placeholders. When it records the same ops as an earlier
    call, that call's compiled program runs.

    pure: skip the Python once it has run with such arguments. You vouch that it would do the same.
    optimize: False runs the nodes as they were traced.
    check_nan: stop at the first node that makes a NaN, and name it and its source line.
    """
    options = Options(optimize, check_nan)
    if function is None:
        return partial(Function, options=options, pure=pure)
    if not callable(function):
        raise ArgumentError(f"wg.function traces a module or a function, not {function!r:.60}")
    return Function(function, options, pure)
