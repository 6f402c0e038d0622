"""BERT, and the text encoders that differ from it in little: DistilBERT, RoBERTa and MPNet."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.models.pretrained import Tuning
from wingrad.models.text.network import TakesTokens, require_positions
from wingrad.models.transformers.architecture import ACTIVATIONS, Index, Probability
from wingrad.models.transformers.blocks import Block, Parts, Transformer
from wingrad.ops.creation import arange, tensor, zeros

_FARTHEST = 128  # MPNet tells no greater distances between tokens apart


@dataclass(frozen=True)
class Bert(Transformer):
    takes = "texts"
    classifier_class = "BertForSequenceClassification"
    prefix = "bert"
    neck = "bert.pooler.dense"
    names: ClassVar[Mapping[str, str]] = {
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "types": "embeddings.token_type_embeddings",
        "norm": "embeddings.LayerNorm",
        "blocks": "encoder.layer",
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "projection": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    }
    neck_activation: ClassVar[type[nn.Module]] = nn.Tanh
    drops_before_neck: ClassVar[bool] = False
    drops_after_attention: ClassVar[bool] = True
    counts_from_padding: ClassVar[bool] = False  # its first position is pad_token_id + 1

    vocab_size: int = 30522
    max_position_embeddings: int = 512
    type_vocab_size: Index = 2
    pad_token_id: Index | None = 0
    hidden_dropout_prob: Probability = 0.1
    attention_probs_dropout_prob: Probability = 0.1
    classifier_dropout: Probability | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.counts_from_padding and self.pad_token_id is None:
            raise ArgumentError("it has no pad_token_id, from which its positions are counted")

    @property
    def max_length(self) -> int:
        unused = (self.pad_token_id or 0) + 1 if self.counts_from_padding else 0
        return self.max_position_embeddings - unused

    @property
    def tuning(self) -> Tuning:
        # The usual rates: 1e-4 for MiniLM, 3.5e-5 for a base model and 2.3e-5 for a large one.
        lr = 1e-4 * (384 / max(self.hidden_size, 128)) ** 1.5
        return Tuning(float(f"{lr:.2g}"), max_grad_norm=1.0, head=(self.head,), head_factor=10.0)

    def backbone(self) -> TextEncoder:
        return TextEncoder(self)

    def classifier(self, num_classes: int) -> TextClassifier:
        return TextClassifier(self, num_classes)


@dataclass(frozen=True)
class DistilBert(Bert):
    classifier_class = "DistilBertForSequenceClassification"
    prefix = "distilbert"
    neck = "pre_classifier"
    keys: ClassVar[Mapping[str, str]] = {
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    }
    names: ClassVar[Mapping[str, str]] = {
        **Bert.names,
        "blocks": "transformer.layer",
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "projection": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    }
    fixed: ClassVar[Mapping[str, object]] = {"layer_norm_eps": 1e-12, "type_vocab_size": 0}
    neck_activation = nn.ReLU
    drops_after_attention = False

    num_hidden_layers: int = 6
    classifier_dropout: Probability | None = 0.2


@dataclass(frozen=True)
class Roberta(Bert):
    classifier_class = "RobertaForSequenceClassification"
    prefix = "roberta"
    neck = "classifier.dense"
    head = "classifier.out_proj"
    drops_before_neck = True
    counts_from_padding = True

    vocab_size: int = 50265
    pad_token_id: Index | None = 1


@dataclass(frozen=True)
class XlmRoberta(Roberta):
    classifier_class = "XLMRobertaForSequenceClassification"

    vocab_size: int = 30522


class Camembert(XlmRoberta):
    classifier_class = "CamembertForSequenceClassification"


@dataclass(frozen=True)
class MPNet(Roberta):
    classifier_class = "MPNetForSequenceClassification"
    prefix = "mpnet"
    names: ClassVar[Mapping[str, str]] = {
        **Bert.names,
        "distances": "encoder.relative_attention_bias",
        "query": "attention.attn.q",
        "key": "attention.attn.k",
        "value": "attention.attn.v",
        "projection": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    }
    fixed: ClassVar[Mapping[str, object]] = {
        "classifier_dropout": None,
        "pad_token_id": 1,
        "type_vocab_size": 0,
    }

    vocab_size: int = 30527
    relative_attention_num_buckets: int = 32


class EncoderBlock(Block):
    def __init__(self, config: Bert) -> None:
        super().__init__(config)
        self["attention_norm"] = config.norm()
        self["expand"] = nn.Linear(config.hidden_size, config.intermediate_size)
        self["contract"] = nn.Linear(config.intermediate_size, config.hidden_size)
        self["output_norm"] = config.norm()
        self.activation = ACTIVATIONS[config.hidden_act]()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.drops_after_attention = config.drops_after_attention

    def forward(self, x: Tensor, mask: Tensor, first_only: bool = False) -> Any:
        queries, mask = (x[:, :1], mask[:, :, :1]) if first_only else (x, mask)
        y = self.attend(queries, x, mask)
        x = self["attention_norm"](queries + (self.dropout(y) if self.drops_after_attention else y))
        y = self["contract"](self.activation(self["expand"](x)))
        return self["output_norm"](x + self.dropout(y))


class DistanceBias(nn.Module):
    """MPNet's term in the attention's scores, for each head, by how far a key is from a query."""

    buckets: Tensor

    def __init__(self, config: MPNet) -> None:
        super().__init__()
        shape = config.relative_attention_num_buckets, config.num_attention_heads
        self.weight = nn.Parameter(zeros(shape))
        offsets = range(-_FARTHEST, _FARTHEST + 1)
        self.register_buffer("buckets", tensor(list(map(_bucket, offsets))), persistent=False)

    def forward(self, length: int) -> Tensor:
        places = arange(length, device=self.weight.device)
        offsets = (places - places[:, None]).clamp(-_FARTHEST, _FARTHEST)
        return nn.functional.embedding(offsets + _FARTHEST, self.weight[self.buckets]).movedim(2, 0)


def _bucket(offset: int) -> int:
    """Each side has 16: one for each distance below 8, and then two for each doubling."""
    distance = abs(offset)
    bucket = distance if distance < 8 else min(15, 7 + (distance**2 // 64).bit_length())
    return bucket + 16 * (offset > 0)


class TextEncoder(Parts, TakesTokens):
    """Maps tokens and their mask, each (batch, length), to features (batch, length, width)."""

    def __init__(self, config: Bert) -> None:
        super().__init__(config.names)
        self.config, width = config, config.hidden_size
        self["words"] = _table(config.vocab_size, width, config.pad_token_id)
        padding = config.pad_token_id if config.counts_from_padding else None
        self["positions"] = _table(config.max_position_embeddings, width, padding)
        if config.type_vocab_size:
            self["types"] = _table(config.type_vocab_size, width)
        self["norm"] = config.norm()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        blocks = (EncoderBlock(config) for _ in range(config.num_hidden_layers))
        self["blocks"] = nn.ModuleList(blocks)
        if isinstance(config, MPNet):
            self["distances"] = DistanceBias(config)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        *,
        first_only: bool = False,
    ) -> Any:
        """With `first_only`, the last block computes the features of the first token alone."""
        x, mask = self._embedded(input_ids, token_type_ids), attention_mask[:, None, None] != 0
        if isinstance(self.config, MPNet):
            mask = self["distances"](x.shape[1]).where(mask, -math.inf)
        *blocks, last = self["blocks"]
        for block in blocks:
            x = block(x, mask)
        return last(x, mask, first_only)

    def _embedded(self, tokens: Tensor, types: Tensor | None) -> Any:
        config, length = self.config, tokens.shape[1]
        require_positions(length, config.max_length)
        x = self["words"](tokens)
        if config.type_vocab_size:
            x = x + (self["types"].weight[0] if types is None else self["types"](types))
        if config.counts_from_padding:
            padding = config.pad_token_id or 0
            counts = (tokens != padding).long()
            x = x + self["positions"](counts.cumsum(1) * counts + padding)
        else:
            x = x + self["positions"](arange(length, device=tokens.device))
        return self.dropout(self["norm"](x))


def _table(rows: int, width: int, padding: int | None = None) -> nn.Embedding:
    """Of zeros: to draw the values that a checkpoint replaces would take longer than to read it."""
    return nn.Embedding(rows, width, padding, _weight=zeros(rows, width))


class TextClassifier(Parts, TakesTokens):
    """Maps tokens and their mask, each (batch, length), to logits (batch, num_classes)."""

    def __init__(self, config: Bert, num_classes: int) -> None:
        super().__init__({"encoder": config.prefix, "neck": str(config.neck), "head": config.head})
        self["encoder"] = TextEncoder(config)
        self["neck"] = config.new_layer(config.hidden_size, config.hidden_size)
        self["head"] = config.new_layer(config.hidden_size, num_classes)
        self.activation = config.neck_activation()
        dropout = config.classifier_dropout
        self.dropout = nn.Dropout(config.hidden_dropout_prob if dropout is None else dropout)
        self.drops_before_neck = config.drops_before_neck

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Any:
        x = self["encoder"](input_ids, attention_mask, token_type_ids, first_only=True)[:, 0]
        x = self["neck"](self.dropout(x) if self.drops_before_neck else x)
        return self["head"](self.dropout(self.activation(x)))
