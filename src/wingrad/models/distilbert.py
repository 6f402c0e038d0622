"""DistilBERT as a classifier of sentences, with the names that transformers gives its weights."""

from __future__ import annotations

import os
from typing import Any

from wingrad import io, nn
from wingrad.core.tensor import Tensor
from wingrad.errors import FileError, WingradError
from wingrad.models.hub import Source, locate, read_config
from wingrad.nn import functional as F

_EPS = 1e-12
_ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}


def is_distilbert(config: dict[str, Any]) -> bool:
    return config.get("architectures") == ["DistilBertForSequenceClassification"]


def load_distilbert(source: Source) -> DistilBertClassifier:
    """From a config.json and a model.safetensors, in eval mode."""
    config, weights = read_config(source), io.load(locate(source, "model.safetensors"))
    try:
        model = DistilBertClassifier(config, len(weights["classifier.bias"]))
        model.load_state_dict(weights)
    except (KeyError, TypeError, WingradError) as error:
        raise FileError(
            f"the files of {os.fspath(source)} do not make up one DistilBERT classifier: {error!r}"
        ) from None
    return model.float().eval()


class _Embeddings(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config["vocab_size"], config["dim"])
        self.position_embeddings = nn.Embedding(config["max_position_embeddings"], config["dim"])
        self.LayerNorm = nn.LayerNorm(config["dim"], _EPS)

    def forward(self, tokens: Tensor) -> Any:
        positions = self.position_embeddings.weight[: tokens.shape[1]]
        return self.LayerNorm(self.word_embeddings(tokens) + positions)


class _Block(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        dim, hidden, self.heads = config["dim"], config["hidden_dim"], config["n_heads"]
        self.attention = nn.ModuleDict(
            {f"{name}_lin": nn.Linear(dim, dim) for name in ("q", "k", "v", "out")}
        )
        self.sa_layer_norm = nn.LayerNorm(dim, _EPS)
        self.ffn = nn.ModuleDict({"lin1": nn.Linear(dim, hidden), "lin2": nn.Linear(hidden, dim)})
        self.activation = _ACTIVATIONS[config["activation"]]()
        self.output_layer_norm = nn.LayerNorm(dim, _EPS)

    def forward(self, x: Tensor, mask: Tensor) -> Any:
        query, key, value = (
            self.attention[f"{name}_lin"](x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for name in "qkv"
        )
        heads = F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)
        x = self.sa_layer_norm(x + self.attention["out_lin"](heads.flatten(2)))
        return self.output_layer_norm(x + self.ffn["lin2"](self.activation(self.ffn["lin1"](x))))


class DistilBertClassifier(nn.Module):
    """Maps tokens and their mask, each (batch, length), to logits. It has no dropout."""

    def __init__(self, config: dict[str, Any], num_classes: int) -> None:
        super().__init__()
        blocks = nn.ModuleList(_Block(config) for _ in range(config["n_layers"]))
        self.distilbert: Any = nn.ModuleDict(
            {"embeddings": _Embeddings(config), "transformer": nn.ModuleDict({"layer": blocks})}
        )
        self.pre_classifier = nn.Linear(config["dim"], config["dim"])
        self.classifier = nn.Linear(config["dim"], num_classes)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        x, mask = self.distilbert["embeddings"](input_ids), attention_mask[:, None, None] != 0
        for block in self.distilbert["transformer"]["layer"]:
            x = block(x, mask)
        return self.classifier(self.pre_classifier(x[:, 0]).relu())
