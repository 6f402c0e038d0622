"""Which samples `wingrad train` trains and validates on, in a new run and in a resumed one."""

import json
import os
from collections import Counter
from itertools import count
from pathlib import Path

import pytest
from models.published import write_model
from PIL import Image

import wingrad as wg
from wingrad.distribute import Strategy
from wingrad.recipes import Settings, folder, photos
from wingrad.recipes.preparing import task_for
from wingrad.recipes.splitting import choose_split


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    recipe = {"input_size": [3, 32, 32]}
    return str(write_model(tmp_path_factory.mktemp("start"), pretrained_cfg=recipe))


def draw(path, shade, format=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(path, format)


def fill(folders, each=1):
    shades = count()
    for name in folders.split():
        for number in range(each):
            draw(f"photos/{name}/{number}.bmp", next(shades))


def task_of(data, **settings):
    return task_for(Path(data), Settings(**settings), Strategy())[0]


def texts(part):
    return [text for text, _ in part]


def paths(part):
    return [part.dataset.samples[index][0] for index in part.indices]


@pytest.mark.parametrize(
    ("folders", "training", "validation", "unused"),
    [
        ("training_set/a training_set/b test_set/a test_set/b", "training_set", "test_set", None),
        ("Training/a Training/b Testing/a", "Training", "Testing", None),
        ("PetsTrain/a PetsTrain/b PetsVal/a PetsVal/b", "PetsTrain", "PetsVal", None),
        ("train/train/a train/train/b val/val/a", "train/train", "val/val", None),
        ("train/a train/b val/a test/a", "train", "val", "test"),
        ("train/a train/b test", "train", None, "test"),
        ("train bus", "", None, None),
    ],
)
def test_a_folder_that_is_split_already(recwarn, start, folders, training, validation, unused):
    fill(folders)
    samples = photos.read(Path("photos"), Settings(model=start))
    assert Path(samples.data.root) == Path("photos", training)
    assert samples.data.classes == (["a", "b"] if training else ["bus", "train"])
    assert (samples.validation and samples.validation.root) == (
        validation and f"photos/{validation}"
    )
    left_out = [str(each.message).partition("left out: ")[2] for each in recwarn]
    assert left_out == ([f"photos/{unused}"] if unused else [])


@pytest.mark.parametrize("folders", ["cat/day cat/night dog/Day dog/Night", "test train"])
def test_folders_that_may_be_splits_or_classes_need_a_word_from_the_user(wingrad, start, folders):
    fill(folders)
    status, _, error = wingrad("train", "photos", "-o", "out", "--model", start)
    assert status == 2 and "look like splits" in error and "--nested" in error
    assert task_of("photos", model=start, nested=True).classes == sorted(os.listdir("photos"))


def write_regions(*more):
    labels = ["EU", "NA", "APAC", *more] * 6
    Path("t.csv").write_text("text,label\n" + "".join(f"{n},{x}\n" for n, x in enumerate(labels)))


def test_a_class_that_reads_like_a_placeholder_is_named_once(wingrad):
    write_regions("#N/A")
    command = ("train", "t.csv", "-o", "out", "--epochs", 1, "--json")
    status, _, error = wingrad(*command)
    assert status == 2 and "--class NA " in error
    status, _, error = wingrad(*command, "--class", "NA")
    assert status == 2 and "missing on line 5 " in error and "--class '#N/A'" in error
    both = ("--class", "NA", "--class", "#N/A")
    job = json.loads(wingrad(*command, *both, "--estimate")[1])
    assert job["run"].endswith("--class '#N/A' --class NA")
    for options in (both, ["--resume"], ["--resume", *both]):
        assert json.loads(wingrad(*command, *options)[1])["classes"] == ["#N/A", "APAC", "EU", "NA"]
    error = wingrad(*command, "--resume", "--class", "NA")[2]
    assert "began with --class '#N/A' --class NA" in error


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_a_row_stay_on_one_side(seed):
    spellings = ("film {}!", "film {}!", "Film  {} !")
    rows = [f"{each.format(n)},{'ab'[n % 2]}" for each in spellings for n in range(100)]
    Path("t.csv").write_text("\n".join(["text,label", *rows, "film 0!,b"]))
    task = task_of("t.csv", seed=seed)
    trained, held_out = (
        {text.split()[1].strip("!") for text in texts(part)}
        for part in (task.training, task.validation)
    )
    assert not trained & held_out and len(task.training) + len(task.validation) == 301
    assert all(13 <= size <= 15 for size in Counter(label for _, label in task.validation).values())


def test_a_large_group_of_copies_neither_floods_validation_nor_empties_a_class():
    identities = ["ok"] * 90 + [*range(10)] + ["x"] * 30 + ["y"] * 20 + ["z"] * 50
    held_out = choose_split([0] * 100 + [1] * 50 + [2] * 50, identities, Settings()).held_out
    assert held_out == [*range(90, 100), *range(130, 150)]


def test_copies_of_a_photo_stay_on_one_side_in_any_format(start):
    for shade in range(20):
        for suffix in ("bmp", "png"):
            draw(f"photos/{'ab'[shade % 2]}/{shade}.{suffix}", shade)
    task = task_of("photos", model=start, validation_split=0.3)
    trained, held_out = (
        {Path(x).stem for x in paths(part)} for part in (task.training, task.validation)
    )
    assert (len(trained), len(held_out), trained & held_out) == (14, 6, set())


def test_what_a_validation_set_shares_with_training_is_left_out_of_it(start):
    Path("t.csv").write_text("text,label\none,a\ntwo,b\n")
    Path("v.csv").write_text("text,label\nthree,a\nTwo,b\n")
    with pytest.warns(UserWarning, match="1 of the 2 samples to validate on are copies"):
        task = task_of("t.csv", validation="v.csv")
    assert (texts(task.training), texts(task.validation)) == (["one", "two"], ["three"])
    fill("train/a train/b val/a")
    draw("photos/val/a/copy.png", 0)
    with pytest.warns(UserWarning, match="1 of the 2 samples"):
        assert paths(task_of("photos", model=start).validation) == ["photos/val/a/0.bmp"]


def test_swapped_photos_of_the_same_sizes_are_other_data(wingrad, start):
    fill("a b", each=2)
    command = ("-o", "out", "--model", start, "--epochs", 1, "--size", 32, "--resume")
    assert wingrad("train", "photos", *command)[0] == 0
    Path("photos").rename("moved")
    assert wingrad("train", "moved", *command)[0] == 0
    for old, new in ("ax", "ba", "xb"):
        Path("moved", old).rename(Path("moved", new))
    status, _, error = wingrad("train", "moved", *command)
    assert status == 2 and "not the data" in error


def resumed_from_format_1(data, fingerprint, **settings):
    """The fingerprints and the splits in these tests are those that 0.1 gave."""
    Path("out").mkdir(exist_ok=True)
    record = {"format": 1, "settings": settings, "used": {"epochs": 1}, "data": fingerprint}
    Path("out/run.json").write_text(json.dumps(record))
    settings, earlier = folder.settings_for(Path("out"), Settings(), resume=True)
    return task_for(Path(data), settings, Strategy(), earlier)[0]


def write_joined_table():
    rows = "".join(f"film {number % 5},{'ab'[number % 2]}\n" for number in range(20))
    Path("t.csv").write_text(f"\ufefftext,label\n{rows}\ufefftext,label\nplot,NULL\n", "utf-8")


def test_a_table_of_format_1_keeps_its_rows_and_its_split():
    write_joined_table()
    fingerprint = "c00351ebbb46d03f6f2de0f780b10269f0227425e6503ad0f0f6a95ba5691410"
    task = resumed_from_format_1("t.csv", fingerprint)
    assert task.classes == ["NULL", "a", "b", "label"]
    assert (len(task.training), task.validation.indices) == (20, [10, 19])
    with pytest.raises(wg.FileError, match="not the data"):
        resumed_from_format_1("t.csv", fingerprint[::-1])


def write_split_photos():
    fill("training_set/a training_set/b test_set/a test_set/b", each=5)
    draw("photos/test_set/a/IMG_4", 99, "JPEG")


def test_photos_of_format_1_keep_their_files_their_classes_and_their_split(start):
    write_split_photos()
    fingerprint = "503c62df73d7130c244bb0af7a9f4a7d4f2a3a53ab555ac113634f68dcc23670"
    task = resumed_from_format_1("photos", fingerprint, model=start)
    assert task.classes == ["test_set", "training_set"]
    assert (len(task.training), task.validation.indices) == (18, [4, 19])
