import json

import numpy as np
import pytest
from PIL import Image

import wingrad as wg
from wingrad import nn
from wingrad.cli import main

COLOUR = np.array([255, 51, 0])


@pytest.fixture
def wingrad(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder with a few models, photos and arrays."""
    monkeypatch.chdir(tmp_path)
    x = wg.ones(1, 3, 8, 8)
    means = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    wg.onnx.export(means, (x,), "means.onnx", input_names=["image.1"], output_names=["file"])
    wg.onnx.export(nn.ReLU(), (x,), "relu.onnx")
    wg.onnx.export(lambda a, b: a - b, (wg.ones(2, dtype=wg.int32),) * 2, "minus.onnx")
    Image.new("RGB", (12, 9), tuple(COLOUR)).save("photo.png")
    np.save("a.npy", [5, 7])
    np.savez("ba.npz", b=[1, 2], a=[5, 7])

    def invoke(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, *capsys.readouterr()

    return invoke


@pytest.mark.parametrize(("inputs", "expected"), [("ba.npz", [4, 5]), ("a.npy a.npy", [0, 0])])
def test_arrays_go_by_name_or_in_order(wingrad, inputs, expected):
    status, out, _ = wingrad(f"run minus.onnx {inputs} -o out.npz --json")
    assert status == 0
    assert json.loads(out)["outputs"] == [{"name": "output", "dtype": "int32", "shape": [2]}]
    assert np.load("out.npz")["output"].tolist() == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        ("--pixels signed", COLOUR / 127.5 - 1),
        ("--pixels raw --bgr", COLOUR[::-1]),
    ],
)
def test_photos_are_scaled_and_their_outputs_joined(wingrad, options, expected):
    assert wingrad(f"run means.onnx photo.png photo.png -o out.npz {options}")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["file"], [expected] * 2, atol=1e-5)


def test_outputs_replace_only_outputs(wingrad, tmp_path):
    (tmp_path / "notes.npz").write_text("mine")
    for name in ("ba.npz", "notes.npz"):
        before = (tmp_path / name).read_bytes()
        status, _, err = wingrad(f"run absent.onnx a.npy a.npy -o {name}")  # before the work
        assert status == 2 and f"will not replace {name}" in err
        assert (tmp_path / name).read_bytes() == before
    assert wingrad("run minus.onnx a.npy a.npy -o out.npz")[0] == 0
    assert wingrad("run minus.onnx ba.npz -o out.npz")[0] == 0
    assert np.load("out.npz")["output"].tolist() == [4, 5]


@pytest.mark.parametrize("text", ["rosé\ngreen\nblue", "\ufeffrosé \r\ngreen\r\nblue\r\n\r\n"])
def test_labels_name_the_classes(wingrad, tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    status, out, err = wingrad("run means.onnx absent.png photo.png --labels labels.txt --json")
    missing, found = json.loads(out)["photos"]
    assert [each["name"] for each in found["predictions"]] == ["rosé", "green", "blue"]
    assert status == 2
    assert "absent.png" in missing["error"]
    assert "absent.png" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent.onnx a.npy", "No such file"),
        ("run minus.onnx a.npy", "the files hold 1"),
        ("run minus.onnx a.npy photo.png", "either arrays or photos"),
        ("run minus.onnx a.npy large.npy", "cannot hold the value 4294967296"),
        ("run minus.onnx ba.npz -o ./ba.npz", "overwrite an input"),
        ("run minus.onnx photo.png", "not one batch of images"),
        ("run means.onnx photo.png --size 16", "leave out --size"),
        ("run means.onnx photo.png --labels two.txt", "has 2 names"),
        ("run means.onnx photo.png --labels empty.txt", "one name on each line"),
        ("run means.onnx photo.png --labels utf16.txt", "UTF-16 text, not UTF-8"),
        ("run relu.onnx photo.png --labels two.txt", "for a classifier"),
        ("graph means.onnx --size 16", "leave out --size"),
        ("bench means.onnx --peer ncnn", "runs no ONNX files"),
        ("bench means.onnx --network resnet18", "not for ONNX files"),
    ],
)
def test_bad_input_is_a_message_and_status_2(wingrad, tmp_path, line, cause):
    np.save("large.npy", [0, 1 << 32])
    (tmp_path / "two.txt").write_text("cat\ndog\n")
    (tmp_path / "empty.txt").touch()
    (tmp_path / "utf16.txt").write_text("red\ngreen\nblue\n", "utf-16")
    status, _, err = wingrad(line)
    assert status == 2
    assert cause in err


@pytest.mark.parametrize("options", ["--batch 2", "-i photo.png -i photo.png --no-optimize"])
def test_the_graph_has_the_models_input_names(wingrad, options):
    first, *_, last = json.loads(wingrad(f"graph means.onnx {options} --json")[1])["nodes"]
    assert first["outputs"] == [{"name": "image.1", "dtype": "float32", "shape": [2, 3, 8, 8]}]
    assert last["outputs"][0]["shape"] == [2, 3]


def test_bench_times_a_file_on_a_photo(wingrad):
    status, out, _ = wingrad("bench means.onnx -i photo.png -p onnxruntime --seconds 0 --json")
    [result] = json.loads(out)["results"]
    verdicts = {timing["runtime"]: timing["correct"] for timing in result["timings"]}
    assert (status, verdicts) == (0, {"wingrad": True, "onnxruntime": True})
