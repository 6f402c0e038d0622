"""Fused ops defined by the ops that they fuse.

The composite form gives such an op its shape rule, its gradient to any order and a fallback on
every device, so a backend need only add the fast kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from wingrad.core.backward import grad
from wingrad.core.mode import Recorder, Symbol, grad_mode, mode, recording
from wingrad.core.op import Array, Call, Gradients, Keeps, Op
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor, from_array, wrap

Expansion = Callable[..., Tensor | Sequence[Tensor]]


class _ShapesOnly(Symbol, Recorder):
    """A recorder that runs shape rules and keeps nothing; also the symbol of its tensors."""

    def recorder(self) -> _ShapesOnly:
        return self

    def read(self) -> NoReturn:
        raise TypeError("a composite form must not read the values of its tensors")

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        specs = op.output_specs([tensor._spec for tensor in inputs], attrs)
        return [wrap(self, spec) for spec in (specs if isinstance(specs, list) else [specs])]


_SHAPES_ONLY = _ShapesOnly()


class Composite(Op):
    """An op that equals `expand(*tensors, **attrs)`.

    `infer` and `gradient` replace the derived rules, for clearer errors or for a gradient that
    does not compute the expansion again. Only a given `gradient` uses `keeps` and `keeps_outputs`.
    """

    stays_whole = False  # in a graph, as its expansion is a long loop, or slower than its kernel

    def __init__(
        self,
        name: str,
        expand: Expansion,
        *,
        infer: Callable[..., Spec | list[Spec]] | None = None,
        gradient: Callable[..., Gradients] | None = None,
        keeps: Keeps = (),
        keeps_outputs: tuple[int, ...] | bool = False,
        packs: slice | None = None,
    ) -> None:
        self.expand = expand
        super().__init__(
            name,
            infer or self._infer,
            self._compute,
            gradient or self.differentiate_expansion,
            keeps=keeps if gradient else True,
            keeps_outputs=keeps_outputs,
            packs=packs,
        )

    def _infer(self, *specs: Spec, **attrs: Any) -> Spec | list[Spec]:
        with recording(_SHAPES_ONLY):
            result = self.expand(*(wrap(_SHAPES_ONLY, spec) for spec in specs), **attrs)
        return result._spec if isinstance(result, Tensor) else [tensor._spec for tensor in result]

    def _compute(self, *arrays: Array, **attrs: Any) -> Array | list[Array]:
        with recording(None):
            result = self.expand(*map(from_array, arrays), **attrs)
        return result._array() if isinstance(result, Tensor) else [t._array() for t in result]

    def differentiate_expansion(
        self, call: Call, *gradients: Tensor | None, **attrs: Any
    ) -> Gradients:
        """The derived gradient rule, which reads all the inputs."""
        create_graph = mode.grad_enabled
        with grad_mode(True):
            # Each input gets a step of its own, so that one passed twice has two gradients.
            inputs = [tensor.clone() for tensor in call.inputs]
            result = self.expand(*inputs, **attrs)
        outputs = [result] if isinstance(result, Tensor) else result
        seeded = [
            (output, gradient)
            for output, gradient in zip(outputs, gradients, strict=True)
            if gradient is not None and output.requires_grad
        ]
        found = iter(
            grad(
                [output for output, _ in seeded],
                [tensor for tensor, needed in zip(inputs, call.needs, strict=True) if needed],
                [gradient for _, gradient in seeded],
                create_graph=create_graph,
                allow_unused=True,
            )
        )
        return [next(found) if needed else None for needed in call.needs]
