"""One small model from each architecture file of torchvision and timm."""

from importlib import import_module
from typing import NamedTuple

import timm
import torch

IMAGE, SMALL, CLIP = (2, 3, 224, 224), (2, 3, 96, 96), (1, 3, 8, 64, 64)


class Model(NamedTuple):
    module: str
    builder: str
    shape: tuple
    options: dict | None = None

    def build(self, load=import_module):
        return getattr(load(self.module), self.builder)(**self.options or {})


_UNTRAINED = {"weights_backbone": None}
TORCHVISION = [
    Model(f"torchvision.models.{file}", *rest)
    for file, *rest in [
        ("alexnet", "alexnet", SMALL),
        ("convnext", "convnext_tiny", SMALL),
        ("densenet", "densenet121", SMALL, {"memory_efficient": True}),
        ("efficientnet", "efficientnet_b0", SMALL),
        ("googlenet", "googlenet", SMALL, {"init_weights": True}),
        ("inception", "inception_v3", (2, 3, 299, 299), {"init_weights": True}),
        ("maxvit", "maxvit_t", IMAGE),
        ("mnasnet", "mnasnet0_5", SMALL),
        ("mobilenetv2", "mobilenet_v2", SMALL),
        ("mobilenetv3", "mobilenet_v3_small", SMALL),
        ("regnet", "regnet_y_400mf", SMALL),
        ("resnet", "resnet18", SMALL),
        ("shufflenetv2", "shufflenet_v2_x0_5", SMALL),
        ("squeezenet", "squeezenet1_1", SMALL),
        ("swin_transformer", "swin_v2_t", SMALL),
        ("vgg", "vgg11_bn", SMALL),
        ("vision_transformer", "vit_b_32", SMALL, {"image_size": 96}),
        ("segmentation.deeplabv3", "deeplabv3_mobilenet_v3_large", SMALL, _UNTRAINED),
        ("segmentation.fcn", "fcn_resnet50", SMALL, _UNTRAINED),
        ("segmentation.lraspp", "lraspp_mobilenet_v3_large", SMALL, _UNTRAINED),
        ("video.mvit", "mvit_v2_s", (1, 3, 16, 224, 224)),
        ("video.resnet", "r2plus1d_18", CLIP),
        ("video.s3d", "s3d", (1, 3, 16, 224, 224)),
        ("video.swin_transformer", "swin3d_t", CLIP),
    ]
]

TIMM_FILES = [f"timm.models.{file}" for file in timm.list_modules()]
_SMALL_WORDS = "zepto atto femto pico nano xxs tiny _ti mini xs small _t _s 0 1".split()  # noqa: SIM905


def from_timm(module):
    """The smallest of the few that have the smallest names. Models for tests only are left out."""

    def rank(name):
        return next((at for at, word in enumerate(_SMALL_WORDS) if word in name), 99), len(name)

    def size(name):
        with torch.device("meta"):
            return sum(each.numel() for each in timm.create_model(name).parameters())

    names = timm.list_models(module=module.rpartition(".")[2], exclude_filters="test_*")
    names = [name for name in names if timm.get_pretrained_cfg(name).input_size[1] < 1024] or names
    name = min(sorted(names, key=rank)[:3], key=size)
    channels, *sides = (settings := timm.get_pretrained_cfg(name)).input_size
    return Model(module, name, (2, channels, *(sides if settings.fixed_input_size else IMAGE[2:])))
