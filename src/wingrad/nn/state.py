"""What `Module.load_state_dict` needs: the walk over the tree, and the account of what is wrong."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError
from wingrad.nn.hooks import run_state_hooks

if TYPE_CHECKING:
    from wingrad.nn.module import Module

EXTRA_STATE = "_extra_state"  # the key, after a module's prefix
ASSIGN = "assign_to_params_buffers"  # in the metadata that a module loads with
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
    root: Module, state: Mapping[str, Any], strict: bool, assign: bool
) -> IncompatibleKeys:
    """Hand each module its part of `state`, parents first. Then raise if anything did not fit."""
    if not isinstance(state, Mapping):
        raise DTypeError(
            f"load_state_dict takes a dict of tensors, not {type(state).__name__}; "
            "read a file with wg.load(path) first"
        )
    metadata = getattr(state, "_metadata", None) or {}
    left_out = IncompatibleKeys([], [key for key in state if not isinstance(key, str)])
    faults: list[str] = []
    named = {key: value for key, value in state.items() if isinstance(key, str)}
    # A module comes again, without entries, once its children are loaded.
    pending: list[tuple[Module, str, dict[str, Any] | None]] = [(root, "", named)]
    while pending:
        module, prefix, offered = pending.pop()
        if offered is None:
            run_state_hooks(module, "after load", left_out)
            continue
        own = {key: value for key, value in offered.items() if key.startswith(prefix)}
        local_metadata = dict(metadata.get(prefix[:-1], {})) | ({ASSIGN: True} if assign else {})
        # As in PyTorch, modules are always asked to list the keys, whatever `strict` is.
        module._load_from_state_dict(own, prefix, local_metadata, True, *left_out, faults)
        pending.append((module, prefix, None))
        for name, child in reversed(module._modules.items()):
            if child is not None:
                pending.append((child, f"{prefix}{name}.", own))
    if faults := (_key_faults(left_out, state) if strict else []) + faults:
        heading = f"the state dict does not fit {type(root).__name__}, so nothing was loaded:"
        raise ArgumentError("\n  ".join([heading, *faults]))
    return left_out


def extra_state_copy(state: Any) -> Any:
    """A copy, so that a module's later changes to its extra state do not reach a state dict."""
    if isinstance(state, Tensor):
        return state.detach().clone()
    if type(state) is dict:
        return {key: extra_state_copy(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(extra_state_copy, state))
    return deepcopy(state)


def _key_faults(left_out: IncompatibleKeys, state: Mapping[str, object]) -> list[str]:
    faults = [
        f"{kind} keys: {_listed(keys)}"
        for kind, keys in zip(("missing", "unexpected"), left_out, strict=True)
        if keys
    ]
    return [*faults, _key_remedy(left_out, state)] if faults else []


def _listed(keys: list[str]) -> str:
    shown = ", ".join(map(repr, keys[:_KEYS_SHOWN]))
    return shown if len(keys) <= _KEYS_SHOWN else f"{shown} and {len(keys) - _KEYS_SHOWN} more"


def _key_remedy(left_out: IncompatibleKeys, state: Mapping[str, object]) -> str:
    """Where no key fits, strict=False would load nothing without a word, so it is no remedy."""
    missing, unexpected = left_out
    for key in unexpected if missing else ():
        if isinstance(entry := state.get(key), Mapping) and all(name in entry for name in missing):
            return f"this is a checkpoint with the weights under {key!r}; load checkpoint[{key!r}]"
    if prefix := _common_prefix(missing, unexpected):
        return f"the dict's keys start with {prefix!r} and the model's do not; remove that prefix"
    if prefix := _common_prefix(unexpected, missing):
        return f"the model's keys start with {prefix!r} and the dict's do not; add that prefix"
    remedy = "check that the weights are for this model"
    return f"{remedy}, or pass strict=False" if state.keys() - unexpected else remedy


def _common_prefix(short: list[str], long: list[str]) -> str | None:
    """The dotted prefix, if there is one, that turns each of `short` into one of `long`."""
    names = set(map(str, long))
    for name in map(str, long if short else ()):
        prefix = name.removesuffix(str(short[0]))
        if prefix.endswith(".") and all(f"{prefix}{key}" in names for key in short):
            return prefix
    return None


def value_fault(key: str, value: object, target: Tensor) -> str | None:
    """Why `value` cannot be loaded into `target`, if it cannot."""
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


def conformed(value: Tensor, target: Tensor, keeps_its_type: bool = False) -> Tensor:
    return value._snapshot().to(value if keeps_its_type else target).reshape(target.shape)
