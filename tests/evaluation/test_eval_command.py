"""`wingrad eval`, and the end of `wingrad train`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli.test_train import QUICK
from models.published import PHOTOS, RESNET18, expected_rows, hub_file
from models.test_onnx_backbone import TRUNK
from models.test_onnx_backbone import write as write_backbone
from onnx import TensorProto, helper, save
from PIL import Image

from wingrad import recipes
from wingrad.recipes.evaluating import summary

COLOURS = ["red", "green", "blue"]
WORDS = {"good": "great", "bad": "dull"}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report(wingrad):
    def run(*arguments):
        status, out, errors = wingrad("eval", *arguments, "--json", "--threads", 1)
        assert status == 0, errors
        return json.loads(out)

    return run


@pytest.fixture
def colours():
    """The arguments for a model that names a photo's strongest channel."""
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        for name, shape in (("x", [3, 8, 8]), ("y", [3]))
    ]
    node = helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    graph = helper.make_graph([node], "colours", ports[:1], ports[1:])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), "colours.onnx")
    Path("labels.txt").write_text("\n".join(COLOURS))
    return "--labels", "labels.txt", "colours.onnx"


def write_photos(root, **shown):
    for name, colours in shown.items():
        Path(root, name).mkdir(parents=True)
        for number, colour in enumerate(colours):
            Image.new("RGB", (8, 8), colour).save(f"{root}/{name}/{number}.png")


def rows(numbers):
    return [f"film {at} was {word},{label}" for at in numbers for label, word in WORDS.items()]


def write_table(path, lines, header="text,label"):
    Path(path).write_text("\n".join([header, *lines]))
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    table = write_table(folder / "reviews.csv", rows(range(10)))
    settings = recipes.Settings(epochs=1, validation_split=0.2, batch_size=16)
    return folder / "model", table, recipes.train(table, folder / "model", settings)


def kinds(report):
    return {each["kind"] for each in report["findings"]}


def test_data_with_some_of_the_classes_and_unreadable_photos(wingrad, report, colours):
    write_photos("data", Blue=["blue", "blue", "green"], red=["red"], empty=[])
    Path("data/red/cut.jpg").write_bytes(b"\xff\xd8\xff")
    Path("data/red/phone.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    Path("data/red/notes.txt").write_text("no sample")
    result = report(*colours, "data")
    assert result["confusion"] == [[1, 0, 0], [0, 0, 0], [0, 1, 2]] and result["samples"] == 4
    assert [Path(each["input"]).name for each in result["unreadable"]] == ["cut.jpg", "phone.heic"]
    assert result["mistakes"][0]["input"] == "data/Blue/2.png" and result["exposure"] is None
    status, out, errors = wingrad("eval", *colours, Path("data").resolve(), "-o", "a.html")
    assert status == 0 and "2 of the 6 photos could not be judged" in out and "cut.jpg" in errors
    assert "is unknown" in out and Path.cwd().name not in Path("a.html").read_text()


def test_numbered_classes_and_the_test_split(wingrad, colours):
    for split, colour in (("train", "red"), ("val", "red"), ("test", "blue")):
        write_photos(f"data/{split}", **{"2": [colour]})
    status, out, errors = wingrad("eval", *colours, "data")
    assert status == 0 and "judging data/test" in errors
    assert "\naccuracy 100.0%" in out and "2 is 'blue'" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("other", "no class 'pink'. The data's classes are 'pink', 'red', and the model's are 're"),
        ("absent", "there is no absent"),
        ("data/red", "has no class folders"),
        ("splits", "look like splits"),
        ("labels.txt", "the model takes photos"),
        ("data --text-column a", "--text-column does not apply"),
        ("data --void 0", "--void does not apply"),
        ("data --labels two.txt", "--labels has 2 lines, but the model has 3"),
        ("data --run data", "holds no run"),
        ("data -o scores.csv", "must end in .html"),
        ("data -o mine.html", "will not replace"),
    ],
)
def test_bad_input(wingrad, colours, arguments, message):
    for root in ("data", "splits/val", "splits/test"):
        write_photos(root, red=["red"])
    write_photos("other", red=["red"], pink=["red"])
    Path("two.txt").write_text("red\ngreen")
    Path("mine.html").write_text("<p>mine")
    status, out, errors = wingrad("eval", *colours, *arguments.split())
    assert (status, out) == (2, "") and message in errors


def test_its_own_data_is_judged_as_at_the_end_of_training(report, trained):
    model, table, run = trained
    result, expected = report(model, table, "-o", "a.html"), summary(run.evaluation)
    assert result["exposure"] == {"trained": 0, "validated": 4, "left_out": 16}
    assert result["classes"] == expected["classes"] and result["accuracy"] == run.val_accuracy
    for page in (Path("a.html"), model / "report.html"):
        text = page.read_text()
        assert "chose its best epoch" in text and "weights of epoch 1" in text
        assert model.parent.name not in text


