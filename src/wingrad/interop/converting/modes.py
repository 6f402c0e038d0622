"""Which layers can have a mode of their own, as a frozen batch norm does.

A trace holds only while each layer that looked at its `training` is in the mode that it was traced
in. But the two traces of a batch norm or a dropout differ only in an argument. Such a step can take
that argument from its layer's mode as it runs, which sets the layer free.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from wingrad.interop.aten.layers import WITH_MODES
from wingrad.interop.converting.body import Body, ByMode, Slot, Step


def joined(in_eval: Body, in_training: Body, leaves: Container[str]) -> tuple[Body, Body]:
    """Both traces, with their layers as free as can be. `leaves` are those without children."""
    switched = {
        name
        for name, training in in_training.traced_in.items()
        if training and in_eval.traced_in.get(name) is False
    }
    first, second = _by_layer(in_eval), _by_layer(in_training)
    alike = {name for name in switched if _are_alike(first[name], second[name])}
    for name in alike:
        for one, other in zip(first[name], second[name], strict=True):
            _switch(name, one, other)
    # A layer with children may also have chosen which of them to call, unless nothing else differs.
    is_all = _contents(in_eval) == _contents(in_training)
    free = frozenset(switched if is_all else (name for name in alike if name in leaves))
    state = sorted({*in_eval.state, *in_training.state})
    return replace(in_eval, state=state, free=free), replace(in_training, state=state, free=free)


def _by_layer(body: Body) -> dict[str | None, list[Step]]:
    steps = defaultdict(list)
    for step in body.steps:
        steps[step.layer].append(step)
    return steps


def _contents(body: Body) -> Any:
    steps = [(step.operator, step.args, step.kwargs, step.has_gradient) for step in body.steps]
    constants = {key: array.tobytes() for key, array in body.constants.items()}
    return steps, constants, body.updates, repr(body.outputs)


def _is_computed(argument: Any) -> bool:
    if type(argument) is tuple:
        return any(map(_is_computed, argument))
    return isinstance(argument, Slot) and isinstance(argument.key, int)


def _are_alike(first: Sequence[Step], second: Sequence[Step]) -> bool:
    """Whether they are the same calls, but for some settings of whole layers."""

    def outline(step: Step) -> Any:
        is_layer = step.operator in WITH_MODES
        args = [_is_computed(each) or (None if is_layer else each) for each in step.args]
        return step.operator, args, step.kwargs, step.has_gradient

    has_setting = any(step.operator in WITH_MODES for step in first)
    return has_setting and [*map(outline, first)] == [*map(outline, second)]


def _switch(layer: str, in_eval: Step, in_training: Step) -> None:
    pairs = [
        (one, other) if one == other or _is_computed(one) else (ByMode(layer, one, other),) * 2
        for one, other in zip(in_eval.args, in_training.args, strict=True)
    ]
    in_eval.args, in_training.args = (tuple(pair[side] for pair in pairs) for side in (0, 1))
