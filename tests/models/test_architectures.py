import pytest

import wingrad as wg
from wingrad.bench.twins import on_torch
from wingrad.models import resnet, unet, vgg
from wingrad.models.timm.resnet import DESIGNS

torch = pytest.importorskip("torch")

# As torchvision and timm publish them.
PARAMETER_COUNTS = {
    "resnet18": 11_689_512,
    "resnet26": 15_995_176,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "wide_resnet50_2": 68_883_240,
    "wide_resnet101_2": 126_886_696,
    "resnext50_32x4d": 25_028_904,
    "resnext101_32x4d": 44_177_704,
    "resnext101_32x8d": 88_791_336,
    "resnext101_64x4d": 83_455_272,
}


def count_parameters(make):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in make().parameters())


@pytest.mark.parametrize("name", PARAMETER_COUNTS)
def test_resnets_have_their_published_size(name):
    design, twin = DESIGNS[name], on_torch(resnet)
    block = getattr(twin, design.block.__name__)
    options = {"groups": design.cardinality, "width_per_group": design.base_width}
    count = count_parameters(lambda: twin.ResNet(block, design.layers, **options))
    assert count == PARAMETER_COUNTS[name]


def test_vgg16_has_its_published_size_and_names():
    assert count_parameters(on_torch(vgg).vgg16) == 138_357_544
    with torch.device("meta"):
        keys = on_torch(vgg).vgg16().state_dict().keys()
    assert {"features.0.weight", "features.28.bias", "classifier.6.weight"} <= keys


def test_unet_labels_every_pixel_and_trains_every_parameter():
    wg.manual_seed(0)
    model = unet.UNet(in_channels=1, num_classes=3, widths=(4, 8, 16))
    logits = model(wg.randn(2, 1, 8, 12))
    assert logits.shape == (2, 3, 8, 12)
    (logits * logits).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())
