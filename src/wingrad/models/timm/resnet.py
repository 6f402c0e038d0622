"""timm's names for ResNets, and its variants of their stem and their shortcuts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from wingrad import nn
from wingrad.models.resnet import BasicBlock, Bottleneck, ResNet
from wingrad.models.timm.design import Accepts, Design, are_four_counts, is_flag

_DEEP_STEMS = {"deep": 32, "deep_tiered": 24}  # the channels after the first convolution


@dataclass(frozen=True)
class ResNetDesign(Design):
    block: type[BasicBlock | Bottleneck]
    layers: Sequence[int]
    cardinality: int = 1
    base_width: int = 64
    stem_type: str = ""
    avg_down: bool = False  # a shortcut averages the pixels that a stride would skip

    settable: ClassVar[Mapping[str, Accepts]] = {"avg_down": is_flag, "layers": are_four_counts}

    @property
    def heads(self) -> tuple[str, ...]:
        return ("fc",)

    @property
    def num_features(self) -> int:
        return 512 * self.block.expansion

    @property
    def implied(self) -> dict[str, object]:
        return {
            "act_layer": "relu",
            "block_args": {},
            "block_reduce_first": 1,
            "channels": [64, 128, 256, 512],
            "down_kernel_size": 1,
            "norm_layer": "batchnorm2d",
            "output_stride": 32,
            "replace_stem_pool": False,
            "stem_width": 32 if self.stem_type else 64,
        }

    def build(self) -> ResNet:
        model = ResNet(
            self.block,
            self.layers,
            self.num_classes,
            groups=self.cardinality,
            width_per_group=self.base_width,
        )
        if self.stem_type:
            model.set_submodule("conv1", _deep_stem(_DEEP_STEMS[self.stem_type]))
        if self.avg_down:
            for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
                if isinstance(shortcut := stage[0].downsample, nn.Sequential):
                    stage[0].downsample = _averaging(*shortcut)
        return model


def _deep_stem(narrow: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(3, narrow, 3, 2, 1, bias=False),
        nn.BatchNorm2d(narrow),
        nn.ReLU(),
        nn.Conv2d(narrow, 32, 3, 1, 1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, 1, 1, bias=False),
    )


def _averaging(conv: nn.Module, norm: nn.Module) -> nn.Sequential:
    halves = conv.stride == (2, 2)
    pool = nn.AvgPool2d(2, ceil_mode=True, count_include_pad=False) if halves else nn.Identity()
    return nn.Sequential(pool, nn.Conv2d(conv.in_channels, conv.out_channels, 1, bias=False), norm)


_BY_DEPTH = {
    10: ResNetDesign(BasicBlock, (1, 1, 1, 1)),
    14: ResNetDesign(Bottleneck, (1, 1, 1, 1)),
    18: ResNetDesign(BasicBlock, (2, 2, 2, 2)),
    26: ResNetDesign(Bottleneck, (2, 2, 2, 2)),
    34: ResNetDesign(BasicBlock, (3, 4, 6, 3)),
    50: ResNetDesign(Bottleneck, (3, 4, 6, 3)),
    101: ResNetDesign(Bottleneck, (3, 4, 23, 3)),
    152: ResNetDesign(Bottleneck, (3, 8, 36, 3)),
    200: ResNetDesign(Bottleneck, (3, 24, 36, 3)),
}
# By the letter after the depth: the stem, whether shortcuts average, and the depths.
_VARIANTS = {
    "": ("", False, (18, 26, 34, 50, 101, 152, 200)),
    "c": ("deep", False, (50, 101, 152)),
    "d": ("deep", True, (18, 26, 34, 50, 101, 152, 200)),
    "t": ("deep_tiered", True, (10, 14, 26, 50)),
}
_RESNEXTS = (50, 32, 4), (101, 32, 4), (101, 32, 8), (101, 32, 16), (101, 32, 32), (101, 64, 4)

DESIGNS = {
    f"resnet{depth}{letter}": replace(_BY_DEPTH[depth], stem_type=stem, avg_down=averages)
    for letter, (stem, averages, depths) in _VARIANTS.items()
    for depth in depths
}
DESIGNS |= {f"wide_resnet{n}_2": replace(_BY_DEPTH[n], base_width=128) for n in (50, 101)}
DESIGNS |= {
    f"resnext{n}_{groups}x{width}d": replace(_BY_DEPTH[n], cardinality=groups, base_width=width)
    for n, groups, width in _RESNEXTS
}
