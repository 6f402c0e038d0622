"""ConvNeXt and ConvNeXt V2, with timm's names."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.models.pretrained import Tuning
from wingrad.models.timm.design import (
    ACTIVATIONS,
    Accepts,
    Design,
    are_four_counts,
    head,
    is_count,
    is_flag,
    is_positive,
    one_of,
    rounded,
)
from wingrad.ops.creation import full, zeros


@dataclass(frozen=True)
class ConvNeXtDesign(Design):
    depths: Sequence[int]
    dims: Sequence[int]
    conv_mlp: bool = False  # 1x1 convolutions in place of linear layers
    stem_type: str = "patch"
    ls_init_value: float | None = 1e-6  # None for no layer scale
    use_grn: bool = False
    head_norm_first: bool = False
    head_hidden_size: int | None = None
    act_layer: str = "gelu"
    norm_eps: float = 1e-6

    settable: ClassVar[Mapping[str, Accepts]] = {
        "act_layer": one_of(*ACTIVATIONS),
        "conv_mlp": is_flag,
        "depths": are_four_counts,
        "dims": are_four_counts,
        "head_hidden_size": is_count,
        "head_norm_first": is_flag,
        "ls_init_value": is_positive,
        "norm_eps": is_positive,
        "stem_type": one_of("patch", "overlap", "overlap_tiered"),
        "use_grn": is_flag,
    }
    least_size: ClassVar[int] = 32

    @property
    def heads(self) -> tuple[str, ...]:
        return ("head.fc",)

    @property
    def num_features(self) -> int:
        return self.head_hidden_size or self.dims[-1]

    @property
    def implied(self) -> dict[str, object]:
        return {
            "conv_bias": True,
            "kernel_sizes": 7,
            "norm_layer": "layernorm",
            "output_stride": 32,
            "patch_size": 4,
        }

    @property
    def tuning(self) -> Tuning:
        return Tuning(2e-4, 0.05, max_grad_norm=1.0, head=self.heads, head_factor=10)

    def build(self) -> ConvNeXt:
        return ConvNeXt(self)


class _ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _GlobalResponseNorm(nn.Module):
    """Strengthens the channels whose norm over the image is above the channels' mean."""

    def __init__(self, channels: int, is_channels_first: bool) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(zeros(channels)), nn.Parameter(zeros(channels))
        self.is_channels_first = is_channels_first

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1) if self.is_channels_first else x
        norms = x.norm(dim=(1, 2), keepdim=True)
        shares = norms / (norms.mean(-1, keepdim=True) + 1e-6)
        y = x * (1 + self.weight * shares) + self.bias
        return y.permute(0, 3, 1, 2) if self.is_channels_first else y


class ConvNeXtBlock(nn.Module):
    def __init__(self, design: ConvNeXtDesign, dim: int) -> None:
        super().__init__()
        self.conv_mlp, scale = design.conv_mlp, design.ls_init_value

        def product(inputs: int, outputs: int) -> nn.Module:
            return nn.Conv2d(inputs, outputs, 1) if self.conv_mlp else nn.Linear(inputs, outputs)

        self.gamma = None if scale is None else nn.Parameter(full((dim,), float(scale)))
        self.conv_dw = nn.Conv2d(dim, dim, 7, padding=3, groups=dim)
        self.norm = (_ChannelNorm if self.conv_mlp else nn.LayerNorm)(dim, design.norm_eps)
        layers = OrderedDict(fc1=product(dim, 4 * dim), act=ACTIVATIONS[design.act_layer]())
        if design.use_grn:
            layers["grn"] = _GlobalResponseNorm(4 * dim, self.conv_mlp)
        self.mlp = nn.Sequential(OrderedDict(layers, fc2=product(4 * dim, dim)))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv_dw(x)
        if self.conv_mlp:
            y = self.mlp(self.norm(y))
            return x + (y if self.gamma is None else y * self.gamma[:, None, None])
        # With the shortcut in the product's own layout, the two fuse.
        y = self.mlp(self.norm(y.permute(0, 2, 3, 1)))
        y = x.permute(0, 2, 3, 1) + (y if self.gamma is None else y * self.gamma)
        return y.permute(0, 3, 1, 2)


class ConvNeXt(nn.Module):
    """Maps images (batch, 3, height, width) to logits, or with no classes to features."""

    def __init__(self, design: ConvNeXtDesign) -> None:
        super().__init__()
        dims, eps = design.dims, design.norm_eps
        self.stem = nn.Sequential(*_stem(design.stem_type, dims[0]), _ChannelNorm(dims[0], eps))
        self.stages = nn.Sequential()
        for index, (depth, dim) in enumerate(zip(design.depths, dims, strict=True)):
            stage = nn.Sequential()
            if index:
                before = dims[index - 1]
                halving = nn.Conv2d(before, dim, 2, stride=2)
                stage.downsample = nn.Sequential(_ChannelNorm(before, eps), halving)
            stage.blocks = nn.Sequential(*(ConvNeXtBlock(design, dim) for _ in range(depth)))
            self.stages.append(stage)
        self.norm_pre = _ChannelNorm(dims[-1], eps) if design.head_norm_first else nn.Identity()
        self.head = nn.Sequential(OrderedDict(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten()))
        if not design.head_norm_first:
            self.head.norm = nn.LayerNorm(dims[-1], eps)
        if hidden := design.head_hidden_size:
            layers = OrderedDict(fc=nn.Linear(dims[-1], hidden), act=nn.GELU())
            self.head.pre_logits = nn.Sequential(layers)
        self.head.fc = head(design.num_features, design.num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm_pre(self.stages(self.stem(x))))


def _stem(kind: str, dim: int) -> list[nn.Module]:
    if kind == "patch":
        return [nn.Conv2d(3, dim, 4, stride=4)]
    middle = rounded(dim // 2) if kind == "overlap_tiered" else dim
    return [nn.Conv2d(3, middle, 3, 2, 1), nn.Conv2d(middle, dim, 3, 2, 1)]


def _design(third_depth: int, dim: int) -> ConvNeXtDesign:
    is_small = dim < 96
    depth = 2 if is_small else 3
    dims = dim, 2 * dim, 4 * dim, 8 * dim
    return ConvNeXtDesign((depth, depth, third_depth, depth), dims, conv_mlp=is_small)


_SIZES = {
    "atto": _design(6, 40),
    "femto": _design(6, 48),
    "pico": _design(6, 64),
    "nano": _design(8, 80),
    "tiny": _design(9, 96),
    "small": _design(27, 96),
    "base": _design(27, 128),
    "large": _design(27, 192),
}
DESIGNS = {
    **{f"convnext_{size}": design for size, design in _SIZES.items()},
    **{
        f"convnext_{size}_ols": replace(_SIZES[size], stem_type="overlap_tiered")
        for size in ("atto", "femto", "pico")
    },
    "convnext_nano_ols": replace(_SIZES["nano"], stem_type="overlap"),
    "convnext_tiny_hnf": replace(_SIZES["tiny"], head_norm_first=True, conv_mlp=True),
    "convnext_large_mlp": replace(_SIZES["large"], head_hidden_size=1536),
    "convnext_xlarge": _design(27, 256),
    "convnext_xxlarge": replace(_design(30, 384), depths=(3, 4, 30, 3), norm_eps=1e-5),
    **{
        f"convnextv2_{size}": replace(design, use_grn=True, ls_init_value=None)
        for size, design in (_SIZES | {"huge": _design(27, 352)}).items()
    },
}
