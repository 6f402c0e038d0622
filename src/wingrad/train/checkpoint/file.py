"""A checkpoint on disk, in today's format or in an earlier one."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from wingrad.errors import FileError
from wingrad.io import weights
from wingrad.nn.state import EXTRA_STATE
from wingrad.train.checkpoint import settings
from wingrad.train.metrics import NAMED

FORMAT_VERSION = 2
_VERSION_KEY = weights.CHECKPOINT_KEY


def write(state: dict[str, Any], path: str | os.PathLike[str]) -> None:
    weights.write({_VERSION_KEY: FORMAT_VERSION, **state}, path, weights.CHECKPOINT)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    state: dict[str, Any] = weights.load(path)
    version = state.get(_VERSION_KEY) if isinstance(state, dict) else None
    if version is None:
        raise FileError(f"{path} is no checkpoint of a Trainer; load weights with load_state_dict")
    if version not in (1, FORMAT_VERSION):
        raise FileError(f"{path} is a checkpoint of format {version}; upgrade Wingrad to read it")
    return _from_format_1(state) if version == 1 else state


def is_format_1(state: dict[str, Any]) -> bool:
    return bool(state[_VERSION_KEY] == 1)


def completed(saved: dict[str, Any], present: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has none of the layers' extra states and versions, so the present ones stay."""
    extra = {key: x for key, x in present.items() if key.endswith(EXTRA_STATE)}
    state = OrderedDict(extra | saved)
    if hasattr(present, "_metadata"):
        vars(state)["_metadata"] = present._metadata
    return state


def position_in(state: dict[str, Any], metrics: Mapping[str, object]) -> dict[str, Any]:
    """Before metrics had statistics, those of accuracy were the sum and the weight of a mean."""
    position: dict[str, Any] = state["position"]
    if "statistics" in (totals := position["totals"]):
        return position
    sums, weights = dict(totals["means"]["sums"]), dict(totals["means"]["weights"])
    accuracies = [name for name in sums if metrics.get(name) is NAMED["accuracy"]]
    statistics = {name: (sums.pop(name), weights.pop(name)) for name in accuracies}
    means = {"sums": sums, "weights": weights}
    return position | {"totals": totals | {"means": means, "statistics": statistics}}


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """It knows neither the data nor what is frozen, so those stay as the script has set them."""
    position, callbacks = dict(state["position"]), state["callbacks"]
    means = position.pop("means")
    counted = {"sums": means["sums"], "weights": dict.fromkeys(means["sums"], means["samples"])}
    totals = {"samples": means["samples"], "means": counted, "kept": None}
    rates = [{"lr": x.get("initial_lr", x.get("lr"))} for x in state["optimizer"]["param_groups"]]
    return state | {
        "position": position | {"has_begun": position["batch"] > 0, "totals": totals},
        "callbacks": {f"{k} {n}": x for k, each in callbacks.items() for n, x in enumerate(each)},
        "flags": {},
        "groups": None,
        "attributes": {},
        "replaced": {},
        "outside": [],
        "sources": {},
        "setup": {"settings": settings.of_optimizer(rates, {})},
    }
