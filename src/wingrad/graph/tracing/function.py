"""`wg.function`: a function or a module that runs as an optimised graph."""

from __future__ import annotations

import inspect
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, overload

from wingrad.core.collector import without_collections
from wingrad.core.dim import Sizes
from wingrad.core.mode import Symbol, mode, recording
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, WingradError
from wingrad.graph.building.builder import value_of
from wingrad.graph.nested import flatten
from wingrad.graph.program import Program
from wingrad.graph.running.compiling import Options, optimized
from wingrad.graph.running.templates import Templates
from wingrad.graph.tracing.arguments import Arguments
from wingrad.graph.tracing.built_in import BuiltInTest
from wingrad.graph.tracing.calls import Caller, abandon
from wingrad.graph.tracing.outcome import Outcome
from wingrad.graph.tracing.recording import Event, Recordings
from wingrad.graph.tracing.replay import Replays
from wingrad.graph.tracing.shortcuts import MISSED, Shortcuts
from wingrad.graph.tracing.trace import Call, program_of, stable_positions
from wingrad.graph.tracing.tracer import Tracer

_SUSPICIOUS = 10  # calls in a row that each needed a new program
_HINTS = frozenset({"backend", "disable", "dynamic", "fullgraph", "mode", "options"})
# These return their module, and `wg.function(model).eval()` must stay traced.
_CHAINED = frozenset(
    {"cpu", "cuda", "double", "eval", "float", "half", "requires_grad_", "to", "train"}
)

# From a call's arguments to specs with Dims for some of them, by id, and the Dims' numbers.
FreeSizes = Callable[[tuple[Any, ...], dict[str, Any]], tuple[dict[int, Spec], Sizes]]


class _NeedsNumbersError(Exception):
    """Tracing on Dims has failed."""


