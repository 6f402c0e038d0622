"""What `from_torch` returns."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

from wingrad.core.device import CPU
from wingrad.core.dim import Sizes, is_assuming
from wingrad.core.dtype import DType, float32
from wingrad.core.mode import mode, uploading
from wingrad.core.spec import Shape, Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, AutogradError, GraphError, ShapeError
from wingrad.graph.tracing.arguments import is_anonymous
from wingrad.interop.converting.body import Body, Modes
from wingrad.interop.converting.layers import Layer
from wingrad.interop.converting.signature import filled, has_slots, tensors_of

_MOST_NAMES = 3


@dataclass(frozen=True)
class Traces:
    bodies: Sequence[Body]
    modes: Mapping[bool, Modes]  # what the original's `train(mode)` sets
    failures: Mapping[bool, str]  # why a mode has no body
    dtype: DType  # of the weights that were traced


def dtype_of_weights(module: Layer) -> DType:
    return next((x.dtype for x in module.parameters() if x.is_floating_point()), float32)


class ConvertedModule(Layer):
    """A PyTorch model in Wingrad's ops, with the original's layers, parameters and buffers.

    It takes the inputs that its examples had, by name or in the order of the original's `forward`.
    """

    _traces: Traces

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        layers = dict(self.named_modules(remove_duplicate=False))
        modes = {name: layer.training for name, layer in layers.items()}
        given, ports = self._bind(args, kwargs), self._traces.bodies[0].ports
        tensors = (*given, next(self.parameters(), None))
        device = next((x.device for x in tensors if isinstance(x, Tensor)), CPU)
        casts = {self._traces.dtype: dtype_of_weights(self)}
        inputs = [port.take(x, device, casts) for port, x in zip(ports, given, strict=True)]
        # The graph's constants stay on the CPU until they meet other tensors.
        with uploading(), mode.recorder.assuming() if mode.recorder else nullcontext():
            body = self._body_for([x.shape for x in inputs], modes)
            paths = ((name, *name.rpartition(".")[::2]) for name in body.state)
            state = {name: layers[owner]._member(member) for name, owner, member in paths}
            results = body.run(inputs, state, modes)
        lost = body.lost_backward(inputs, state)
        for y in results.values() if lost else ():
            if isinstance(y, Tensor) and y.requires_grad:
                y.register_hook(partial(_refuse_gradient, lost))
        return filled(body.outputs, results)

    @property
    def _forward_signature(self) -> inspect.Signature:
        """Up to its last tensor, since the flags that follow may be left out."""
        names = [*(arguments := self._traces.bodies[0].arguments)]
        while not has_slots(arguments[names[-1]]):
            names.pop()
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """What the call has for each port. A flag that is left out is as in the example."""
        examples = self._traces.bodies[0].arguments
        given = dict(zip(examples, args, strict=False))
        needed = {name for name, each in examples.items() if has_slots(each)}
        is_repeated = len(args) > len(examples) or not given.keys().isdisjoint(kwargs)
        given |= kwargs
        if is_repeated or not needed <= given.keys() <= examples.keys():
            listed = ", ".join([f"{len(args)} by position", *kwargs])
            raise ArgumentError(
                f"the model was converted for the inputs {', '.join(examples)}, but got {listed}"
            )
        pairs = ((name, each) for name, each in examples.items() if name in given)
        return [x for name, each in pairs for x in tensors_of(name, each, given[name])]

    def _body_for(self, shapes: list[Shape], modes: Modes) -> Body:
        bodies = [body for body in self._traces.bodies if body.serves(modes)]
        if not bodies:
            raise GraphError(self._complaint_about(modes))
        # Where both would do, the trace of the root's own mode has the fitting guards.
        bodies.sort(key=lambda body: body.training != self.training)
        body = next((each for each in bodies if each.guards.hold_for(shapes)), None)
        if body is None:
            raise ShapeError(
                f"the converted model cannot take the shapes {', '.join(map(str, shapes))}: "
                f"{bodies[0].guards.fault(shapes)}. If the original takes them, convert it "
                "with such an example"
            )
        if not is_assuming() and (unchecked := body.guards.unchecked(shapes)):
            warnings.warn(
                f"the converted model is right only where {' and '.join(unchecked[:_MOST_NAMES])}"
                f"{', ...' if unchecked[_MOST_NAMES:] else ''}, and this graph will not check that",
                stacklevel=2,
            )
        return body

    def _complaint_about(self, modes: Modes) -> str:
        if self.training in self._traces.failures:
            name = "training" if self.training else "eval"
            cause = self._traces.failures[self.training]
            return f"the model was not converted for {name} mode: {cause}"
        body = next(each for each in self._traces.bodies if each.training == self.training)
        names = [name or "the model" for name in body.misfits(modes)]
        return (
            f"{', '.join(names[:_MOST_NAMES])}{', ...' if names[_MOST_NAMES:] else ''} cannot have "
            "a mode apart from the rest, as the traced code depends on it; set the modes on the "
            "PyTorch model, and convert it again"
        )

    def train(self, mode: bool = True) -> Self:
        """Set the modes that the original's `train` does, which may keep some layers frozen."""
        super().train(mode)
        for name, layer in self.named_modules():
            layer.training = self._traces.modes[mode].get(name, mode)
        return self

    def _free_sizes(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[int, Spec], Sizes]:
        """For `wg.function`: specs with Dims for some arguments, by id, and their numbers."""
        specs, sizes = dict[int, Spec](), Sizes()
        ports = self._traces.bodies[0].ports
        for port, x in zip(ports, self._bind(args, kwargs), strict=True):
            if isinstance(x, Tensor) and is_anonymous(x) and id(x) not in specs:
                shape = port.free_shape(x.shape, sizes)
                if shape != x.shape:
                    specs[id(x)] = x._spec.with_shape(shape)
        return specs, sizes


def _refuse_gradient(functions: Sequence[str], grad: Tensor) -> NoReturn:
    raise AutogradError(
        f"the converted model has no gradient, since torch.export drops the backward of "
        f'{", ".join(functions)}; train the original with torch.compile(model, backend="wingrad")'
    )
