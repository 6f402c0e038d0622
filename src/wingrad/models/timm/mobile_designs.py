"""timm's names for networks of inverted residual blocks: a few plans, each at several scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from wingrad.models.timm.design import rounded
from wingrad.models.timm.mobile import Block, MobileDesign

Stages = Sequence[Sequence[Block]]

# Each takes the kernel, the expansion, the channels and the stride.
_plain, _separable = partial(Block, "plain"), partial(Block, "separable")
_inverted, _fused = partial(Block, "inverted"), partial(Block, "fused")
_excited = partial(_inverted, se=True)

_MOBILENET_V2 = (
    [_separable(3, 1, 16)],
    [_inverted(3, 6, 24, 2)] * 2,
    [_inverted(3, 6, 32, 2)] * 3,
    [_inverted(3, 6, 64, 2)] * 4,
    [_inverted(3, 6, 96)] * 3,
    [_inverted(3, 6, 160, 2)] * 3,
    [_inverted(3, 6, 320)],
)
_MOBILENET_V3_SMALL = (
    [_separable(3, 1, 16, 2, se=True, relu=True)],
    [_inverted(3, 4.5, 24, 2, relu=True), _inverted(3, 3.67, 24, relu=True)],
    [_excited(5, 4, 40, 2), _excited(5, 6, 40), _excited(5, 6, 40)],
    [_excited(5, 3, 48)] * 2,
    [_excited(5, 6, 96, 2)] * 3,
    [_plain(1, 1, 576, shortcut=False)],
)
_MOBILENET_V3_LARGE = (
    [_separable(3, 1, 16, relu=True)],
    [_inverted(3, 4, 24, 2, relu=True), _inverted(3, 3, 24, relu=True)],
    [_excited(5, 3, 40, 2, relu=True)] * 3,
    [_inverted(3, expansion, 80, 2) for expansion in (6, 2.5, 2.3, 2.3)],
    [_excited(3, 6, 112)] * 2,
    [_excited(5, 6, 160, 2)] * 3,
    [_plain(1, 1, 960, shortcut=False)],
)
_MNASNET = (
    [_separable(3, 1, 16)],
    [_inverted(3, 3, 24, 2)] * 3,
    [_inverted(5, 3, 40, 2)] * 3,
    [_inverted(5, 6, 80, 2)] * 3,
    [_inverted(3, 6, 96)] * 2,
    [_inverted(5, 6, 192, 2)] * 4,
    [_inverted(3, 6, 320)],
)
_SE_MNASNET = (
    [_separable(3, 1, 16)],
    [_inverted(3, 6, 24, 2)] * 2,
    [_excited(5, 3, 40, 2)] * 3,
    [_inverted(3, 6, 80, 2)] * 4,
    [_excited(3, 6, 112)] * 2,
    [_excited(5, 6, 160, 2)] * 3,
    [_inverted(3, 6, 320)],
)
_EFFICIENTNET = (
    [_separable(3, 1, 16, se=True)],
    [_excited(3, 6, 24, 2)] * 2,
    [_excited(5, 6, 40, 2)] * 2,
    [_excited(3, 6, 80, 2)] * 3,
    [_excited(5, 6, 112)] * 3,
    [_excited(5, 6, 192, 2)] * 4,
    [_excited(3, 6, 320)],
)
_EDGE = (
    [_fused(3, 4, 24, shortcut=False, expands_outputs=True)],
    [_fused(3, 8, 32, 2)] * 2,
    [_fused(3, 8, 48, 2)] * 4,
    [_inverted(5, 8, 96, 2)] * 5,
    [_inverted(5, 8, 144)] * 4,
    [_inverted(5, 8, 192, 2)] * 2,
)

# The factors on the width and the depth.
_SCALES = (1, 1), (1, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2), (1.8, 2.6), (2, 3.1)
_B_SCALES = {f"b{n}": scale for n, scale in enumerate(_SCALES)} | {"b8": (2.2, 3.6)}
_EDGE_SCALES = {"es": _SCALES[0], "em": _SCALES[1], "el": _SCALES[3]}
_TINY_SCALES = (1, 1.2), (0.75, 1.1), (0.54, 0.85), (0.54, 0.695), (0.51, 0.6)

# The stages of EfficientNetV2: the number of blocks in each, and their channels.
_V2_SIZES = {
    "b": ((1, 2, 2, 3, 5, 8), (16, 32, 48, 96, 112, 192)),
    "s": ((2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256)),
    "m": ((3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512)),
    "l": ((4, 7, 7, 10, 19, 25, 7), (32, 64, 96, 192, 224, 384, 640)),
    "xl": ((4, 8, 8, 16, 24, 32, 8), (32, 64, 96, 192, 256, 512, 640)),
    "rw": ((2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 272)),
}


def _scaled(
    stages: Stages,
    width: float,
    depth: float | Sequence[float] = 1,
    *,
    whole: Callable[[float], int] = math.ceil,
    least_share: float = 0.9,
) -> Stages:
    """A deeper stage repeats its second block. `depth` may give a factor for each stage."""
    factors = depth if isinstance(depth, Sequence) else [depth] * len(stages)
    result = []
    for stage, factor in zip(stages, factors, strict=True):
        count = max(1, whole(len(stage) * factor))
        first, *rest = stage
        rest = ([(rest or stage)[0]] * (count - len(stage)) + rest)[: count - 1]
        channels = rounded(first.channels * width, least_share)
        later = (block._replace(channels=channels, stride=1) for block in rest)
        result.append([first._replace(channels=channels), *later])
    return result


def _grown(
    stages: Stages,
    width: float = 1,
    depth: float | Sequence[float] = 1,
    *,
    stem: int = 32,
    features: int = 1280,
    act: str = "silu",
    least_share: float = 0.9,
) -> MobileDesign:
    """The stem and the last convolution widen with the stages."""
    stem, features = (rounded(each * width, least_share) for each in (stem, features))
    return MobileDesign(_scaled(stages, width, depth, least_share=least_share), stem, features, act)


def _lite(stages: Stages, width: float, depth: float) -> MobileDesign:
    """Without squeeze-and-excite. The stem and the head stay, as do the outer stages' depths."""
    plain = [[block._replace(se=False) for block in stage] for stage in stages]
    return MobileDesign(_scaled(plain, width, (1, *[depth] * 5, 1)), 32, 1280, "relu6")


