"""U-Net at any size, and its predictions for whole photos."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import wingrad as wg
from wingrad.data.masks.coding import MaskCoding
from wingrad.data.preprocessing import Preprocessing
from wingrad.models import UNet, unet
from wingrad.models.predicting import masks as predicting
from wingrad.models.trained.unet import mask_fields, unet_config
from wingrad.recipes.masks.loss import cross_entropy_and_dice
from wingrad.recipes.masks.muon import Muon
from wingrad.recipes.masks.preparing import export

WIDTHS = (8, 4, 4, 4, 4)
STEPS = Preprocessing(60, 1.0)


def network():
    wg.manual_seed(0)
    model = UNet(3, 3, WIDTHS)
    for layer in model.modules():
        if isinstance(layer, wg.nn.BatchNorm2d):
            layer.momentum = 1.0
    model(wg.randn(2, 3, 32, 32))  # so that every level counts in the output
    with wg.no_grad():
        model.head.bias.zero_()
    return model.eval()


def write_folder(folder, shrinks=False):
    model, fields = network(), mask_fields(MaskCoding("grey", (0, 128, 255)), shrinks)
    wg.save(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(unet_config(WIDTHS, STEPS, fields, ["a", "b", "c"]))
    return model


def photo(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


@wg.no_grad()
def logits_of(model, pixels):
    planes = ((np.asarray(pixels) / 255 - STEPS.mean) / STEPS.std).transpose(2, 0, 1)
    return model(wg.tensor(planes[None], dtype=wg.float32))


def assert_best(classes, logits):
    """Apart from ties."""
    assert classes.shape == logits.shape[1:]
    assert len(np.unique(classes)) > 1
    assert (logits.max(0) - np.take_along_axis(logits, classes[None], 0)).max() < 1e-4


@pytest.mark.slow
@wg.no_grad()
def test_any_size_gives_the_same_eagerly_traced_exported_and_in_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    from wingrad.bench.twins import on_torch

    model, twin = network(), on_torch(unet).UNet(3, 3, WIDTHS).eval()
    twin.load_state_dict({name: torch.tensor(x.numpy()) for name, x in model.state_dict().items()})
    export(model, (32, 32), tmp_path / "model.onnx")
    session, traced = onnxruntime.InferenceSession(tmp_path / "model.onnx"), wg.function(model)
    for shape in ((32, 48), (75, 100), (1, 17)):
        x = wg.randn(1, 3, *shape)
        expected = twin(torch.tensor(x.numpy())).detach().numpy()
        assert expected.shape == (1, 3, *shape)
        for found in (model(x), traced(x), *session.run(None, {"images": x.numpy()})):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_tiles_give_what_the_whole_photo_does(tmp_path, monkeypatch):
    model, pixels = write_folder(tmp_path), photo(37, 501)
    monkeypatch.setattr(predicting, "_TILE", 2 * predicting._MARGIN + 144)
    segment = wg.models.Segmenter(tmp_path)
    for each in (pixels, pixels.transpose(1, 0, 2)):
        assert_best(segment(each), logits_of(model, each)[0].numpy())


def test_a_shrunk_photo_gets_a_mask_of_its_own_size(tmp_path, monkeypatch):
    model, pixels = write_folder(tmp_path, shrinks=True), photo(151, 1007)
    monkeypatch.setattr(predicting, "_TILE", 2 * predicting._MARGIN + 144)
    monkeypatch.setattr(predicting, "_STRIP_PIXELS", 20_000)
    small = Image.fromarray(pixels).resize((400, 60), Image.Resampling.BILINEAR)
    logits = wg.nn.functional.interpolate(logits_of(model, small), (151, 1007), mode="bilinear")
    assert_best(wg.models.Segmenter(tmp_path)(pixels), logits[0].numpy())


def test_a_list_of_mixed_sizes_keeps_its_order(tmp_path):
    model, photos = write_folder(tmp_path), [photo(20, 30), photo(20, 30)[::-1], photo(9, 50)]
    segment = wg.models.Segmenter(tmp_path)
    for pixels, classes in zip(photos, segment(photos), strict=True):
        assert_best(classes, logits_of(model, pixels)[0].numpy())
    np.testing.assert_array_equal(segment.to_image(classes), np.array([0, 128, 255])[classes])
    with pytest.raises(wg.WingradError, match=r"absent\.jpg"):
        segment([photos[0], "absent.jpg"])


def test_the_loss_agrees_with_pytorchs_parts_and_leaves_void_out():
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    logits, classes = random.normal(size=(2, 4, 5, 6)), random.integers(-1, 3, (2, 5, 6))
    theirs, true = torch.tensor(logits, requires_grad=True), torch.tensor(classes)
    shares, labels = theirs.softmax(1).movedim(1, -1)[true >= 0], true[true >= 0]
    dice = [
        2 * shares[labels == n, n].sum() / (shares[:, n] + (labels == n)).sum() for n in range(3)
    ]
    expected = torch.nn.functional.cross_entropy(theirs, true, ignore_index=-1) + 1 - sum(dice) / 3
    expected.backward()

    ours = wg.tensor(logits, dtype=wg.float32, requires_grad=True)
    (loss := cross_entropy_and_dice(ours, wg.tensor(classes))).backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    np.testing.assert_allclose(ours.grad, theirs.grad, atol=1e-6)
    assert cross_entropy_and_dice(ours, wg.full((2, 5, 6), -1)).item() == 0


@pytest.mark.slow
def test_muon_steps_as_pytorchs_does_eagerly_and_traced():
    """PyTorch's takes matrices, and orthogonalises in bfloat16."""
    torch = pytest.importorskip("torch", "2.9")
    start, *gradients = np.random.default_rng(0).normal(size=(4, 6, 5, 3, 3)).astype(np.float32)
    theirs = torch.tensor(start.reshape(6, -1), requires_grad=True)
    optimizer = torch.optim.Muon([theirs], 0.1, 0.05, 0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in gradients:
        theirs.grad = torch.tensor(gradient.reshape(6, -1))
        optimizer.step()

    def step(muon, weight, gradient):
        muon.zero_grad()
        (weight * gradient).sum().backward()
        muon.step()

    for run in (step, wg.function(step)):
        ours = wg.nn.Parameter(wg.tensor(start))
        muon = Muon([ours], 0.1, weight_decay=0.05)
        for gradient in gradients:
            run(muon, ours, wg.tensor(gradient))
        moved, expected = (
            ours.detach().numpy() - start,
            theirs.detach().numpy().reshape(start.shape) - start,
        )
        assert np.linalg.norm(moved - expected) < 0.03 * np.linalg.norm(expected)
