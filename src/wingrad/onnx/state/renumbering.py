"""Optimiser state that Wingrad 0.1 saved for an imported model, whose parameters were others.

A state dict knows a parameter only by its place in a group. 0.1 counted tensors that are buffers,
such as an input's mean, and missed weights, such as those in Constant nodes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from wingrad.core.tensor import Tensor


class _Place(NamedTuple):
    is_new: bool = False
    dropped_before: int = 0  # former parameters that came just before this one
    dropped_after: int = 0


def mark_former_places(parameters: Sequence[Tensor], former: Sequence[Tensor]) -> None:
    """Those in both lists must be in the same order."""
    old, new, places, dropped = set(former), set(parameters), {}, 0
    if old == new or not new:
        return
    for tensor in former:
        if tensor in new:
            places[tensor], dropped = _Place(dropped_before=dropped), 0
        else:
            dropped += 1
    places |= dict.fromkeys(new - old, _Place(is_new=True))
    places[parameters[-1]] = places[parameters[-1]]._replace(dropped_after=dropped)
    for parameter, place in places.items():
        vars(parameter).update(_former_place=place, _upgrade_optimizer_state=renumbered)


def renumbered(
    state_dict: Mapping[str, Any], groups: Sequence[Mapping[str, Any]]
) -> Mapping[str, Any]:
    """`state_dict` for an optimiser with `groups`. A new parameter gets no state."""
    result, state = list(state_dict["param_groups"]), dict(state_dict["state"])
    unused = count(-1, -1)
    for index, (saved, group) in enumerate(zip(result, groups, strict=False)):
        parameters = group["params"]
        places = [vars(each).get("_former_place", _Place()) for each in parameters]
        if set(places) == {_Place()}:
            continue
        # A group that was chosen by name or by shape may have had none of the dropped ones.
        kept_only = [_Place(place.is_new) for place in places]
        candidates = (saved["params"], *(_aligned(saved["params"], x) for x in (places, kept_only)))
        for numbers in candidates:
            if _fits(numbers, parameters, state):
                for dropped in set(saved["params"]).difference(numbers):
                    state.pop(dropped, None)
                filled = [next(unused) if number is None else number for number in numbers]
                result[index] = {**saved, "params": filled}
                break
    return {**state_dict, "state": state, "param_groups": result}


def _aligned(saved: Sequence[int], places: Sequence[_Place]) -> list[int | None]:
    positions, end = [], 0
    for place in places:
        end += place.dropped_before
        positions.append(None if place.is_new else end)
        end += (not place.is_new) + place.dropped_after
    return [None if i is None else saved[i] for i in positions] if end == len(saved) else []


def _fits(numbers: Sequence[Any], parameters: Sequence[Tensor], state: Mapping[Any, Any]) -> bool:
    return len(numbers) == len(parameters) and all(
        value.shape == parameter.shape
        for number, parameter in zip(numbers, parameters, strict=True)
        for value in state.get(number, {}).values()
        if isinstance(value, Tensor) and value.ndim
    )
