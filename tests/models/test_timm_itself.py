"""Folders that go from timm to Wingrad and back."""

from dataclasses import replace

import numpy as np
import pytest
from models import timm_reference as reference
from models.test_timm import publish, save_tuned
from PIL import Image

import wingrad as wg
from wingrad.data import Preprocessing
from wingrad.models import Pretrained
from wingrad.models.timm.layout import DESIGNS

timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def noise_photo(seed):
    random = np.random.default_rng(seed)
    return Image.fromarray(random.integers(256, size=(*random.integers(20, 200, 2), 3), dtype="u1"))


def assert_same_answers(ours, theirs):
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=theirs))
    photo = noise_photo(0)
    expected = theirs.eval()(transform(photo)[None]).detach().numpy()
    with wg.no_grad():
        actual = ours.model()(ours.preprocessing(photo)[None]).numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_every_name_is_timms():
    assert [name for name in DESIGNS if not timm.is_model(name)] == []


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_preprocessing_gives_timms_pixels(mode):
    for seed in range(40):
        steps = Preprocessing(31 + seed, (0.875, 0.95, 1.0)[seed % 3], "bicubic", crop_mode=mode)
        theirs = timm.data.create_transform(
            steps.size, crop_pct=steps.crop_pct, interpolation="bicubic", crop_mode=mode
        )
        photo = noise_photo(seed)
        np.testing.assert_array_equal(steps(photo).numpy(), theirs(photo).numpy())


@pytest.mark.parametrize("case", ["mobilenetv3", "convnext-mlp", "vit-avg", "deit", "dinov2"])
def test_a_folder_that_was_tuned_twice_loads_in_timm(tmp_path, case):
    source = publish(tmp_path, case)
    for side, classes in ((84, "abcd"), (56, "xy")):
        published = Pretrained(source).resized(side)
        published.preprocessing = replace(published.preprocessing, crop_mode="squash")
        save_tuned(source := tmp_path / classes, published, classes)
        theirs = timm.create_model(f"local-dir:{source}", pretrained=True)
        assert_same_answers(Pretrained(source), theirs)
    assert timm.create_model(f"local-dir:{source}", pretrained=True, num_classes=7).num_classes == 7


@pytest.mark.parametrize("case", ["efficientnet", "convnext-mlp", "deit", "siglip"])
@pytest.mark.parametrize("num_classes", [0, 5])
def test_a_folder_that_timm_saved_loads(tmp_path, case, num_classes):
    theirs = reference.timm_network(case)
    theirs.reset_classifier(num_classes)
    timm.models._hub.save_for_hf(theirs, tmp_path, safe_serialization=True)
    theirs = timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
    assert_same_answers(Pretrained(tmp_path), theirs)


@pytest.mark.parametrize("case", ["vit", "deit", "dinov2"])
@pytest.mark.parametrize("side", [32, 112])
def test_positions_are_resampled_as_timm_does(tmp_path, case, side):
    ours = Pretrained(publish(tmp_path, case)).resized(side).model()
    theirs = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, img_size=side)
    assert np.abs(np.subtract(ours.pos_embed.tolist(), theirs.pos_embed.tolist())).max() < 1e-6


@pytest.mark.parametrize("case", ["efficientnet", "convnext-v2", "deit", "dinov2", "siglip"])
def test_every_gradient_is_timms(tmp_path, case):
    ours, theirs = Pretrained(publish(tmp_path, case)).model(), reference.timm_network(case)
    reference.measure(ours.double(), wg.tensor(reference.photos_for(case)).double())
    reference.measure(theirs.double(), torch.tensor(reference.photos_for(case)).double())
    for name, parameter in theirs.named_parameters():
        actual = ours.get_parameter(name).grad.numpy()
        np.testing.assert_allclose(actual, parameter.grad.numpy(), atol=1e-8, err_msg=name)
