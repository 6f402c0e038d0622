"""Copying a state dict into a module's tensors: all of it, or none."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` left out."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load_state(
    owner: str,
    targets: Mapping[str, Tensor],
    state: Mapping[str, Tensor],
    optional: Collection[str],
    strict: bool,
) -> IncompatibleKeys:
    """Give each of `targets` the values under its key in `state`, in the target's own dtype."""
    if not isinstance(state, Mapping):
        raise DTypeError(
            f"load_state_dict takes a dict of tensors, not {type(state).__name__}; "
            "read a file with wg.load(path) first"
        )
    left_out = IncompatibleKeys(
        [key for key in targets if key not in state and key not in optional],
        [key for key in state if key not in targets],
    )
    shared = [key for key in targets if key in state]
    faults = _key_faults(left_out) if strict else []
    faults += filter(None, (_value_fault(key, state[key], targets[key]) for key in shared))
    if faults:
        heading = f"the state dict does not fit {owner}, so nothing was loaded:"
        raise ArgumentError("\n  ".join([heading, *faults]))

    values = [_conformed(state[key], targets[key]) for key in shared]
    for key, value in zip(shared, values, strict=True):
        targets[key].data = value
    return left_out


def _key_faults(left_out: IncompatibleKeys) -> list[str]:
    faults = [
        f"{kind} keys: {', '.join(map(repr, keys))}"
        for kind, keys in zip(("missing", "unexpected"), left_out, strict=True)
        if keys
    ]
    if faults:
        faults.append("check that the weights are for this model, or pass strict=False")
    return faults


def _value_fault(key: str, value: object, target: Tensor) -> str | None:
    if not isinstance(value, Tensor):
        kind = type(value)
        return f"{key!r} is a {kind.__module__}.{kind.__name__}; convert it with wg.tensor()"
    # Some formats cannot hold a scalar, and store it with the shape (1,).
    if value.shape == target.shape or (value.shape, target.shape) == ((1,), ()):
        return None
    return (
        f"size mismatch for {key!r}: {value.shape} in the dict, {target.shape} in the model; "
        "to keep the model's values, delete the key and pass strict=False"
    )


def _conformed(value: Tensor, target: Tensor) -> Tensor:
    # The clone parts the result from memory that another library could still write.
    return value.detach().to(target.device, target.dtype).reshape(target.shape).clone()
