import shutil

import numpy as np
import pytest
from huggingface_hub import constants
from models.published import write_config, write_model
from PIL import Image

import wingrad as wg
from wingrad.errors import ArgumentError, FileError
from wingrad.models import Classifier, Pretrained, from_pretrained


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_folder_loads_in_eval_mode(original):
    model = from_pretrained(original)
    assert not any(module.training for module in model.modules())
    assert model(wg.ones(1, 3, 32, 32)).tolist() == [[0, 2, 1]]


@pytest.mark.parametrize("classes", [3, 7])
def test_num_classes_replaces_only_the_head(original, classes):
    saved = wg.load(original / "model.safetensors")
    weights = from_pretrained(original, num_classes=classes).state_dict()
    changed = {key for key in saved if not np.array_equal(saved[key].numpy(), weights[key].numpy())}
    assert changed == {"fc.weight", "fc.bias"}
    assert weights["fc.weight"].shape == (classes, 512)


@pytest.mark.parametrize(
    "more", [{}, {"output_stride": 32, "drop_path_rate": 0.1, "norm_layer": None, "cardinality": 1}]
)
def test_the_arguments_that_timm_records_are_taken(folder, more):
    write_config(folder, model_args={"in_chans": 3, "num_classes": 3, "global_pool": "avg", **more})
    assert from_pretrained(folder)(wg.ones(1, 3, 32, 32)).tolist() == [[0, 2, 1]]


def test_a_model_without_a_head_gives_features_or_takes_a_new_one(folder):
    whole, photos = from_pretrained(folder), wg.randn(2, 3, 32, 32)
    whole.fc = wg.nn.Identity()
    wg.save(whole.state_dict(), folder / "model.safetensors")
    write_config(folder, num_classes=0, model_args={"num_classes": 0})
    assert wg.equal(from_pretrained(folder)(photos), whole(photos))
    assert from_pretrained(folder, num_classes=4)(photos).shape == (2, 4)
    with pytest.raises(ArgumentError, match="has no head"):
        Classifier(folder)


def test_num_classes_must_be_positive(original):
    with pytest.raises(ArgumentError, match="num_classes"):
        from_pretrained(original, num_classes=0)


@pytest.mark.parametrize(
    ("config", "names"),
    [
        ({}, None),
        ({"label_names": ["猫", "b", "c"]}, ["猫", "b", "c"]),
        ({"label_names": {"0": "a", "2": "c"}}, ["a", "1", "c"]),
        ({"label_names": ["a", "b", "c"], "label_descriptions": {"b": "bee"}}, ["a", "bee", "c"]),
    ],
)
def test_class_names_come_from_the_config(tmp_path, config, names):
    assert Pretrained(write_config(tmp_path, **config)).class_names() == names


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnet50s"}, "resnet50s.*supported: most of ResNet"),
        ({"architecture": None}, "no timm architecture"),
        ({"model_args": {"act_layer": "silu"}}, "model_args"),
        ({"model_args": {"output_stride": 8}}, "output_stride = 8"),
        ({"model_args": {"global_pool": ""}}, "global_pool"),
        ({"model_args": {"in_chans": 1}}, "in_chans"),
        ({"model_args": {"num_classes": 5}}, "num_classes = 5"),
        ({"model_args": {"unheard_of": 1}}, "unheard_of"),
        ({"global_pool": "max"}, "global_pool"),
        ({"num_classes": "ten"}, "num_classes"),
        ({"label_names": ["one"]}, "each of the 3 classes"),
        ({"pretrained_cfg": {"input_size": [1, 28, 28]}}, "input_size"),
        ({"pretrained_cfg": {"crop_mode": "corner"}}, "crop_mode"),
        ({"pretrained_cfg": {"crop_pct": 0}}, "crop_pct"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(tmp_path, config, message):
    with pytest.raises(FileError, match=f"config.json of {tmp_path}.*{message}"):
        from_pretrained(write_config(tmp_path, **config))


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: cut(f / "config.json"), "config.json as JSON"),
        (lambda f: (f / "config.json").write_text("[]"), "JSON object"),
        (lambda f: cut(f / "model.safetensors"), "model.safetensors"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "pickle.*convert"),
        (lambda f: write_config(f, architecture="resnet34"), "does not hold the resnet34"),
        (lambda f: write_config(f, num_classes=5), "does not hold the resnet18 with 5 classes"),
    ],
)
def test_a_damaged_folder_is_explained(folder, damage, message):
    damage(folder)
    with pytest.raises(FileError, match=message):
        from_pretrained(folder)


@pytest.mark.parametrize("name", ["", "resnet18", "./absent", "/absent/model", "a/b/c", __file__])
def test_what_cannot_be_a_model_is_explained(name):
    with pytest.raises(FileError, match="a hub name, such as"):
        from_pretrained(name)


def test_without_a_network_the_cache_serves(original, offline_cache):
    repository, commit = offline_cache / "models--someone--tiny", "0" * 40
    shutil.copytree(original, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert from_pretrained("someone/tiny").fc.bias.tolist() == [0, 2, 1]


@pytest.mark.usefixtures("offline_cache")
def test_without_a_network_or_a_cache_the_error_says_what_is_needed():
    with pytest.raises(FileError, match=r"someone/tiny is not in the cache.*network.*folder"):
        from_pretrained("someone/tiny")


@pytest.mark.usefixtures("offline_cache")
def test_without_imagenets_names_classes_get_numbers(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    write_model(tmp_path, bias=[float(label == 17) for label in range(1000)])
    with pytest.warns(UserWarning, match="numbers in place of names"):
        classify = Classifier(tmp_path)
    assert classify(tmp_path / "photo.png")[0].name == "class 17"


def test_diverged_weights_give_no_class(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    with pytest.raises(FileError, match="not finite"):
        Classifier(write_model(tmp_path, bias=[0.0, float("nan")]))(tmp_path / "photo.png")
