"""Each thread's switches: whether gradients are taped, and whether ops run or are recorded."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from inspect import isgeneratorfunction
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from wingrad.errors import GraphError

if TYPE_CHECKING:
    from wingrad.core.op import Op
    from wingrad.core.tape import Step
    from wingrad.core.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Symbol:
    """Stands in a Tensor where an array would, when there are no values to hold."""

    __slots__ = ()
    is_in_graph = False  # the others stand for values that are gone

    @property
    def name(self) -> str | None:
        return None

    def recorder(self) -> Recorder:
        """What records an op on this symbol when no recorder is active."""
        raise NotImplementedError

    def read(self) -> Any:
        """The array behind the symbol. Most have none, and raise an error that says why."""
        raise NotImplementedError


class Recorder:
    """Takes the place of the kernels while a graph is built."""

    repeats_python = True  # whether each run follows a run of the Python that is being recorded
    keeps_tape = False  # whether a step must leave the tape for others that are built later

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        """Add a node, and return its outputs."""
        raise NotImplementedError

    def twin(self, tensor: Tensor) -> Tensor:
        """The tensor that stands for `tensor` in the recording, and takes its reads and writes."""
        return tensor

    def has_twin(self, tensor: Tensor) -> bool:
        return False

    def fresh_name(self, kind: str) -> str:
        """For a size that the next op will define."""
        raise GraphError("no size may depend on the values of a tensor here")

    def scan(
        self,
        step: Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]],
        states: Sequence[Tensor],
        scanned: Sequence[Tensor],
        reverse: bool,
    ) -> list[Tensor]:
        """Add a loop over `states, rows = step(states, slices)`. Returns states, then stacks."""
        raise GraphError("no loop can be recorded here")

    def assuming(self) -> AbstractContextManager[object]:
        """Lets an imported model ask about Dims, where a call is there to answer."""
        return nullcontext()

    def differentiating(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        """Hear that the gradients of `outputs` for `inputs` are about to be taken."""

    def original(self, leaf: Tensor) -> Tensor | None:
        """The real tensor to which the gradient that arrives at a twin goes on."""
        return None

    def adopt(self, tensor: Tensor) -> None:
        """Hear of a tensor that has been given the data of another, and not by an op."""

    def changed(self, twin: Tensor) -> None:
        """Hear that a twin's values or history have been written."""

    def rebound(self, twin: Tensor) -> None:
        """Hear that a twin has been given other memory."""
        self.changed(twin)

    def hooked(self) -> None:
        """Hear that a tensor has been given a hook for its gradient."""

    def unskippable(self) -> None:
        """Hear that a built-in layer does more than apply ops, so that its Python must run."""

    def require_writable(self, base: Tensor) -> None:
        """Hear that a view of a twin is about to be written to."""

    def set_requires_grad(self, twin: Tensor) -> None:
        """Hear of a call of `requires_grad_`."""

    def grad_of(self, twin: Tensor) -> Tensor | None:
        return twin._grad

    def set_grad(self, twin: Tensor, gradient: Tensor | None) -> None:
        twin._grad = gradient

    def constant(self, tensor: Tensor) -> Tensor:
        """Take in a tensor that has just been made from Python's data, and so is no one's state."""
        return tensor

    def live_numbers(self, tensor: Tensor, read: Callable[[], Sequence[float]]) -> Tensor:
        """Take in a tensor of settings, which `read` gives afresh for each run."""
        return tensor

    def depend_on(self, read: Callable[[], Sequence[Any]]) -> None:
        """Hear that Python can be skipped only while `read` gives the objects that it does now."""

    def initial_value(self, tensor: Tensor) -> Tensor:
        """What a parameter or a deep copy that is made from `tensor` starts with."""
        return tensor._current()

    def call(self, function: Callable[[], Any], layer: Any = None) -> Any:
        """`function()`, whose writes to state belong to its result."""
        return function()

    def call_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.call(lambda: layer._call_impl(*args, **kwargs), layer)


class Journal(Protocol):
    """Listens to ops, in order to repeat them later."""

    def note_op(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Tensor]
    ) -> None: ...

    def note_step(self, step: Step) -> None: ...


class _Mode(threading.local):
    grad_enabled = True
    recorder: Recorder | None = None
    uploads = False
    journal: Journal | None = None


mode = _Mode()


class _Setting(AbstractContextManager[None]):
    """No generator: after a Ctrl-C, one of those would put the old value back at any later time."""

    def __init__(self, name: str, value: object) -> None:
        self._name, self._value = name, value

    def __enter__(self) -> None:
        self._previous = getattr(mode, self._name)
        setattr(mode, self._name, self._value)

    def __exit__(self, *_: object) -> None:
        setattr(mode, self._name, self._previous)


def recording(recorder: Recorder | None) -> _Setting:
    """Send this thread's ops to `recorder`; with None, run them even inside a recording."""
    return _Setting("recorder", recorder)


def journaling(journal: Journal | None) -> _Setting:
    """Tell `journal` of this thread's ops and of the steps that they tape."""
    return _Setting("journal", journal)


def uploading() -> _Setting:
    """Copy CPU operands to the GPU of the others, for code that knows nothing of devices."""
    return _Setting("uploads", True)


def with_updates(function: _Function) -> _Function:
    """For a function that changes state: in a graph, it does so whenever its result is computed."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        recorder = mode.recorder
        if recorder is None:
            return function(*args, **kwargs)
        return recorder.call(lambda: function(*args, **kwargs))

    return call  # type: ignore[return-value]


def grad_mode(enabled: bool) -> _Setting:
    return _Setting("grad_enabled", enabled)


class _GradSwitch(AbstractContextManager[None]):
    """A context manager that also decorates functions."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(mode.grad_enabled)
        mode.grad_enabled = self._enabled

    def __exit__(self, *_: object) -> None:
        mode.grad_enabled = self._previous.pop()

    def __call__(self, function: _Function) -> _Function:
        """A generator's body runs in this mode, and its caller's code between the items not."""

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with grad_mode(self._enabled):
                return function(*args, **kwargs)

        @wraps(function)
        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, given = generator.send, None
            while True:
                try:
                    with grad_mode(self._enabled):
                        item = resume(given)
                except StopIteration as end:
                    return end.value
                try:
                    resume, given = generator.send, (yield item)
                except BaseException as error:
                    resume, given = generator.throw, error

        return generate if isgeneratorfunction(function) else call  # type: ignore[return-value]


@overload
def no_grad() -> _GradSwitch: ...
@overload
def no_grad(function: _Function, /) -> _Function: ...
def no_grad(function: Any = None, /) -> Any:
    """Do not tape ops for the backward pass. A context manager or a decorator."""
    return _GradSwitch(False) if function is None else _GradSwitch(False)(function)


@overload
def enable_grad() -> _GradSwitch: ...
@overload
def enable_grad(function: _Function, /) -> _Function: ...
def enable_grad(function: Any = None, /) -> Any:
    """Tape ops again inside `no_grad`. A context manager or a decorator."""
    return _GradSwitch(True) if function is None else _GradSwitch(True)(function)


def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, or for a `mode` of False, `enable_grad`. Its results are ordinary tensors."""
    return no_grad(mode) if callable(mode) else _GradSwitch(not mode)


class set_grad_enabled(_GradSwitch):  # noqa: N801
    """Switch taping at once; as a context manager, switch it back on leaving."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: _Function) -> _Function:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread tapes ops for the backward pass."""
    return mode.grad_enabled
