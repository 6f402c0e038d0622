"""Ops with a number among their attributes, in a form that takes the number as an input.

`full` has its value there, `arange` its start and slicing its indices. Once one of those has
differed between two calls, this form serves all its values with one program.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.device import CPU
from wingrad.core.dim import known
from wingrad.core.dtype import int64
from wingrad.core.op import Array, Op
from wingrad.core.spec import Spec
from wingrad.errors import WingradError
from wingrad.graph.ir import Input, Node, Operation, Origin, Value
from wingrad.ops.cast import TRANSFER
from wingrad.ops.creation import ARANGE, FULL, require_fit
from wingrad.ops.movement import EXPAND
from wingrad.ops.slicing import SLICE, SLICE_PUT, UNSLICE, WHOLE, Key, Span, sliced_shape
from wingrad.ops.taking import PUT, TAKE, Lookup

OPENABLE = frozenset({ARANGE, FULL, SLICE, SLICE_PUT, UNSLICE})


class Opening(NamedTuple):
    """Equal for two applications that differ only in the number."""

    op: Op
    place: int  # of the number in a key
    attrs: dict[str, Any]  # without it
    spec: Spec  # of the input that holds it

    @classmethod
    def of(
        cls, op: Op, inputs: Sequence[Value], attrs: dict[str, Any], place: int
    ) -> Opening | None:
        op.output_specs([value.spec for value in inputs], attrs)  # which refuses a bad number
        if op is FULL:
            rest = attrs | {"value": None}
            return cls(op, 0, rest, Spec((), attrs["dtype"])) if known(attrs["value"]) else None
        if op is ARANGE:
            is_known = known(attrs["start"], attrs["step"], *attrs["shape"])
            spec = Spec(attrs["shape"], attrs["dtype"])
            return cls(op, 0, attrs | {"start": None, "step": None}, spec) if is_known else None
        key = attrs["key"]
        if place >= len(key) or (positions := _positions(inputs, attrs, place)) is None:
            return None
        rest = attrs | {"key": (*key[:place], WHOLE, *key[place + 1 :])}
        return cls(op, place, rest, Spec(positions.shape, int64))

    def number(self, inputs: Sequence[Value], attrs: dict[str, Any]) -> Array | None:
        """What the input holds, for an application with these attributes."""
        if self.op is ARANGE:
            return ARANGE.reference(**attrs)  # type: ignore[no-any-return]
        if self.op is not FULL:
            return _positions(inputs, attrs, self.place)
        require_fit(attrs["value"], self.spec.dtype)
        with np.errstate(all="ignore"):
            return np.full((), attrs["value"], self.spec.dtype.numpy)

    def nodes(self, inputs: Sequence[Value], origin: Origin) -> list[Node]:
        """The input comes first, and the node with the op's result last."""
        nodes: list[Node] = [
            Input(origin._replace(name=f"{origin.name}/number"), self.spec, "number")
        ]

        def add(op: Op, *values: Value, **attrs: Any) -> Value:
            nodes.append(Operation(origin, op, values, attrs))
            return nodes[-1].output

        device = inputs[0].spec.device if inputs else self.attrs["device"]
        number = nodes[0].output
        if device != CPU:
            number = add(TRANSFER, number, device=device)
        if not inputs:
            add(EXPAND, number, shape=self.attrs["shape"])
            return nodes
        key: Key = self.attrs["key"]
        axis = sum(item is None or isinstance(item, Span) for item in key[: self.place])
        lookup, first = Lookup((axis,), axis), inputs[0]
        if self.op is not UNSLICE and all(item == WHOLE for item in key):
            options = {} if self.op is SLICE else {"reduce": None}
            add(TAKE if self.op is SLICE else PUT, *inputs, number, lookup=lookup, **options)
        elif self.op is SLICE:
            add(TAKE, add(SLICE, first, key=key), number, lookup=lookup)
        elif self.op is SLICE_PUT:
            part = add(
                PUT, add(SLICE, first, key=key), inputs[1], number, lookup=lookup, reduce=None
            )
            add(SLICE_PUT, first, part, key=key)
        else:
            shape = sliced_shape(self.attrs["shape"], key)
            zeros = add(FULL, shape=shape, value=0, dtype=first.spec.dtype, device=device)
            add(UNSLICE, add(PUT, zeros, first, number, lookup=lookup, reduce=None), **self.attrs)
        return nodes


def _positions(inputs: Sequence[Value], attrs: dict[str, Any], place: int) -> Array | None:
    """Those that one item of a key selects on its axis."""
    shape, key = attrs.get("shape") or inputs[0].spec.shape, attrs["key"]
    item = key[place]
    if item is None or not known(*shape, *(item if isinstance(item, Span) else [item])):
        return None
    everywhere = range(shape[sum(each is not None for each in key[:place])])
    if not isinstance(item, Span):
        return np.array(everywhere[item], np.int64)
    chosen = everywhere[slice(*item)]
    return np.arange(chosen.start, chosen.stop, chosen.step)


def opening_of_difference(
    op: Op, inputs: Sequence[Value], attrs: dict[str, Any], earlier: dict[str, Any]
) -> Opening | None:
    """None unless the two sets of attributes differ in one number, and give one shape."""
    place = 0
    if inputs:
        pairs = zip(attrs["key"], earlier["key"], strict=False)
        place = next((place for place, (now, then) in enumerate(pairs) if now != then), 0)
    if attrs == earlier:
        return None
    opening = Opening.of(op, inputs, attrs, place)
    with suppress(WingradError, IndexError):  # the earlier ones need not suit the present inputs
        return opening if opening == Opening.of(op, inputs, earlier, place) else None
    return None
