"""The definition of an op, and the registry through which backends supply faster kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache, partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from wingrad.core.device import backend
from wingrad.core.spec import Spec
from wingrad.errors import DeviceError, WingradError

if TYPE_CHECKING:
    from wingrad.core.tensor import Tensor

Array = np.ndarray[Any, np.dtype[Any]]
Kernel = Callable[..., Any]
KernelFactory = Callable[..., Kernel | None]
Gradients = Sequence["Tensor | None"]
Keeps = tuple[int, ...] | bool | Callable[[list[bool]], tuple[int, ...]]

_Factory = TypeVar("_Factory", bound=KernelFactory)

OPS: dict[str, Op] = {}

# Overflow and 0/0 are ordinary values here, as in PyTorch, not warnings. A kernel is pure, so it
# needs no context but this one, which is quicker to enter than `np.errstate`.
QUIET = Context()
QUIET.run(np.seterr, all="ignore")


def _quietly(kernel: Kernel) -> Kernel:
    @wraps(kernel)
    def run(*arrays: Any, **attrs: Any) -> Any:
        return QUIET.copy().run(kernel, *arrays, **attrs)

    return run


class Call(NamedTuple):
    """One application of an op, as its gradient rule sees it.

    Tensors that the op does not keep are here too, with a shape and a dtype but no values.
    """

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    needs: Sequence[bool]  # for each input, whether its gradient is wanted

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


class Elementwise(partial[Spec]):
    """Marks the shape rule of an op whose result, in PyTorch, has its inputs' order in memory."""


@dataclass(eq=False, repr=False)
class Op:
    """A pure function of tensors. Each rule takes the op's attributes, all hashable, by keyword.

    infer: `(*specs) -> Spec`, or a list of them for several outputs. It raises the user's errors
        and need only state the broken rule; the op's name and its inputs are added here.
    reference: `(*arrays) -> array`, or a sequence of them. Plain NumPy. It never writes to an
        input, and may return a view of one.
    gradient: `(call, *output_gradients) -> one gradient or None for each input`, written in ops.
        The backward pass sums each over broadcast dimensions and casts it. An output that
        nothing used has the gradient None. Without a rule, the outputs are constants.
    keeps: the inputs whose values the gradient rule reads, True for all, or a function that picks
        them given which inputs require gradients. The tape holds these, likewise the outputs in
        `keeps_outputs`, and nothing else.
    communicates: it exchanges data with other processes, and so is the exception to purity. A graph
        runs such ops at each call, and in the order in which they were recorded.
    packs: the inputs whose packed forms a CPU kernel keeps from call to call.
    outdated: what it does with an outdated entry of a state dict. It refuses one, reads its values
        to copy or compare them, or carries them into a result that is outdated too.
    """

    name: str
    infer: Callable[..., Spec | list[Spec]]
    reference: Kernel
    gradient: Callable[..., Gradients] | None = None
    _: KW_ONLY
    keeps: Keeps = ()
    keeps_outputs: tuple[int, ...] | bool = False
    communicates: bool = False
    packs: slice | None = None
    outdated: Literal["refuse", "read", "carry"] = "refuse"
    factories: dict[str, KernelFactory] = field(default_factory=dict, init=False)
    holds_programs: ClassVar[bool] = False  # among its attributes

    def __post_init__(self) -> None:
        if OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"the op {self.name!r} is defined twice")
        self.is_elementwise = isinstance(self.infer, Elementwise)
        self.bare_reference, self.reference = self.reference, _quietly(self.reference)

    def __repr__(self) -> str:
        return self.name

    def kernel(self, device_type: str) -> Callable[[_Factory], _Factory]:
        """Register `factory(*specs, **attrs)`, which returns `kernel(*arrays)`, or None to decline.

        The factory runs once for each signature, so choices made in it cost nothing per call. A
        kernel may tell the profiler its `algorithm` and its `multiplications`, as attributes.
        """

        def register(factory: _Factory) -> _Factory:
            self.factories[device_type] = factory
            return factory

        return register

    def output_specs(self, specs: Sequence[Spec], attrs: dict[str, Any]) -> Spec | list[Spec]:
        """Run the shape rule, and name the op and its inputs in any error."""
        try:
            if len({spec.device for spec in specs}) > 1:
                devices = ", ".join(str(spec.device) for spec in specs)
                raise DeviceError(
                    f"the inputs must be on one device, not on {devices}; move them with .to()"
                )
            return self.infer(*specs, **attrs)
        except WingradError as error:
            inputs = f" of {', '.join(map(str, specs))}" if specs else ""
            raise type(error)(f"{self.name}{inputs}: {error}") from None


def other_factor(needs: list[bool]) -> tuple[int, ...]:
    """The `keeps` of a product, where the gradient of each factor reads only the other."""
    return (0, 1) if needs[0] and needs[1] else (1,) if needs[0] else (0,)


class Plan(NamedTuple):
    """What an op does with inputs of certain specs."""

    outputs: Spec | list[Spec]
    kernel: Kernel | None  # None where the reference kernel serves


@lru_cache(maxsize=8192)
def plan(op: Op, /, *specs: Spec, **attrs: Any) -> Plan:
    """Check a signature and choose its kernel. A backend whose settings change clears the cache."""
    outputs = op.output_specs(specs, attrs)
    device = (outputs[0] if isinstance(outputs, list) else outputs).device
    backend(device.type)
    factory = op.factories.get(device.type)
    return Plan(outputs, factory(*specs, **attrs) if factory else None)


def plan_of_node(op: Op, specs: Sequence[Spec], attrs: dict[str, Any]) -> Plan:
    """`plan`, whose cache must not keep the programs of a branch or a loop alive."""
    return (plan.__wrapped__ if op.holds_programs else plan)(op, *specs, **attrs)
