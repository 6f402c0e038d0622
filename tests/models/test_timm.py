"""timm's families, against what timm recorded. test_timm_itself.py needs timm installed."""

import json

import numpy as np
import pytest
from models import timm_reference as reference
from models.published import PHOTOS, expected_rows, hub_file, write_config

import wingrad as wg
from wingrad.data import read_image
from wingrad.errors import ArgumentError, FileError, ShapeError
from wingrad.models import Pretrained, from_pretrained

RECORDED = json.loads(reference.RECORD.read_text())
QUICK = ("mobilenetv3", "convnext", "convnext-v2-conv", "vit", "deit", "dinov2")
EVERY_CASE = [
    pytest.param(case, marks=() if case in QUICK else pytest.mark.slow) for case in reference.CASES
]


def publish(folder, case, dtype=wg.float32):
    (folder / "config.json").write_text(json.dumps(reference.config_of(case)))
    weights = reference.seeded(Pretrained(folder)._design.build().state_dict())
    tensors = {name: wg.tensor(array) for name, array in weights.items()}
    stored = {name: t.to(dtype) if t.is_floating_point() else t for name, t in tensors.items()}
    wg.save(stored, folder / "model.safetensors")
    return folder


def save_tuned(folder, published, classes):
    model = published.model(num_classes=len(classes))
    folder.mkdir()
    wg.save(model.state_dict(), folder / "model.safetensors")
    for name, text in published.tuned_files(classes).items():
        (folder / name).write_text(text)
    return model


@pytest.mark.parametrize("case", EVERY_CASE)
def test_logits_and_gradients_are_timms(tmp_path, case):
    model = from_pretrained(publish(tmp_path, case))
    assert reference.layout_of(model.state_dict()) == RECORDED[case]["layout"]
    *logits, gradient = reference.measure(model, wg.tensor(reference.photos_for(case)))
    *expected, expected_gradient = RECORDED[case]["values"]
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert gradient == pytest.approx(expected_gradient, rel=1e-2)  # rounding flips a few ReLUs


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    ["mobilenetv3-minimal", "efficientnet", "convnext", "convnext-v2-conv", "deit", "siglip"],
)
def test_a_trace_and_an_export_give_timms_logits_for_any_batch(tmp_path, case):
    runtime = pytest.importorskip("onnxruntime")
    model, photos = from_pretrained(publish(tmp_path, case)), reference.photos_for(case)
    expected = np.reshape(RECORDED[case]["values"][: 4 * reference.CLASSES], (4, -1))
    with wg.no_grad():
        traced = wg.function(model)(wg.tensor(photos))
    np.testing.assert_allclose(traced.numpy(), expected, atol=1e-4)
    path, batch = tmp_path / "model.onnx", {"images": {0: "batch"}}
    wg.onnx.export(
        model, (wg.tensor(photos[:2]),), path, input_names=["images"], dynamic_axes=batch
    )
    session = runtime.InferenceSession(path)
    for count in (1, 4):
        (logits,) = session.run(None, {"images": photos[:count]})
        np.testing.assert_allclose(logits, expected[:count], atol=1e-4)


@pytest.mark.parametrize("case", ["convnext-mlp", "vit-avg", "deit"])
def test_a_tuned_folder_loads_again_at_its_own_size(tmp_path, case):
    source = publish(tmp_path, case)
    for side, classes in ((80, "abcd"), (32, "xy")):
        model = save_tuned(tmp_path / classes, Pretrained(source).resized(side), classes)
        again, photos = Pretrained(source := tmp_path / classes), wg.randn(2, 3, side, side)
        assert (again.preprocessing.size, again.class_names()) == (side, list(classes))
        assert model(photos).shape == (2, len(classes))
        assert wg.equal(again.model()(photos), model(photos))


def test_half_precision_weights_load_and_resample(tmp_path):
    photos = wg.randn(2, 3, 32, 32, generator=wg.Generator().manual_seed(0))
    exact = Pretrained(publish(tmp_path, "vit")).resized(32).model()(photos)
    rounded = Pretrained(publish(tmp_path, "vit", wg.float16)).resized(32).model()(photos)
    assert rounded.dtype is wg.float32
    assert wg.allclose(rounded, exact, atol=0.01)


def test_a_size_that_the_network_cannot_take_is_refused(tmp_path):
    with pytest.raises(ShapeError, match=r"\(batch, 3, 48, 48\), not \(1, 3, 64, 64\).*resized"):
        from_pretrained(publish(tmp_path, "vit"))(wg.zeros(1, 3, 64, 64))
    with pytest.raises(ArgumentError, match="at least 16, not 8"):
        Pretrained(tmp_path).resized(8)
    with pytest.raises(ArgumentError, match="at least 32, not 28"):
        Pretrained(write_config(tmp_path, architecture="convnext_atto")).resized(28)


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("convnext_atto_rms", {}, "convnext_atto_rms.*nearest are convnext_atto"),
        ("efficientnet_b0", {"model_args": {"pad_type": "valid"}}, "pad_type = 'valid'"),
        ("efficientnet_b0", {"model_args": {"output_stride": 8}}, "output_stride = 8.*only 32"),
        ("mobilenetv3_small_100", {"model_args": {"act_layer": "mish"}}, "act_layer = 'mish'"),
        ("convnext_tiny", {"model_args": {"norm_layer": "rmsnorm"}}, "norm_layer"),
        ("convnext_tiny", {"model_args": {"global_pool": "max"}}, "global_pool = 'max'"),
        ("convnext_tiny", {"model_args": {"depths": [1, 2]}}, "depths"),
        ("vit_tiny_patch16_224", {"model_args": {"dynamic_img_pad": True}}, "dynamic_img_pad"),
        ("vit_tiny_patch16_224", {"model_args": {"num_heads": 5}}, "5 heads"),
        ("vit_tiny_patch16_224", {"model_args": {"img_size": [32, 64]}}, "input_size"),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, "global_pool = 'avg'"),
    ],
)
def test_a_variant_that_we_cannot_build_is_refused(tmp_path, architecture, changes, message):
    with pytest.raises(FileError, match=message):
        Pretrained(write_config(tmp_path, architecture=architecture, **changes))


@pytest.mark.slow
@pytest.mark.parametrize("name", reference.PUBLISHED)
def test_published_weights_give_timms_logits(name):
    path = PHOTOS / expected_rows()[0]["file"]
    hub_file(name)
    published = Pretrained(name)
    with wg.no_grad():
        logits = published.model()(published.preprocessing(read_image(path))[None])
    np.testing.assert_allclose(logits[0, ::100].numpy(), RECORDED[name], atol=1e-4)
