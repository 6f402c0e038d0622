"""Fills a network from the safetensors files of a checkpoint."""

import json
import os
from collections.abc import Collection
from pathlib import Path

from wingrad import io, nn
from wingrad.core.tensor import Tensor
from wingrad.errors import FileError
from wingrad.models.hub import Source, locate

_BACKBONE = ("embedder.", "embeddings.", "encoder.", "transformer.")
# Counters, constants and aids to pretraining, which only some checkpoints have.
_WITHOUT_EFFECT = (".mask_token", ".num_batches_tracked", ".position_ids", ".token_type_ids")
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def fill(
    model: nn.Module, source: Source, prefix: str, new: str | None, optional: str | None
) -> None:
    """Load all of `model` but the layer `new`, and the layer `optional` only if it is stored.

    The backbone's weights may have `prefix` before their names, on either side. The heads of other
    tasks are left out, but a stray weight within the backbone means that it is another network.
    """
    stored = {_plain(name, prefix): weight for name, weight in _read_weights(source).items()}
    state, missing, faults = model.state_dict(), [], []
    for name, blank in list(state.items()):
        layer, weight = name.rpartition(".")[0], stored.pop(_plain(name, prefix), None)
        if layer == new:
            continue
        if weight is None:
            if layer != optional and not name.endswith(_WITHOUT_EFFECT):
                missing.append(name)
        elif weight.shape != blank.shape:
            faults.append(f"{name} has the shape {weight.shape}, not {blank.shape}")
        elif blank.is_floating_point() and not weight.is_floating_point():
            faults.append(f"{name} is quantised to {weight.dtype}")
        else:
            state[name] = weight
    stray = [x for x in stored if x.startswith(_BACKBONE) and not x.endswith(_WITHOUT_EFFECT)]
    problems = [f"it lacks {_some(missing)}"] * bool(missing) + [_some(faults)] * bool(faults)
    problems += [f"it also has {_some(stray)}"] * bool(stray)
    if problems:
        raise FileError(
            f"the checkpoint of {os.fspath(source)} does not hold the network that its config.json "
            f"describes: {'; '.join(problems)}; save the whole model again with save_pretrained"
        )
    model.load_state_dict(state)


def _some(items: Collection[str]) -> str:
    return min(items, default="") + f" (and {len(items) - 1} more)" * (len(items) > 1)


def _plain(name: str, prefix: str) -> str:
    for old, new in _OLD_NAMES.items():
        name = name.replace(old, new)
    return name.removeprefix(f"{prefix}.")


def _read_weights(source: Source) -> dict[str, Tensor]:
    if os.path.isfile(os.path.join(source, "adapter_config.json")):
        raise FileError(
            f"{os.fspath(source)} has an adapter, which is not supported; merge it into the "
            "weights with PEFT's merge_and_unload(), and save that model in another folder"
        )
    return {name: x for path in _files(source) for name, x in io.load(path).items()}


def _files(source: Source) -> list[Path]:
    try:
        return [locate(source, "model.safetensors")]
    except FileError as error:
        try:
            index = locate(source, "model.safetensors.index.json")
        except FileError:
            raise error from None
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if strays := [name for name in shards if Path(name).name != name]:
            raise ValueError(f"{strays[0]} is not beside it")
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise FileError(f"cannot read the shards from {index}: {error!r}; fetch it again") from None
    return [locate(source, name) for name in shards]
