"""What all networks of tokens share."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, Literal

from wingrad import nn
from wingrad.core.dim import Sizes, named_dim, require
from wingrad.core.mode import mode
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.errors import ShapeError
from wingrad.graph.tracing.arguments import is_anonymous


class TakesTokens(nn.Module):
    """Its inputs are each (batch, length), and `wg.function` traces it once for all such sizes."""

    def _free_sizes(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], fixed_batch: bool = False
    ) -> tuple[dict[int, Spec], Sizes]:
        inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        shapes = {x.shape for x in inputs}
        if len(shapes) != 1 or inputs[0].ndim != 2 or not all(map(is_anonymous, inputs)):
            return {}, Sizes()
        batch, length = shapes.pop()
        sizes = Sizes({"length": length})
        if batch > 1 and not fixed_batch:
            sizes["batch"], batch = batch, named_dim("batch")
        shape = batch, named_dim("length")
        return {id(x): x._spec.with_shape(shape) for x in inputs}, sizes


def require_positions(length: int, most: int) -> None:
    """In a trace for all lengths, this is checked at each call."""
    with mode.recorder.assuming() if mode.recorder else nullcontext():
        require(_has_positions, length, most)


def _has_positions(length: int, most: int) -> Literal[True]:
    if length > most:
        raise ShapeError(f"the model takes at most {most} tokens, not {length}; cut the texts")
    return True