class Function:
    """What `wg.function` returns. Its other attributes are those of what it wraps."""

    _caller: Caller
    _is_pure: bool
    _replays: Replays
    _shortcuts: Shortcuts
    _find_free: FreeSizes | None
    _is_built_in: BuiltInTest
    _need_numbers: deque[list[Spec]]  # arguments on whose Dims the model cannot be traced

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        pure: bool = False,
        free_sizes: FreeSizes | None = None,
    ) -> None:
        """`free_sizes` does for a pure function what a built-in model's `_free_sizes` does."""
        update_wrapper(self, function, updated=())
        self.__wrapped__, self._caller, self._is_pure = function, Caller(Templates(options)), pure
        self._replays, self._is_built_in, self._need_numbers = {}, BuiltInTest(), deque(maxlen=16)
        self._shortcuts, self._find_free = Shortcuts(), free_sizes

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

    @property
    def _orig_mod(self) -> Any:
        """Where programs look for the model that `torch.compile` was given."""
        return self.__wrapped__

    def _chain(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return self if result is self.__wrapped__ else result

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        is_method = instance is not None and inspect.isfunction(self.__wrapped__)
        return MethodType(self, instance) if is_method else self

    def __reduce__(self) -> tuple[Any, ...]:
        options = self._caller.templates.options
        return Function, (self.__wrapped__, options, self._is_pure, self._find_free)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if mode.recorder is not None:
            return self.__wrapped__(*args, **kwargs)
        if not mode.grad_enabled and (result := self._shortcuts.run(args, kwargs)) is not MISSED:
            return result
        is_built_in = self._is_built_in(self.__wrapped__)
        arguments = Arguments(args, kwargs, may_borrow=is_built_in and not mode.grad_enabled)
        # A Graph's tensors are recorded there, and a checkpoint has to hear of each op.
        if mode.journal or any(isinstance(each._data, Symbol) for each in arguments.tensors):
            return Arguments(args, kwargs, may_borrow=False).call(self.__wrapped__)
        is_built_in = is_built_in and arguments.are_plain
        own = getattr(self.__wrapped__, "_free_sizes", None) if is_built_in else None
        if free_sizes := own or self._find_free:
            result = self._call_on_dims(arguments, free_sizes)
        else:
            result = self._call(arguments, {}, Sizes(), is_built_in or self._is_pure)
        arguments.give_back(result)
        if self._caller.misses == _SUSPICIOUS:
            warnings.warn(self._complaint(), stacklevel=2)
        return result

    def _call_on_dims(self, arguments: Arguments, free_sizes: FreeSizes) -> Any:
        """Where a model says which sizes are free, one trace serves all their values."""
        specs, sizes = free_sizes(arguments.args, arguments.kwargs)
        if specs and not (self._need_numbers and [*specs.values()] in self._need_numbers):
            try:
                return self._call(arguments, specs, sizes, may_skip=True)
            except _NeedsNumbersError:
                pass
            except WingradError:
                if 0 not in sizes.values():
                    raise
                specs = {}  # some operators have a form of their own for an empty input
        result = self._call(arguments, {}, Sizes(), may_skip=True)
        if specs and [*specs.values()] not in self._need_numbers:
            self._need_numbers.append([*specs.values()])
        return result

    def _call(
        self, arguments: Arguments, specs: Mapping[int, Spec], sizes: Sizes, may_skip: bool
    ) -> Any:
        call = Call(partial(self._run_python, arguments, specs), arguments.tensors, sizes)
        if may_skip:
            call = call._replace(replays=self._replays, signature=arguments.signature(specs))
        if not may_skip or mode.grad_enabled:
            return self._caller.call(call)
        add = partial(self._shortcuts.add, arguments, specs, sizes, not self._is_pure)
        return self._caller.call(call, add)

    def _run_python(self, arguments: Arguments, specs: Mapping[int, Spec], tracer: Tracer) -> Any:
        function = self.__wrapped__
        if not tracer.repeats_python:
            self._shortcuts.clear()  # they must not keep replays alive that make room for this one
        if hasattr(function, "named_modules"):
            tracer.root = function
        for each in arguments.tensors:
            tracer.argument(each, partial(arguments.name_of, function, each), specs.get(id(each)))
        if tracer.repeats_python:
            return arguments.call(function)
        try:
            with nullcontext() if self._is_pure else without_collections():
                return arguments.call_by_proxy(function, tracer.proxy)
        except WingradError as error:
            if specs:  # on numbers it may work, or else its message will have them
                raise _NeedsNumbersError from error
            raise

    def _complaint(self) -> str:
        entry = self._caller.last_miss
        assert entry is not None
        what = entry.kind.value if isinstance(entry.kind, Event) else f"the op {entry.kind}"
        where = f", at {entry.nodes[0].origin}" if entry.nodes else ""
        return (
            f"wg.function has compiled {self._name} at each of the last {_SUSPICIOUS} calls, "
            f"which is slow. The last call first differed in {what}{where}. Sizes may change, but "
            "keep the ops and their options fixed, or leave that part outside."
        )

    @property
    def _name(self) -> str:
        return str(getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__))

    def graph(self, /, *args: Any, optimize: bool = True, **kwargs: Any) -> Program:
        """The graph of a call with these arguments, to print or draw. Nothing is computed."""
        arguments = Arguments(args, kwargs, may_borrow=False)
        tracer = Tracer(Recordings(), sizes=Sizes())
        try:
            with recording(tracer):
                leaves = flatten(self._run_python(arguments, {}, tracer))[0]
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
    **hints: Any,
) -> Function: ...
@overload
def function(
    *, pure: bool = False, optimize: bool = True, check_nan: bool = False, **hints: Any
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    function: Callable[..., Any] | None = None,
    /,
    *,
    pure: bool = False,
    optimize: bool = True,
    check_nan: bool = False,
    **hints: Any,
) -> Any:
    """Run a module or a function as an optimised graph. Also a decorator.

    Its Python runs at every call, on placeholders. When it records the same ops as an earlier
    call, that call's compiled program runs. The result's `graph(*args)` gives that program, to
    print or to `draw`.

    pure: skip the Python once it has run with such arguments. You vouch that it would do the same.
    optimize: False runs the nodes as they were traced.
    check_nan: stop at the first node that makes a NaN, and name it and its source line.
    hints: `torch.compile`'s `backend`, `dynamic`, `fullgraph`, `mode` and `options` change nothing,
        and `disable=True` returns the function as it is. `wg.compile` is another name for this one.

    ```python
    model = nn.Linear(4, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    @wg.function
    def step(inputs, targets):
        optimizer.zero_grad()
        loss = F.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss

    inputs, targets = wg.randn(8, 4), wg.randn(8, 1)
    losses = [step(inputs, targets).item() for _ in range(3)]
    assert losses[-1] < losses[0]
    ```
    """
    if unknown := hints.keys() - _HINTS:
        raise ArgumentError(f"wg.function has no option {min(unknown)!r}")
    if hints.get("disable"):
        return (lambda function: function) if function is None else function
    options = Options(optimize, check_nan)
    if function is None:
        return partial(Function, options=options, pure=pure)
    if not callable(function):
        raise ArgumentError(f"wg.function traces a module or a function, not {function!r:.60}")
    if any(kind.__module__ == "torch.nn.modules.module" for kind in type(function).__mro__):
        raise ArgumentError(
            f"{type(function).__name__} is a PyTorch model, and only Wingrad's ops can be traced; "
            "convert it with wg.interop.from_torch(model, example_inputs), or keep it in PyTorch "
            'with torch.compile(model, backend="wingrad")'
        )
    return Function(function, options, pure)
