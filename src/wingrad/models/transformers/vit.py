"""The vision transformers: ViT, and DINOv2 with or without registers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.models.pretrained import Tuning
from wingrad.models.transformers.architecture import ACTIVATIONS, Index, Probability
from wingrad.models.transformers.blocks import Block, Parts, Transformer
from wingrad.nn import functional as F
from wingrad.ops.creation import zeros
from wingrad.ops.joining import cat


@dataclass(frozen=True)
class ViT(Transformer):
    takes = "photos"
    classifier_class = "ViTForImageClassification"
    prefix = "vit"
    names: ClassVar[Mapping[str, str]] = {
        "patches": "embeddings.patch_embeddings.projection",
        "class_token": "embeddings.cls_token",
        "positions": "embeddings.position_embeddings",
        "blocks": "encoder.layer",
        "norm": "layernorm",
        "attention_norm": "layernorm_before",
        "query": "attention.attention.query",
        "key": "attention.attention.key",
        "value": "attention.attention.value",
        "projection": "attention.output.dense",
        "mlp_norm": "layernorm_after",
        "expand": "intermediate.dense",
        "contract": "output.dense",
    }
    antialias: ClassVar[bool] = False  # when the positions are interpolated

    image_size: int = 224
    patch_size: int = 16
    qkv_bias: bool = True

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        config = dict(config)
        for key in ("image_size", "patch_size"):
            match config.get(key):
                case [height, width] if height == width:
                    config[key] = height
                case [height, width]:
                    raise ArgumentError(f"its {key} is {height} x {width}, and must be a square")
        return super().of(config)

    @property
    def tuning(self) -> Tuning:
        return Tuning(5e-5, max_grad_norm=1.0, head=(self.head,), head_factor=20.0)

    def block(self) -> nn.Module:
        return ViTBlock(self)

    def backbone(self) -> VisionTransformer:
        return VisionTransformer(self)

    def classifier(self, num_classes: int) -> nn.Module:
        return ViTClassifier(self, num_classes)


@dataclass(frozen=True)
class Dinov2(ViT):
    classifier_class = "Dinov2ForImageClassification"
    prefix = "dinov2"
    names: ClassVar[Mapping[str, str]] = {
        **ViT.names,
        "mask_token": "embeddings.mask_token",
        "registers": "embeddings.register_tokens",
        "attention_norm": "norm1",
        "attention_scale": "layer_scale1.lambda1",
        "mlp_norm": "norm2",
        "expand": "mlp.fc1",
        "contract": "mlp.fc2",
        "gated_expand": "mlp.weights_in",
        "gated_contract": "mlp.weights_out",
        "mlp_scale": "layer_scale2.lambda1",
    }
    fixed: ClassVar[Mapping[str, object]] = {"num_register_tokens": 0}

    patch_size: int = 14
    layer_norm_eps: float = 1e-6
    mlp_ratio: float = 4
    use_swiglu_ffn: bool = False
    use_mask_token: bool = True
    drop_path_rate: Probability = 0.0
    num_register_tokens: Index = 4

    @property
    def tuning(self) -> Tuning:
        # Its features are good as they are, and the rate that suits a ViT destroys them.
        return Tuning(1e-5, max_grad_norm=1.0, head=(self.head,), head_factor=100.0)

    def block(self) -> nn.Module:
        return Dinov2Block(self)

    def backbone(self) -> VisionTransformer:
        backbone = VisionTransformer(self, self.num_register_tokens)
        if self.use_mask_token:  # only pretraining used it, but transformers expects it in a file
            backbone["mask_token"] = nn.Buffer(zeros(1, self.hidden_size))
        return backbone

    def classifier(self, num_classes: int) -> nn.Module:
        return Dinov2Classifier(self, num_classes)


@dataclass(frozen=True)
class Dinov2WithRegisters(Dinov2):
    classifier_class = "Dinov2WithRegistersForImageClassification"
    prefix = "dinov2_with_registers"
    fixed: ClassVar[Mapping[str, object]] = {"use_mask_token": True}
    antialias = True

    patch_size: int = 16

    def backbone(self) -> VisionTransformer:
        backbone = super().backbone()
        backbone["registers"] = nn.Parameter(zeros(1, self.num_register_tokens, self.hidden_size))
        return backbone


class ViTBlock(Block):
    def __init__(self, config: ViT) -> None:
        super().__init__(config, config.qkv_bias)
        self["attention_norm"], self["mlp_norm"] = config.norm(), config.norm()
        self["expand"] = nn.Linear(config.hidden_size, config.intermediate_size)
        self["contract"] = nn.Linear(config.intermediate_size, config.hidden_size)
        self.activation = ACTIVATIONS[config.hidden_act]()
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, x: Tensor, first_only: bool = False) -> Any:
        y = self["attention_norm"](x)
        x, queries = (x[:, :1], y[:, :1]) if first_only else (x, y)
        x = x + self.dropout(self.attend(queries, y))
        y = self.activation(self["expand"](self["mlp_norm"](x)))
        return x + self.dropout(self["contract"](y))


class Dinov2Block(Block):
    def __init__(self, config: Dinov2) -> None:
        super().__init__(config, config.qkv_bias)
        width, inner = config.hidden_size, int(config.hidden_size * config.mlp_ratio)
        for branch in ("attention", "mlp"):
            self[f"{branch}_norm"] = config.norm()
            self[f"{branch}_scale"] = nn.Parameter(zeros(width))
        self.is_gated = config.use_swiglu_ffn
        if self.is_gated:
            inner = 8 * math.ceil(2 * inner // 3 / 8)  # about as many weights as without a gate
            self["gated_expand"] = nn.Linear(width, 2 * inner)
            self["gated_contract"] = nn.Linear(inner, width)
        else:
            self["expand"], self["contract"] = nn.Linear(width, inner), nn.Linear(inner, width)
            self.activation = ACTIVATIONS[config.hidden_act]()
        self.drop_path = config.drop_path_rate

    def forward(self, x: Tensor, first_only: bool = False) -> Any:
        y = self["attention_norm"](x)
        x, queries = (x[:, :1], y[:, :1]) if first_only else (x, y)
        x = x + self._dropped(self.attend(queries, y) * self["attention_scale"])
        return x + self._dropped(self._mlp(self["mlp_norm"](x)) * self["mlp_scale"])

    def _mlp(self, x: Tensor) -> Any:
        if self.is_gated:
            gate, value = self["gated_expand"](x).chunk(2, -1)
            return self["gated_contract"](F.silu(gate) * value)
        return self["contract"](self.activation(self["expand"](x)))

    def _dropped(self, branch: Tensor) -> Tensor:
        """In training, some photos skip the branch."""
        if not (self.training and self.drop_path):
            return branch
        return branch * F.dropout(branch.new_ones(branch.shape[0], 1, 1), self.drop_path)


class VisionTransformer(Parts):
    """Maps images (batch, 3, height, width) to the class token's features (batch, width)."""

    def __init__(self, config: ViT, registers: int = 0) -> None:
        super().__init__(config.names)
        width, patch = config.hidden_size, config.patch_size
        self.num_registers, self.antialias = registers, config.antialias
        self["class_token"] = nn.Parameter(zeros(1, 1, width))
        self["positions"] = nn.Parameter(zeros(1, 1 + (config.image_size // patch) ** 2, width))
        self["patches"] = nn.Conv2d(3, width, patch, patch)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self["blocks"] = nn.ModuleList(config.block() for _ in range(config.num_hidden_layers))
        self["norm"] = config.norm()

    def forward(self, images: Tensor) -> Any:
        return self.tokens(images, first_only=True)[:, 0]

    def tokens(self, images: Tensor, first_only: bool = False) -> Any:
        """The features of the class token, the registers and the patches, or of the first alone."""
        grid, batch = self["patches"](images), images.shape[0]
        positions = self.positions(*grid.shape[2:])
        first = (self["class_token"] + positions[:, :1]).expand(batch, -1, -1)
        registers = [self["registers"].expand(batch, -1, -1)] if self.num_registers else []
        patches = grid.flatten(2).transpose(1, 2) + positions[:, 1:]
        x = self.dropout(cat([first, *registers, patches], 1))
        *blocks, last = self["blocks"]
        for block in blocks:
            x = block(x)
        return self["norm"](last(x, first_only))

    def positions(self, rows: int, columns: int) -> Any:
        """Those of the class token and of a grid of patches, interpolated from the stored grid."""
        stored = self["positions"]
        side = math.isqrt(stored.shape[1] - 1)
        if rows == columns == side:
            return stored
        grid = stored[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, (rows, columns), mode="bicubic", antialias=self.antialias)
        return cat([stored[:, :1], grid.flatten(2).transpose(1, 2)], 1)


class ViTClassifier(Parts):
    """Maps images to logits, by the class token."""

    def __init__(self, config: ViT, num_classes: int) -> None:
        super().__init__({"backbone": config.prefix})
        self["backbone"] = config.backbone()
        self.classifier = config.new_layer(config.hidden_size, num_classes)

    def forward(self, images: Tensor) -> Any:
        return self.classifier(self["backbone"](images))


class Dinov2Classifier(Parts):
    """Maps images to logits, by the class token and the mean of the patches."""

    def __init__(self, config: Dinov2, num_classes: int) -> None:
        super().__init__({"backbone": config.prefix})
        self["backbone"] = config.backbone()
        self.classifier = config.new_layer(2 * config.hidden_size, num_classes)

    def forward(self, images: Tensor) -> Any:
        tokens = self["backbone"].tokens(images)
        patches = tokens[:, 1 + self["backbone"].num_registers :]
        return self.classifier(cat([tokens[:, 0], patches.mean(1)], 1))
