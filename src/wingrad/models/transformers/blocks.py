"""What the transformers for texts and for photos have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.models.transformers.architecture import Activation, Architecture, Probability
from wingrad.nn import functional as F


class Parts(nn.Module):
    """A module that finds its parts by their roles, and keeps them under a checkpoint's names.

    With `names = {"query": "attention.self.query"}`, `self["query"]` is that submodule. So one
    `forward` serves the families that compute alike, and each has its published `state_dict`.
    """

    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__()
        # With an attribute that could change in place, a traced call would have to run its Python.
        self._names = tuple(names.items())

    def __getitem__(self, role: str) -> Any:
        return reduce(getattr, self._path(role), self)

    def __setitem__(self, role: str, part: nn.Module | Tensor) -> None:
        *parents, name = self._path(role)
        owner: Any = self
        for parent in parents:
            if not hasattr(owner, parent):
                owner.add_module(parent, nn.Module())
            owner = getattr(owner, parent)
        setattr(owner, name, part)

    def _path(self, role: str) -> list[str]:
        return dict(self._names)[role].split(".")


@dataclass(frozen=True)
class Transformer(Architecture):
    names: ClassVar[Mapping[str, str]]  # of the parts of the backbone and its blocks, by role

    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: Activation = "gelu"
    hidden_dropout_prob: Probability = 0.0
    attention_probs_dropout_prob: Probability = 0.0
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ArgumentError(
                f"{self.num_attention_heads} heads cannot share {self.hidden_size} features"
            )

    def norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.hidden_size, self.layer_norm_eps)

    def new_layer(self, inputs: int, outputs: int) -> nn.Linear:
        """A layer of a head, drawn as transformers draws it."""
        layer = nn.Linear(inputs, outputs)
        assert layer.bias is not None
        nn.init.normal_(layer.weight, std=self.initializer_range)
        nn.init.zeros_(layer.bias)
        return layer


class Block(Parts):
    """The self-attention of a block. A subclass adds the feed-forward layers and the norms."""

    def __init__(self, config: Transformer, qkv_bias: bool = True) -> None:
        super().__init__(config.names)
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.attention_dropout = config.attention_probs_dropout_prob
        for role in ("query", "key", "value"):
            self[role] = nn.Linear(width, width, qkv_bias)
        self["projection"] = nn.Linear(width, width)

    def attend(self, queries: Tensor, x: Tensor, mask: Tensor | None = None) -> Any:
        """What `queries`, which are all of the tokens `x` or only the first, draw from `x`."""
        query, key, value = (
            self[role](tokens).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for role, tokens in (("query", queries), ("key", x), ("value", x))
        )
        dropout = self.attention_dropout if self.training else 0.0
        heads = F.scaled_dot_product_attention(query, key, value, mask, dropout)
        return self["projection"](heads.transpose(1, 2).flatten(2))
