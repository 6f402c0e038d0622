import numpy as np
import pytest
from models.published import PHOTOS, RESNET18, RESNET50, expected_rows, hub_file

import wingrad as wg
from wingrad.data import read_image

torch = pytest.importorskip("torch")
F = torch.nn.functional


def pytorch_resnet(weights, x):
    """A ResNet read off the names of its weights. It shares no code with Wingrad's."""

    def conv_norm(x, conv, norm, stride=1):
        weight = weights[f"{conv}.weight"]
        x = F.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        keys = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *(weights[f"{norm}.{key}"] for key in keys))

    x = F.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({key.rsplit(".", 2)[0] for key in weights if ".conv1." in key}):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in weights else (stride, 1)
        y = x
        for i, step in enumerate(strides, 1):
            y = conv_norm(y.relu() if i > 1 else y, f"{block}.conv{i}", f"{block}.bn{i}", step)
        if f"{block}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


@pytest.mark.parametrize("name", [RESNET18, RESNET50])
def test_logits_match_pytorch(name):
    from safetensors.torch import load_file

    rows, weights = expected_rows()[::15], load_file(hub_file(name))
    preprocess = wg.models.Pretrained(name).preprocessing
    images = wg.stack([preprocess(read_image(PHOTOS / row["file"])) for row in rows])
    with wg.no_grad():
        actual = wg.models.from_pretrained(name)(images).numpy()
    expected = pytorch_resnet(weights, torch.tensor(images.numpy())).numpy()
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 1e-4


def test_the_sample_photos_get_pytorchs_classes_and_probabilities():
    rows = expected_rows()
    hub_file(RESNET18)
    classify = wg.models.Classifier(RESNET18)
    best = [classify(PHOTOS / row["file"], top=1)[0] for row in rows]
    assert len(best) == 60
    assert [each.label for each in best] == [int(row["resnet18_class"]) for row in rows]
    np.testing.assert_allclose(
        [each.probability for each in best],
        [float(row["resnet18_probability"]) for row in rows],
        atol=1e-4,  # the table has four decimals
    )
    assert best[0].name.startswith("tench")
