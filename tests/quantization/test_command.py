"""`wingrad quantize`, and `wingrad run` on what it writes."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from models.published import hub_file, write_config
from PIL import Image

import wingrad as wg
from wingrad import nn, recipes
from wingrad.data.tables import read_texts

WORDS = {"good": ("great", "fine", "lovely"), "bad": ("dull", "awful", "weak")}
THINGS = ("film", "plot", "cast", "end", "score", "set", "book", "play", "song", "show")
SENTENCES = [
    (f"The {thing} was {'so ' * (len(thing) % 3)}{word}", label)
    for label, words in WORDS.items()
    for word in words
    for thing in THINGS
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wingrad.recipes.quantizing.pipeline._TIMING_SECONDS", 0)


@pytest.fixture
def quantize(wingrad, capsys):
    """The report of a run that succeeds, and what it has said on the way."""

    def run(model, data, *options):
        capsys.readouterr()
        status, out, notes = wingrad(
            "quantize", model, "--data", data, "-o", "int8.onnx", "--json", *options
        )
        assert status == 0, notes
        onnx.checker.check_model("int8.onnx", full_check=True)
        return json.loads(out), notes

    return run


def write_photos(classes=("blue", "red"), count=30):
    random = np.random.default_rng(0)
    for name in classes:
        Path("photos", name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 100, (8, 8, 3), np.uint8)
            pixels[..., 0 if name == "red" else 2] += 150
            Image.fromarray(pixels).save(f"photos/{name}/{number}.png")


def write_colour_model(**options):
    """Class 0 for the first channel, and class 1 for the last."""
    model = torch.nn.Sequential(
        *(torch.nn.Conv2d(3, 2, 1, bias=False), torch.nn.BatchNorm2d(2), torch.nn.ReLU()),
        *(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()),
    )
    model[0].weight.data = torch.tensor([[1.0, 0, -1], [-1, 0, 1]]).view(2, 3, 1, 1)
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(
            model.eval(), torch.zeros(1, 3, 8, 8), "colour.onnx", dynamo=False, **options
        )


def write_linear(samples=96):
    model = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 4))
    wg.onnx.export(model, (x := wg.randn(samples, 6),), "float.onnx", dynamic_batch=True)
    np.save("x.npy", x.numpy())
    return x.numpy(), model(x).argmax(1).numpy()


def write_table(path="reviews.csv"):
    Path(path).write_text("\n".join(["text,label", *map(",".join, SENTENCES)]))


def top_names(wingrad, *inputs):
    status, out, notes = wingrad("run", "int8.onnx", *inputs, "--json")
    assert status == 0, notes
    results = json.loads(out)
    return [x["predictions"][0]["name"] for x in results.get("photos") or results["sentences"]]


@pytest.mark.parametrize("opset", [11, 17])
def test_photos_give_a_file_that_remembers_classes_and_colours(wingrad, quantize, opset):
    write_photos(), write_colour_model(opset_version=opset, do_constant_folding=False)
    report, notes = quantize("colour.onnx", "photos", "--pixels", "unit", "--bgr")
    assert (report["metric"], report["met"], report["score"]["after"]) == ("accuracy", True, 100)
    assert report["samples"] == {"calibrating": 20, "guiding": 20, "judging": 20}
    assert report["bytes"]["after"] == Path("int8.onnx").stat().st_size
    assert "BGR, 8x8, scaled to 0..1" in notes and "give more samples" in notes
    assert top_names(wingrad, "photos/red/0.png", "photos/blue/0.png") == ["red", "blue"]
    (y,) = (session := onnxruntime.InferenceSession("int8.onnx")).run(
        None,
        {session.get_inputs()[0].name: np.float32([0.8, 0, 0.1]).repeat(64).reshape(1, 3, 8, 8)},
    )
    np.testing.assert_allclose(y, [[0.7, 0]], atol=0.02)


def test_classes_are_matched_by_name_or_else_left_out(quantize):
    write_photos(), write_colour_model()
    assert "accuracy is only 0.0%" in quantize("colour.onnx", "photos")[1]
    Path("names.txt").write_text("Red\nBlue\n")
    assert quantize("colour.onnx", "photos", "--labels", "names.txt")[0]["score"]["before"] == 100
    Path("names.txt").write_text("warm\ncold\n")
    report, notes = quantize("colour.onnx", "photos", "--labels", "names.txt")
    assert report["metric"] == "agreement" and "the labels are left out" in notes
    for photo in list(Path("photos").glob("*/*")):
        photo.rename(f"photos/{photo.parent.name}{photo.name}")
    assert quantize("colour.onnx", "photos")[0]["metric"] == "agreement"


def test_arrays_with_labels_or_without(wingrad, quantize):
    x, labels = write_linear()
    np.savez("data.npz", features=x.astype(float), labels=labels)
    report, _ = quantize("float.onnx", "data.npz", "--max-drop", 20)
    assert (report["metric"], report["score"]["before"]) == ("accuracy", 100)
    first = Path("int8.onnx").read_bytes()
    status, out, _ = wingrad(*"quantize float.onnx --data x.npy -o int8.onnx --max-drop 20".split())  # noqa: SIM905
    assert status == 0 and Path("int8.onnx").read_bytes() == first
    assert all(each in out for each in ("size", " ms", "agreement on 32 samples", "█" * 30))
    report, _ = quantize("float.onnx", "x.npy", "--metric", "similarity", "--plot", "errors.svg")
    assert 99.5 < report["score"]["after"] < 100 and "<svg" in Path("errors.svg").read_text()


def test_a_target_that_cannot_be_met_leaves_the_best_model(wingrad):
    write_linear()
    source = Path("float.onnx").read_bytes()
    options = "--metric", "similarity", "--max-drop", 0, "--max-float", 1, "--json"
    status, out, notes = wingrad(
        "quantize", "float.onnx", "--data", "x.npy", "-o", "o.onnx", *options
    )
    report = json.loads(out)
    assert (status, report["met"]) == (1, False) and "o.onnx is the best model found" in notes
    best = max(report["trials"], key=lambda trial: trial["after"])
    assert sum(layer["is_float"] for layer in report["layers"]) == best["float_layers"] == 1
    assert wingrad("run", "o.onnx", "x.npy")[0] == 0 and Path("float.onnx").read_bytes() == source


@pytest.mark.slow
def test_a_trained_folder_of_sentences(wingrad, quantize):
    write_table()
    recipes.train("reviews.csv", "sentiment", recipes.Settings(epochs=3))
    Path("plain.txt").write_text("\n".join(text for text, _ in SENTENCES))
    assert quantize("sentiment/model.onnx", "plain.txt")[0]["metric"] == "agreement"
    report, _ = quantize("sentiment", "reviews.csv")
    assert (
        report["metric"] == "accuracy"
        and report["bytes"]["after"] < 0.3 * report["bytes"]["before"]
    )
    assert top_names(wingrad, "The end was awful", "The film was lovely") == ["bad", "good"]


def test_a_transformer_s_tokenizer_and_classes_are_found_beside_it(wingrad, quantize):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS["good"], *WORDS["bad"]]
    table, head = nn.Embedding(len(words), 2), nn.Linear(2, 2)
    table.weight.data = wg.tensor([[0, 9.0]] + [[0, 0]] * 3 + [[1, 0]] * 3 + [[0, 1]] * 3)
    head.weight.data, head.bias.data = wg.eye(2), wg.zeros(2)

    def model(attention_mask, input_ids):
        return head((table(input_ids) * attention_mask[..., None]).sum(1))

    Path("bert/onnx").mkdir(parents=True)
    axes = dict.fromkeys(("attention_mask", "input_ids"), {0: "batch", 1: "length"})  # noqa: RUF024
    wg.onnx.export(model, (wg.ones(2, 3).long(),) * 2, "bert/onnx/model.onnx", dynamic_axes=axes)
    write_table()
    arguments = "quantize", "bert/onnx/model.onnx", "--data", "reviews.csv", "-o", "int8.onnx"
    status, _, notes = wingrad(*arguments)
    assert status == 2 and "give --tokenizer" in notes
    Path("bert/vocab.txt").write_text("\n".join(words) + "\n")
    Path("bert/config.json").write_text(json.dumps({"id2label": {"0": "GOOD", "1": "BAD"}}))
    for source in ("bert", "bert/onnx/model.onnx"):
        assert quantize(source, "reviews.csv")[0]["score"]["after"] == 100
    assert top_names(wingrad, "AWFUL!", "fine " * 600) == ["BAD", "GOOD"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '\ufeffOne, two\r\n\r\n"three"\r\n'),
        ("a.csv", 'id;Review\n1;One, two\n2;"""three"""\nid;Review\n'),
        ("a.csv", 'text\nOne, two\n"""three"""\n'),
    ],
)
def test_sentences_without_labels(name, content):
    Path(name).write_bytes(content.encode())
    assert read_texts(name, None, None, "utf-8") == ["One, two", '"three"']


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("float.onnx --data few.npy", "only 47 samples, and calibrating and judging take at least"),
        ("float.onnx --data copies.npy", "only 3 different samples"),
        (
            "float.onnx --data wide.npy",
            "shape (96, 12), but the model takes 'input': float32(batch, 6)",
        ),
        ("float.onnx --data uneven.npz", "give each a row for each sample"),
        ("float.onnx --data from_one.npz", "number them from 0"),
        ("float.onnx --data nan.npy", "not finite"),
        ("float.onnx --data unnamed.npz", "any class numbers as 'labels'"),
        ("float.onnx --data absent", "there is no absent; give a folder"),
        ("float.onnx --data .", "not one batch of images"),
        ("float.onnx --data reviews.csv", "cannot be its data"),
        ("float.onnx --data x.npy --bgr", "--bgr does not apply to arrays"),
        ("float.onnx --data x.npy --metric accuracy", "accuracy needs labels"),
        ("float.onnx --data x.npy --max-drop nan", "from 0 to 100"),
        ("float.onnx --data x.npy --plot errors.gif", "must end in .png or .svg"),
        ("float.onnx --data x.npy -o link.onnx", "is the model itself"),
        ("float.onnx --data x.npy -o other.onnx", "will not replace other.onnx"),
        ("float.onnx --data x.npy -o x.npy", "must end in .onnx"),
        ("absent.onnx --data x.npy", "cannot quantise absent.onnx: No such file"),
        (". --data x.npy", "it describes a mobilenetv3, and"),
    ],
)
def test_bad_input_gets_a_remedy_and_changes_nothing(wingrad, tmp_path, arguments, message):
    x, labels = write_linear()
    arrays = {
        "few": x[:47],
        "copies": x[:3].repeat(30, 0),
        "wide": x.repeat(2, 1),
        "nan": np.where(x > 1.5, np.nan, x),
    }
    for name, array in arrays.items():
        np.save(name, array)
    np.savez("uneven", x=x, labels=labels[1:]), np.savez("from_one", x=x, y=labels + 4)
    np.savez("unnamed", x, labels)
    write_table(), write_config(tmp_path, architecture="mobilenetv3")
    Path("link.onnx").symlink_to("float.onnx")
    Path("other.onnx").write_bytes(Path("float.onnx").read_bytes())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, notes = wingrad("quantize", "-o", "int8.onnx", *arguments.split())
    assert status == 2 and message in notes
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_its_own_file_is_not_quantised_again_nor_read_in_a_later_format(wingrad, quantize):
    write_linear()
    quantize("float.onnx", "x.npy", "--max-drop", 20)
    status, _, notes = wingrad("quantize", "int8.onnx", "--data", "x.npy", "-o", "again.onnx")
    assert status == 2 and "already quantised" in notes and "quantise the float model" in notes
    path = Path("int8.onnx")
    path.write_bytes(path.read_bytes().replace(b'"format": 1', b'"format": 2'))
    assert "upgrade Wingrad" in wingrad("run", path, "photo.jpg")[2]


@pytest.mark.slow
def test_a_trained_folder_of_photos_keeps_its_preprocessing(wingrad, quantize, tmp_path):
    write_photos()
    (start := tmp_path / "start").mkdir()
    wg.save(wg.models.resnet18(num_classes=3).state_dict(), start / "model.safetensors")
    recipe = {"input_size": [3, 32, 32], "mean": [0.9, 0.5, 0.1], "std": [0.1, 0.4, 0.3]}
    write_config(start, pretrained_cfg=recipe)
    recipes.train("photos", "colours", recipes.Settings(epochs=3, model=str(start)))
    report, _ = quantize("colours", "photos")
    assert report["bytes"]["after"] < 0.3 * report["bytes"]["before"]
    found, exact = (
        json.loads(wingrad("run", model, "photos/red/0.png", "--json")[1])["photos"][0][
            "predictions"
        ]
        for model in ("int8.onnx", "colours")
    )
    assert found[0] == exact[0] | {"probability": pytest.approx(exact[0]["probability"], abs=0.02)}


@pytest.mark.slow
def test_distilbert_by_its_hub_name(wingrad, quantize):
    hub_file(name := "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    Path("reviews.csv").write_text(
        "\n".join(["text,label", *map(",".join, SENTENCES)])
        .replace("good", "positive")
        .replace("bad", "negative")
    )
    report, _ = quantize(name, "reviews.csv")
    assert report["score"]["after"] == 100 and not any(x["is_float"] for x in report["layers"])
    assert report["bytes"]["after"] < 0.27 * report["bytes"]["before"]
    assert top_names(wingrad, "A tedious mess.", "I loved every minute") == ["NEGATIVE", "POSITIVE"]


def test_all_damaged_photos_are_named_before_any_work(wingrad):
    write_photos(), write_colour_model()
    Path("photos/red/empty.jpg").touch(), Path("photos/blue/text.png").write_text("no photo")
    status, _, notes = wingrad("quantize", "colour.onnx", "--data", "photos", "-o", "int8.onnx")
    assert status == 2 and "empty.jpg" in notes and "text.png" in notes and "calibrate" not in notes


def test_what_the_report_does_not_cover_is_said(quantize):
    recurrent, head, x = nn.LSTM(4, 32, batch_first=True), nn.Linear(32, 1), wg.randn(48, 3, 4)
    wg.onnx.export(lambda x: head(recurrent(x)[0][:, -1]), (x[:1],), "lstm.onnx")
    np.savez("data.npz", x=x.numpy(), labels=np.arange(48) % 2)
    _, notes = quantize("lstm.onnx", "data.npz", "--max-drop", 50)
    assert "LSTM nodes cannot be quantised" in notes and "the labels are left out" in notes
    write_linear()
    assert "give --metric similarity" in quantize("float.onnx", "x.npy", "--max-drop", 20)[1]
