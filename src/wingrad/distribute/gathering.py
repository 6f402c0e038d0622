"""The outputs of the global batch on every rank, with a gradient, for a loss that is no mean."""

from __future__ import annotations

from typing import Any, NamedTuple

from wingrad.core.tensor import Tensor
from wingrad.data.columns import leaves, mapped
from wingrad.distribute.group import Group
from wingrad.errors import DistributedError
from wingrad.nn import Parameter
from wingrad.ops.collectives import all_reduce
from wingrad.ops.joining import cat


class Part(NamedTuple):
    """Where a rank's samples lie in the global batch."""

    before: int
    own: int
    after: int
    held: int  # the rows of its batch: its own samples or, with none, those of its stand-in


def gathered(outputs: Any, part: Part, group: Group) -> Any:
    """Each rank adds its rows to zeros. A scalar is taken for a mean over the rank's samples.

    An output without rows, such as a weight or a recurrent layer's state, stays the rank's own.
    """
    columns = [x for x in leaves(outputs) if isinstance(x, Tensor) and x.ndim]
    if columns and all(len(x) != part.held for x in columns):
        raise DistributedError(
            "a loss of your own is computed on the outputs of all ranks, so they need the samples "
            f"on their first axis, but {part.held} samples gave a {columns[0]._spec}; move the "
            "reshape or the transposition from the model into the loss"
        )

    def of(x: Any) -> Any:
        if (
            not isinstance(x, Tensor)
            or isinstance(x, Parameter)
            or (x.ndim and len(x) != part.held)
        ):
            return x
        term = x if x.is_floating_point() else x.double()
        if x.ndim:
            above, below = (term.new_zeros((n, *x.shape[1:])) for n in (part.before, part.after))
            term = cat([above, term[: part.own], below])
        else:
            term = term * (part.own / (part.before + part.own + part.after))
        total = all_reduce(term, group, f"the gathering of outputs {term.shape}")
        return total if x.is_floating_point() else total.round().to(x.dtype)

    return mapped(of, outputs)
