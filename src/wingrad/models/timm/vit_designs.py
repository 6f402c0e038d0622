"""timm's names for vision transformers. A name gives the size and the patch, and has a kind."""

import re
from collections.abc import Iterator
from typing import Any

from wingrad.models.timm.vit import ViTDesign

# The width, the depth, the heads, and the ratio of the MLP's width.
_SIZES = {
    "tiny": (192, 12, 3, 4),
    "xsmall": (256, 10, 4, 4),
    "wee": (256, 14, 4, 5),
    "little": (320, 14, 5, 5.6),
    "small": (384, 12, 6, 4),
    "medium": (512, 12, 8, 4),
    "mediumd": (512, 20, 8, 4),
    "betwixt": (640, 12, 10, 4),
    "base": (768, 12, 12, 4),
    "large": (1024, 24, 16, 4),
    "so400m": (1152, 27, 16, 3.7362),
    "huge": (1280, 32, 16, 4),
    "giant": (1408, 40, 16, 48 / 11),
    "gigantic": (1664, 48, 16, 64 / 13),
}

# Features that were learnt without labels are lost at a rate that suits the others.
_GENTLY = {"lr": 2e-5}
_CLIP = {"pre_norm": True, "eps": 1e-5, **_GENTLY}
_DINOV2 = {"init_values": 1e-5, **_GENTLY}
_SWIGLU = {"is_gated": True, "act_layer": "silu", "mlp_ratio": 16 / 3}
_DINOV2_GIANT = _DINOV2 | _SWIGLU | {"embed_dim": 1536, "num_heads": 24}
_SIGLIP = {"class_token": False, "global_pool": "map", **_GENTLY}
_AVERAGED = {"class_token": False, "global_pool": "avg"}

# What each kind changes, and its names. "224/384" stands for two names.
_KINDS: list[tuple[dict[str, Any], str]] = [
    (
        {},
        """vit_tiny_patch16_224/384 vit_small_patch8_224 vit_small_patch16_224/384
        vit_small_patch32_224/384 vit_base_patch8_224 vit_base_patch16_224/384
        vit_base_patch32_224/384 vit_large_patch14_224 vit_large_patch16_224/384
        vit_large_patch32_224/384 vit_huge_patch14_224 vit_giant_patch14_224
        vit_gigantic_patch14_224
        deit_tiny_patch16_224 deit_small_patch16_224 deit_base_patch16_224/384""",
    ),
    ({"qkv_bias": False}, "vit_base_patch16_224_miil"),
    (
        {"is_distilled": True},
        """deit_tiny_distilled_patch16_224 deit_small_distilled_patch16_224
        deit_base_distilled_patch16_224/384""",
    ),
    (
        {"no_embed_class": True, "init_values": 1e-6},
        """deit3_small_patch16_224/384 deit3_medium_patch16_224 deit3_base_patch16_224/384
        deit3_large_patch16_224/384 deit3_huge_patch14_224""",
    ),
    (
        _CLIP,
        """vit_xsmall_patch16_clip_224 vit_medium_patch16_clip_224 vit_medium_patch32_clip_224
        vit_betwixt_patch32_clip_224 vit_base_patch16_clip_224/384
        vit_base_patch32_clip_224/256/384/448 vit_large_patch14_clip_224/336
        vit_huge_patch14_clip_224/336/378 vit_giant_patch14_clip_224
        vit_gigantic_patch14_clip_224/378""",
    ),
    (
        _CLIP | {"act_layer": "quick_gelu"},
        """vit_base_patch16_clip_quickgelu_224 vit_base_patch32_clip_quickgelu_224
        vit_large_patch14_clip_quickgelu_224/336 vit_huge_patch14_clip_quickgelu_224/378
        vit_gigantic_patch14_clip_quickgelu_224""",
    ),
    (
        _DINOV2,
        """vit_small_patch14_dinov2 vit_base_patch14_dinov2 vit_large_patch14_dinov2
        vit_small_patch14_reg4_dinov2 vit_base_patch14_reg4_dinov2 vit_large_patch14_reg4_dinov2""",
    ),
    (_DINOV2_GIANT, "vit_giant_patch14_dinov2 vit_giant_patch14_reg4_dinov2"),
    (
        _SIGLIP,
        """vit_base_patch16_siglip_224/256/384/512 vit_large_patch16_siglip_256/384
        vit_so400m_patch14_siglip_224/378/384""",
    ),
    (
        _SIGLIP | {"act_layer": "gelu_tanh"},
        """vit_base_patch32_siglip_256 vit_large_patch16_siglip_512
        vit_so400m_patch16_siglip_256/384/512""",
    ),
    (
        _SIGLIP | _AVERAGED | {"fc_norm": False},
        """vit_base_patch16_siglip_gap_224/256/384/512 vit_large_patch16_siglip_gap_256/384
        vit_so400m_patch14_siglip_gap_224/378/384/448/896""",
    ),
    (
        _SIGLIP | _AVERAGED | {"fc_norm": False, "act_layer": "gelu_tanh"},
        """vit_base_patch32_siglip_gap_256 vit_large_patch16_siglip_gap_512
        vit_so400m_patch16_siglip_gap_256/384/512""",
    ),
    (
        _AVERAGED | {"qkv_bias": False, "init_values": 1e-6, "fc_norm": False},
        "vit_medium_patch16_gap_240/256/384 vit_betwixt_patch16_gap_256",
    ),
    (
        _AVERAGED | {"init_values": 1e-5},
        """vit_wee_patch16_reg1_gap_256 vit_little_patch16_reg1_gap_256
        vit_little_patch16_reg4_gap_256 vit_medium_patch16_reg1_gap_256
        vit_medium_patch16_reg4_gap_256 vit_mediumd_patch16_reg4_gap_256/384
        vit_betwixt_patch16_reg1_gap_256 vit_betwixt_patch16_reg4_gap_256/384""",
    ),
]


def _names(listed: str) -> Iterator[str]:
    for entry in listed.split():
        stem, _, endings = entry.rpartition("_")
        yield from (f"{stem}_{ending}" for ending in endings.split("/"))


def _design(name: str, kind: dict[str, Any]) -> ViTDesign:
    size = _SIZES[name.split("_")[1]]
    fields: dict[str, Any] = dict(
        zip(("embed_dim", "depth", "num_heads", "mlp_ratio"), size, strict=True)
    )
    numbers = {word: int(number) for word, number in re.findall(r"_(patch|reg)(\d+)", name)}
    if "reg" in numbers:
        fields |= {"reg_tokens": numbers["reg"], "no_embed_class": True}
    return ViTDesign(patch_size=numbers["patch"], **fields | kind)


DESIGNS = {name: _design(name, kind) for kind, listed in _KINDS for name in _names(listed)}
