"""Vision transformers, with timm's names for their weights."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.models.pretrained import Tuning
from wingrad.models.timm.design import (
    ACTIVATIONS,
    Accepts,
    Design,
    head,
    is_count,
    is_flag,
    is_positive,
    one_of,
)
from wingrad.nn import functional as F
from wingrad.ops.creation import full, zeros
from wingrad.ops.joining import cat


@dataclass(frozen=True, kw_only=True)
class ViTDesign(Design):
    embed_dim: int
    depth: int
    num_heads: int
    mlp_ratio: float = 4
    img_size: int = 224
    patch_size: int = 16
    global_pool: str = "token"  # the class token, the patches' "avg", or attention: "map"
    class_token: bool = True
    reg_tokens: int = 0
    no_embed_class: bool = False  # only the patches have positions
    qkv_bias: bool = True
    init_values: float | None = None  # None for no layer scale
    pre_norm: bool = False
    fc_norm: bool | None = None  # the last norm follows the pooling; by default, if that is "avg"
    act_layer: str = "gelu"
    eps: float = 1e-6
    is_gated: bool = False  # SwiGLU
    is_distilled: bool = False  # a second token has a head of its own
    lr: float = 1e-4

    settable: ClassVar[Mapping[str, Accepts]] = {
        **dict.fromkeys(("depth", "embed_dim", "num_heads", "patch_size", "reg_tokens"), is_count),
        **dict.fromkeys(("class_token", "fc_norm", "no_embed_class", "pre_norm"), is_flag),
        "act_layer": one_of(*ACTIVATIONS),
        "global_pool": one_of("token", "avg", "map"),
        "init_values": is_positive,
        "mlp_ratio": is_positive,
        "qkv_bias": is_flag,
    }

    def __post_init__(self) -> None:
        if self.embed_dim % self.num_heads:
            raise ArgumentError(f"{self.num_heads} heads do not divide embed_dim {self.embed_dim}")
        if self.global_pool == "token" and not self.class_token:
            raise ArgumentError("global_pool = 'token' needs a class_token")
        if self.is_distilled and (self.global_pool != "token" or self.reg_tokens or self.fc_norm):
            raise ArgumentError(
                "a distilled DeiT takes no other global_pool, reg_tokens or fc_norm"
            )

    @property
    def heads(self) -> tuple[str, ...]:
        return ("head", "head_dist") if self.is_distilled else ("head",)

    @property
    def num_features(self) -> int:
        return self.embed_dim

    @property
    def implied(self) -> dict[str, object]:
        off = "dynamic_img_pad", "pool_include_prefix", "qk_norm", "use_naflex"
        return dict.fromkeys(off, False) | {"final_norm": True, "proj_bias": True}

    @property
    def tuning(self) -> Tuning:
        lr = self.lr * min(1, 384 / self.embed_dim)  # a step's effect grows with the width
        return Tuning(lr, 0.05, max_grad_norm=1.0, head=self.heads, head_factor=2e-3 / lr)

    @property
    def size_step(self) -> int:
        return self.patch_size

    @property
    def grid(self) -> int:
        return self.img_size // self.patch_size

    @property
    def prefix(self) -> dict[str, int]:
        """The learnt tokens that come before the patches, and how many there are of each."""
        counts = {"cls": self.class_token, "dist": self.is_distilled, "reg": self.reg_tokens}
        return {f"{name}_token": int(count) for name, count in counts.items() if count}

    @property
    def prefix_positions(self) -> int:
        return 0 if self.no_embed_class else sum(self.prefix.values())

    def build(self) -> VisionTransformer:
        return VisionTransformer(self)

    def resized(self, size: int) -> Self:
        if size < self.patch_size:
            raise ArgumentError(f"the photos' side must be at least {self.patch_size}, not {size}")
        return replace(self, img_size=size)

    def fitted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        table, start = weights.get("pos_embed"), self.prefix_positions
        if table is None or table.ndim != 3:
            return weights  # loading names the fault
        side = math.isqrt(max(1, table.shape[1] - start))
        if side == self.grid or start + side**2 != table.shape[1]:
            return weights
        table = table.float()
        image = table[:, start:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        image = F.interpolate(image, (self.grid, self.grid), mode="bicubic", antialias=True)
        return weights | {"pos_embed": cat([table[:, :start], image.flatten(2).mT], 1)}

    def norm(self, is_present: bool = True) -> nn.Module:
        return nn.LayerNorm(self.embed_dim, self.eps) if is_present else nn.Identity()

    def mlp(self) -> nn.Module:
        dim, hidden = self.embed_dim, int(self.embed_dim * self.mlp_ratio)
        act, last = ACTIVATIONS[self.act_layer](), hidden
        if self.is_gated:
            act, last = _Gate(act), hidden // 2
        layers = OrderedDict(fc1=nn.Linear(dim, hidden), act=act, fc2=nn.Linear(last, dim))
        return nn.Sequential(layers)


class _Gate(nn.Module):
    def __init__(self, act: nn.Module) -> None:
        super().__init__()
        self.act = act

    def forward(self, x: Tensor) -> Tensor:
        gate, value = x.chunk(2, -1)
        return self.act(gate) * value


class _LayerScale(nn.Module):
    def __init__(self, dim: int, start: float) -> None:
        super().__init__()
        self.gamma = nn.Parameter(full((dim,), float(start)))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


def _by_head(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """From (batch, tokens, parts * dim) to that many of (batch, heads, tokens, dim / heads)."""
    return tuple(x.unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0))


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    def __init__(self, design: ViTDesign) -> None:
        super().__init__()
        dim, self.heads = design.embed_dim, design.num_heads
        self.qkv = nn.Linear(dim, 3 * dim, bias=design.qkv_bias)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x: Tensor, wanted: int | None) -> Tensor:
        query, key, value = _by_head(self.qkv(x), 3, self.heads)
        return self.proj(_attend(query[:, :, :wanted] if wanted else query, key, value))


class TransformerBlock(nn.Module):
    """With `wanted`, it computes only that many of the first tokens."""

    def __init__(self, design: ViTDesign, wanted: int | None) -> None:
        super().__init__()

        def scale() -> nn.Module:
            start = design.init_values
            return _LayerScale(design.embed_dim, start) if start else nn.Identity()

        self.wanted = wanted
        self.norm1, self.attn, self.ls1 = design.norm(), Attention(design), scale()
        self.norm2, self.mlp, self.ls2 = design.norm(), design.mlp(), scale()

    def forward(self, x: Tensor) -> Tensor:
        attended = self.ls1(self.attn(self.norm1(x), self.wanted))
        x = (x[:, : self.wanted] if self.wanted else x) + attended
        return x + self.ls2(self.mlp(self.norm2(x)))


class AttentionPool(nn.Module):
    """One learnt query attends to the patches."""

    def __init__(self, design: ViTDesign) -> None:
        super().__init__()
        dim, self.heads = design.embed_dim, design.num_heads
        self.latent = nn.Parameter(zeros(1, 1, dim))
        self.q, self.kv = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.proj, self.norm, self.mlp = nn.Linear(dim, dim), design.norm(), design.mlp()

    def forward(self, x: Tensor) -> Tensor:
        (query,) = _by_head(self.q(self.latent.expand(x.shape[0], -1, -1)), 1, self.heads)
        pooled = self.proj(_attend(query, *_by_head(self.kv(x), 2, self.heads)))[:, 0]
        return pooled + self.mlp(self.norm(pooled))


class VisionTransformer(nn.Module):
    """Maps images (batch, 3, size, size) to logits, or with no classes to features."""

    def __init__(self, design: ViTDesign) -> None:
        super().__init__()
        self.design = design
        dim, patch, pool = design.embed_dim, design.patch_size, design.global_pool
        for name, count in design.prefix.items():
            self.register_parameter(name, nn.Parameter(zeros(1, count, dim)))
        self.pos_embed = nn.Parameter(zeros(1, design.prefix_positions + design.grid**2, dim))
        patches = nn.Conv2d(3, dim, patch, stride=patch, bias=not design.pre_norm)
        self.patch_embed = nn.Sequential(OrderedDict(proj=patches))
        self.norm_pre = design.norm(design.pre_norm)
        # Where the heads read only their tokens, the last block need not compute the others.
        wanted = [None] * (design.depth - 1) + [len(design.heads) if pool == "token" else None]
        self.blocks = nn.Sequential(*(TransformerBlock(design, count) for count in wanted))
        has_fc_norm = pool == "avg" if design.fc_norm is None else design.fc_norm
        self.norm = design.norm(not has_fc_norm)
        if pool == "map":
            self.attn_pool = AttentionPool(design)
        self.fc_norm = design.norm(has_fc_norm)
        for name in design.heads:
            self.add_module(name, head(dim, design.num_classes))

    def forward(self, x: Tensor) -> Tensor:
        design = self.design
        x = self.norm(self.blocks(self.norm_pre(self._tokens(x))))
        if design.is_distilled:
            return (self.head(x[:, 0]) + self.head_dist(x[:, 1])) / 2
        if design.global_pool == "token":
            return self.head(self.fc_norm(x[:, 0]))
        patches = x[:, sum(design.prefix.values()) :]
        pooled = patches.mean(1) if design.global_pool == "avg" else self.attn_pool(patches)
        return self.head(self.fc_norm(pooled))

    def _tokens(self, images: Tensor) -> Tensor:
        design, size = self.design, self.design.img_size
        if images.shape[1:] != (3, size, size):
            raise ShapeError(
                f"this ViT has positions for images of (batch, 3, {size}, {size}), not "
                f"{tuple(images.shape)}; Pretrained(source).resized(side) takes another side"
            )
        patches = self.patch_embed(images).flatten(2).mT
        prefix = [getattr(self, name).expand(images.shape[0], -1, -1) for name in design.prefix]
        if design.no_embed_class:
            return cat([*prefix, patches + self.pos_embed], 1)
        return cat([*prefix, patches], 1) + self.pos_embed
