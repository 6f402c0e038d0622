"""The outputs of the global batch on every rank, with a gradient, for a loss that is no mean."""

from __future__ import annotations

from typing import Any, NamedTuple

from wingrad.core.tensor import Tensor
from wingrad.data.columns import mapped
from wingrad.distribute.group import Group
from wingrad.errors import DistributedError
from wingrad.ops.collectives import all_reduce
from wingrad.ops.joining import cat


class Part(NamedTuple):
    """Where a rank's samples lie in the global batch."""

    before: int
    own: int
    after: int
    held: int  # the rows of its batch: its own samples or, with none, those of its stand-in


def gathered(outputs: Any, part: Part, group: Group) -> Any:
    """Each rank adds its rows to zeros. A scalar is taken for a mean over the rank's samples."""

    def of(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.ndim and len(x) != part.held:
            raise DistributedError(
                f"a loss of your own is computed on the outputs of all ranks, so each needs the "
                f"samples on its first axis, but {part.held} samples gave a {x._spec}; move the "
                "reshape or the transposition from the model into the loss"
            )
        term = x if x.is_floating_point() else x.double()
        if x.ndim:
            above, below = (term.new_zeros((n, *x.shape[1:])) for n in (part.before, part.after))
            term = cat([above, term[: part.own], below])
        else:
            term = term * (part.own / (part.before + part.own + part.after))
        total = all_reduce(term, group, f"the gathering of outputs {term.shape}")
        return total if x.is_floating_point() else total.round().to(x.dtype)

    return mapped(of, outputs)
