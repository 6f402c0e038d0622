"""From a vector for each token to one for the text, by the modules of sentence-transformers."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from wingrad import io, nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.hub import Source, locate
from wingrad.models.text.network import TakesTokens
from wingrad.models.text.published import Json, optional_json, sentence_settings
from wingrad.nn import functional as F
from wingrad.ops.joining import cat


def _sum(states: Tensor, weights: Tensor) -> Tensor:
    return (weights.unsqueeze(1) @ states).squeeze(1)


def _total(weights: Tensor) -> Tensor:
    return weights.sum(1, keepdim=True).clamp(min=1e-9)


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return _sum(states, weights) / _total(weights)


# Each takes the states (batch, length, dim) and a float mask, whose padding is on the right.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask.unsqueeze(2) == 0, -float("inf")).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _sum(states, mask) / _total(mask).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _sum(states, mask * (mask.cumsum(1) == _total(mask))),
}
# Older configs have a flag for each, in the order in which their vectors are joined.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU")
_POOLED = "sentence_embedding"


class SentenceEmbedding(TakesTokens):
    """Maps tokens and their mask, each (batch, length), to vectors (batch, dim)."""

    def __init__(
        self,
        transformer: nn.Module,
        modes: Sequence[str] = ("mean",),
        layers: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.transformer, self.modes, self.head = transformer, tuple(modes), nn.Sequential(*layers)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        states = self.transformer(input_ids, attention_mask)
        mask = attention_mask.to(states.dtype)
        return self.head(cat([_POOLINGS[mode](states, mask) for mode in self.modes], 1))


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=1)


class Truncate(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[:, : self.dim]


class Dense(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        activation = config.get("activation_function", "torch.nn.Tanh")
        name = activation.rpartition(".")[2]
        if not activation.startswith("torch.") or name not in _ACTIVATIONS:
            raise ArgumentError(f"its Dense has the activation {activation}")
        if config.get("use_residual"):
            raise ArgumentError("its Dense has use_residual")
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        self.activation = getattr(nn, name)()

    def forward(self, vectors: Tensor) -> Any:
        return self.activation(self.linear(vectors))


def has_modules(source: Source) -> bool:
    """Whether sentence-transformers has saved it."""
    return bool(optional_json(source, "modules.json"))


def sentence_embedding(source: Source, transformer: nn.Module) -> SentenceEmbedding:
    """The transformer with what its modules.json puts after it."""
    modules = optional_json(source, "modules.json")
    try:
        kinds = [_kind(module) for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
            raise ArgumentError(f"it has {', '.join(kinds)}")
        settings = sentence_settings(source)
        if settings.get("default_prompt_name") and not pools_prompt(source):
            raise ArgumentError("it leaves its prompt out of the pooling")
        layers = [_layer(source, module) for module in modules[2:]]
        if dim := settings.get("truncate_dim"):
            layers.append(Truncate(dim))
        return SentenceEmbedding(transformer, _modes(source, modules[1]), layers)
    except ArgumentError as error:
        raise FileError(
            f"cannot build the embeddings of {os.fspath(source)} exactly, as {error}; choose a "
            "model with a Transformer, a Pooling, and then only Dense and Normalize modules"
        ) from None
    except (AttributeError, KeyError, TypeError) as error:
        raise FileError(
            f"the modules of {os.fspath(source)} are damaged ({error!r}); fetch its files again"
        ) from None


def pools_prompt(source: Source) -> bool:
    """A few models leave a prompt's tokens out of the pooling, which a mask alone cannot say."""
    pooling = optional_json(source, "modules.json") or []
    return all(_config(source, module).get("include_prompt", True) for module in pooling[1:2])


def _kind(module: Json) -> str:
    """Its class's name, which stays the same when the library moves it."""
    path: str = module["type"]
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path


def _config(source: Source, module: Json) -> Json:
    config: Json = optional_json(source, f"{module['path']}/config.json")
    return config


def _modes(source: Source, module: Json) -> list[str]:
    if not (config := _config(source, module)):
        raise FileError(
            f"{os.fspath(source)} has no {module['path']}/config.json, which says how to pool its "
            "tokens; fetch that folder too"
        )
    modes = config.get("pooling_mode") or [mode for key, mode in _FLAGS.items() if config.get(key)]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    if unknown := [mode for mode in modes if mode not in _POOLINGS]:
        raise ArgumentError(f"it pools by {unknown[0]!r}")
    return modes


def _layer(source: Source, module: Json) -> nn.Module:
    kind = _kind(module)
    if kind not in ("Dense", "Normalize", "Dropout"):
        raise ArgumentError(f"it has a {kind} module")
    config = _config(source, module)
    if {config.get(f"module_{end}_name") or _POOLED for end in ("input", "output")} != {_POOLED}:
        raise ArgumentError(f"its {kind} does not work on the pooled vector")
    if kind != "Dense":
        return Normalize() if kind == "Normalize" else nn.Dropout(config.get("dropout", 0.2))
    dense, path = Dense(config), locate(source, f"{module['path']}/model.safetensors")
    weights = io.load(path)
    try:
        dense.load_state_dict(weights)
    except WingradError as error:
        raise FileError(f"{path} does not fit its config.json: {error}") from None
    return dense