def test_training_samples_are_found_in_changed_data(report, trained):
    model, *_ = trained
    changed = [row.replace("film", "Film ") for row in rows(range(12, -1, -1))]
    write_table("grown.csv", changed, "words,verdict")
    columns = "--text-column", "words", "--label-column", "verdict"
    shutil.copy(model / "model.onnx", "copy.onnx")
    for source in (model, model / "model.onnx"):
        result = report(source, "grown.csv", *columns)
        assert result["samples"] == 10 and "trained_on" not in kinds(result)
    result = report(model, "grown.csv", *columns, "--all")
    assert result["samples"] == 26 and result["exposure"]["trained"] == 16
    assert "trained_on" in kinds(result)


def test_nothing_but_training_samples_is_no_test(report, trained):
    model, *_ = trained
    held_out = json.loads((model / "run.json").read_text())["held_out"]
    write_table("seen.csv", [row for at, row in enumerate(rows(range(10))) if at not in held_out])
    result = report(model, "seen.csv")
    assert result["samples"] == 16 and result["findings"][0]["kind"] == "trained_on"


@pytest.mark.slow
def test_a_model_that_is_tuned_again_remembers_what_it_has_learnt(wingrad, report):
    def write_shades(root, shades):
        write_photos(root, red=[(x, 0, 0) for x in shades], blue=[(0, 0, x) for x in shades])

    def train(data, out, model, *options):
        run = wingrad("train", data, "-o", out, "--model", model, *QUICK, *options, "--json")
        assert run.status == 0, run.err
        return json.loads(run.out)["evaluation"], run.err

    for name, shades in {"old": (1, 2, 3), "grown": (1, 2, 3, 4), "new": (5, 6)}.items():
        write_shades(name, shades)
    write_backbone(Path("start.onnx"), TRUNK + "y = Gemm(flat, m, b)")
    train("old", "first", "start.onnx", "--validation-split", 0)
    train("new", "second", "first/model.onnx", "--validation", "grown")
    assert report("second", "grown")["exposure"] == {"trained": 0, "validated": 2, "left_out": 6}
    evaluation, errors = train("grown", "third", "first", "--validation-split", 0.5)
    assert evaluation["samples"] == 2 and "was trained on 6 of these" in errors


def test_a_folder_of_the_first_release_knows_only_its_own_data(report):
    shutil.unpack_archive(Path(__file__).parents[1] / "release/0.1.tar.xz", ".", filter="data")
    header, *lines = Path("sentences.csv").read_text().splitlines()
    result = report("trained", "sentences.csv")
    assert result["exposure"]["left_out"] + result["exposure"]["trained"] > len(lines) / 2
    assert report("trained", write_table("fewer.csv", lines[1:], header))["exposure"] is None


def write_scenes(root, numbers, values, names):
    for folder in ("images", "masks"):
        Path(root, folder).mkdir(parents=True)
    Path(root, "labels.txt").write_text("\n".join(names))
    for number in numbers:
        classes = np.zeros((24, 30), int)
        classes[2:9, number : number + 8], classes[12:20, 5:15], classes[0] = 1, 2, 3
        pixels = np.array([[0, 0, number], [255, 0, 0], [0, 255, 0], [0, 0, 0]], np.uint8)
        Image.fromarray(pixels[classes]).save(f"{root}/images/{number}.png")
        Image.fromarray(np.array(values, np.uint8)[classes]).save(f"{root}/masks/{number}.png")


@pytest.mark.slow
def test_masks_are_matched_by_name_too(wingrad, report):
    write_scenes("data", range(12), [0, 1, 2, 255], ["sky", "kite", "tree"])
    status, out, errors = wingrad("train", "data", "-o", "model", "--epochs", 1, "--json")
    assert status == 0, errors
    assert report("model", "data")["classes"] == json.loads(out)["evaluation"]["classes"]
    write_scenes("new", range(12, 15), [0, 1, 2, 255], ["sky", "kite", "tree"])
    write_scenes("splits/train", [0], [0, 2, 1, 255], ["sky", "tree", "kite"])
    write_scenes("splits/test", range(12, 15), [0, 2, 1, 255], ["sky", "tree", "kite"])
    result = report("model", "new", "-o", "a.html")
    assert [each["support"] for each in result["classes"]] == [3 * 554, 3 * 56, 3 * 80]
    assert report("model", "splits")["confusion"] == result["confusion"]
    Path("new/images/12.png").write_bytes(b"damaged")
    Path("new/masks/13.png").write_bytes(b"damaged")
    result = report("model", "new")
    assert result["samples"] == 1 and len(result["unreadable"]) == 2


@pytest.mark.slow
def test_a_published_model_scores_what_it_does_in_pytorch(report):
    expected = expected_rows()
    hub_file(RESNET18)
    for row in expected:
        Path("data", row["true_class"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(PHOTOS / row["file"], Path("data", row["true_class"]))
    result = report(RESNET18, "data", "-o", "a.html")
    wrong = {row["file"]: row for row in expected if row["true_class"] != row["resnet18_class"]}
    assert result["accuracy"] == 1 - len(wrong) / len(expected) and result["confusion"] is None
    assert {Path(each["input"]).name: each["probability"] for each in result["mistakes"]} == {
        name: pytest.approx(float(row["resnet18_probability"]), abs=1e-3)
        for name, row in wrong.items()
    }
