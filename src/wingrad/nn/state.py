"""Copying a state dict into a module's tensors: all of it, or none."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError

_KEYS_SHOWN = 8


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` left out."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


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
    faults = _key_faults(left_out, targets, state) if strict else []
    faults += filter(None, (_value_fault(key, state[key], targets[key]) for key in shared))
    if faults:
        heading = f"the state dict does not fit {owner}, so nothing was loaded:"
        raise ArgumentError("\n  ".join([heading, *faults]))

    values = [_conformed(state[key], targets[key]) for key in shared]
    for key, value in zip(shared, values, strict=True):
        targets[key].data = value
    return left_out


def _key_faults(
    left_out: IncompatibleKeys, targets: Mapping[str, Tensor], state: Mapping[str, object]
) -> list[str]:
    faults = [
        f"{kind} keys: {_listed(keys)}"
        for kind, keys in zip(("missing", "unexpected"), left_out, strict=True)
        if keys
    ]
    return [*faults, _key_remedy(left_out, targets, state)] if faults else []


def _listed(keys: list[str]) -> str:
    shown = ", ".join(map(repr, keys[:_KEYS_SHOWN]))
    return shown if len(keys) <= _KEYS_SHOWN else f"{shown} and {len(keys) - _KEYS_SHOWN} more"


def _key_remedy(
    left_out: IncompatibleKeys, targets: Mapping[str, Tensor], state: Mapping[str, object]
) -> str:
    """Where no key fits, strict=False would load nothing without a word, so it is no remedy."""
    missing, unexpected = left_out
    for key in unexpected if missing else ():
        if isinstance(entry := state[key], Mapping) and all(name in entry for name in missing):
            return f"this is a checkpoint with the weights under {key!r}; load checkpoint[{key!r}]"
    if prefix := _common_prefix(missing, unexpected):
        return f"the dict's keys start with {prefix!r} and the model's do not; remove that prefix"
    if prefix := _common_prefix(unexpected, missing):
        return f"the model's keys start with {prefix!r} and the dict's do not; add that prefix"
    remedy = "check that the weights are for this model"
    return f"{remedy}, or pass strict=False" if targets.keys() & state.keys() else remedy


def _common_prefix(short: list[str], long: list[str]) -> str | None:
    """The dotted prefix, if there is one, that turns each of `short` into one of `long`."""
    names = set(map(str, long))
    for name in map(str, long if short else ()):
        prefix = name.removesuffix(str(short[0]))
        if prefix.endswith(".") and all(f"{prefix}{key}" in names for key in short):
            return prefix
    return None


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