def _mobilenet_v3(size: str, width: float, *, is_minimal: bool = False) -> MobileDesign:
    stages: Stages = _MOBILENET_V3_SMALL if size == "small" else _MOBILENET_V3_LARGE
    if is_minimal:
        stages = [
            [block._replace(kernel=min(block.kernel, 3), se=False) for block in stage]
            for stage in stages
        ]
    features, act = 1024 if size == "small" else 1280, "relu" if is_minimal else "hard_swish"
    return MobileDesign(_scaled(stages, width), 16, features, act, is_v3=True)


def _v2(size: str) -> Stages:
    first = _fused if size == "rw" else _plain
    kinds = first, _fused, _fused, _excited, _excited, _excited, _excited
    expansions, strides = (1, 4, 4, 4, 6, 6, 6), (1, 2, 2, 2, 1, 2, 1)
    rows = zip(kinds, expansions, strides, *_V2_SIZES[size], strict=False)  # some lack the last
    return [[kind(3, expansion, c, stride)] * count for kind, expansion, stride, count, c in rows]


def _from_tensorflow(designs: dict[str, MobileDesign]) -> dict[str, MobileDesign]:
    return {f"tf_{name}": replace(d, bn_eps=1e-3, pad_type="same") for name, d in designs.items()}


def _percent(width: float) -> str:
    return f"{round(100 * width):03}"


_IN_BOTH = {  # under their own name, and as ported from TensorFlow
    **{f"efficientnet_{n}": _grown(_EFFICIENTNET, *scale) for n, scale in _B_SCALES.items()},
    "efficientnet_l2": _grown(_EFFICIENTNET, 4.3, 5.3),
    **{f"efficientnet_{n}": _grown(_EDGE, *scale, act="relu") for n, scale in _EDGE_SCALES.items()},
    **{f"efficientnet_lite{n}": _lite(_EFFICIENTNET, *_SCALES[n]) for n in range(5)},
    **{f"efficientnetv2_{size}": _grown(_v2(size), stem=24) for size in ("s", "m")},
    **{f"efficientnetv2_{size}": _grown(_v2(size)) for size in ("l", "xl")},
    **{
        f"mobilenetv3_{size}_{_percent(width)}": _mobilenet_v3(size, width)
        for size in ("small", "large")
        for width in (0.75, 1)
    },
}
_ONLY_PORTED = {
    **{f"efficientnetv2_b{n}": _grown(_v2("b"), *_SCALES[n], least_share=0) for n in range(4)},
    "mobilenetv3_small_minimal_100": _mobilenet_v3("small", 1, is_minimal=True),
    "mobilenetv3_large_minimal_100": _mobilenet_v3("large", 1, is_minimal=True),
}
DESIGNS = {
    **_IN_BOTH,
    **_from_tensorflow(_IN_BOTH | _ONLY_PORTED),
    "mobilenetv3_small_050": _mobilenet_v3("small", 0.5),
    "mobilenetv3_large_150d": MobileDesign(
        _scaled(_MOBILENET_V3_LARGE, 1.5, 1.2), 24, 1280, "hard_swish", is_v3=True
    ),
    **{f"efficientnet_{n}_pruned": _IN_BOTH[f"efficientnet_{n}"] for n in ("es", "el")},
    "efficientnetv2_rw_t": _grown(_v2("s"), 0.8, 0.9, stem=24),
    "efficientnetv2_rw_s": _grown(_v2("rw"), stem=24, features=1792),
    "efficientnetv2_rw_m": _grown(_v2("rw"), 1.2, [1.2] * 4 + [1.6] * 2, stem=24, features=1792),
    **{
        f"mobilenetv2_{_percent(width)}": replace(
            _grown(_MOBILENET_V2, width, act="relu6"), features=rounded(1280 * max(1, width))
        )
        for width in (0.35, 0.5, 0.75, 1, 1.4)
    },
    "mobilenetv2_110d": _lite(_MOBILENET_V2, 1.1, 1.2),
    "mobilenetv2_120d": _lite(_MOBILENET_V2, 1.2, 1.4),
    **{
        f"{name}_{_percent(width)}": replace(_grown(stages, width, act="relu"), features=1280)
        for name, stages in (("mnasnet", _MNASNET), ("semnasnet", _SE_MNASNET))
        for width in (0.5, 0.75, 1, 1.4)
    },
    **{
        f"tinynet_{letter}": MobileDesign(
            _scaled(_EFFICIENTNET, *scale, whole=round), 32, 1280, "silu"
        )
        for letter, scale in zip("abcde", _TINY_SCALES, strict=True)
    },
}
