"""`wingrad run` on folders and tables."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from models.tiny_transformers import write
from PIL import Image

import wingrad as wg
from wingrad.models import Classifier, SentenceClassifier
from wingrad.models.predicting import Predictor

NAMES = {"0": "=cat", "1": "-1", "2": "狐"}
PHOTOS = ["photos/10.png", "photos/a/b/é.JPG", "photos/a/no suffix", "photos/z.png"]


@pytest.fixture(autouse=True)
def _models_and_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("resnet"), "resnet")
    write(Path("bert"), "bert")
    random = np.random.default_rng(0)
    Path("photos/a/b").mkdir(parents=True)
    for name in PHOTOS:
        Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8)).save(name, "PNG")


def rows_of(path, encoding="utf-8-sig"):
    with open(path, encoding=encoding, newline="") as file:
        return list(csv.reader(file))


def write_table(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def headless():
    def edit(weights):
        return {key: x for key, x in weights.items() if not key.startswith("classifier")}

    return write(Path("backbone"), "resnet", edit, architectures=["ResNetModel"])


@pytest.mark.parametrize("folder", ["photos", "photos/", "./photos/a/.."])
def test_a_folder_gives_a_row_for_each_photo(wingrad, folder):
    status, out, err = wingrad("run", "resnet", folder, "-o", "out.csv", "--top", 2)
    assert (status, out, err) == (0, "wrote out.csv: 4 rows\n", "")
    header, *rows = rows_of("out.csv")
    assert header == ["file", "prediction", "probability", "prediction_2", "probability_2", "error"]
    assert [os.path.normpath(row[0]) for row in rows] == PHOTOS
    for row, (first, second) in zip(rows, Classifier("resnet")(PHOTOS, 2), strict=True):
        assert row[1::2] == [first.name, second.name, ""]
        expected = [first.probability, second.probability]
        assert list(map(float, row[2::2])) == pytest.approx(expected, rel=1e-4)


def test_what_cannot_be_read_keeps_its_row(wingrad):
    Path("photos/0.jpg").touch()
    Path("photos/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    Path("photos/gone.png").symlink_to("nowhere")
    for other in ("notes.txt", ".DS_Store", "paper.pdf"):
        Path("photos", other).write_text("%PDF-")
    os.mkfifo("photos/pipe.png")
    status, out, err = wingrad("run", "resnet", "photos", "absent.png", "-o", "photos/out.csv")
    assert status == 2 and "8 rows, of which 4 failed" in out
    assert "paper.pdf" in err and "notes.txt" not in err
    errors = {row[0]: row[3] for row in rows_of("photos/out.csv")[1:] if row[1:3] == ["", ""]}
    causes = ["an empty file", "a link to nowhere", "HEIC", "no such file"]
    assert [*errors] == ["photos/0.jpg", "photos/gone.png", "photos/phone.heic", "absent.png"]
    assert all(cause in error for cause, error in zip(causes, errors.values(), strict=True))


def test_without_a_file_a_folder_prints_as_its_photos_do(wingrad):
    for options in ([], ["--json"]):
        assert wingrad("run", "resnet", "photos", *options) == wingrad(
            "run", "resnet", *PHOTOS, *options
        )


def test_a_table_keeps_its_columns_and_its_rows(wingrad):
    table = [
        ["id", "Review", "label", "change"],
        ["007", "a b, c", "dog", "-3.5"],
        ["2", " ", "", "1e3"],
        ["3", 'e "d"\n' * 200, "cat", ""],
    ]
    write_table("in.csv", table)
    status, out, err = wingrad("run", "bert", "in.csv", "-o", "out.csv", "--json")
    counts = {"rows": 3, "failed": 1, "cut_short": 1}
    assert json.loads(out) == {"format": 1, "model": "bert", "file": "out.csv", **counts}
    assert status == 2 and "1 of 3 texts was cut short" in err
    header, first, empty, last = rows = rows_of("out.csv")
    assert [row[:4] for row in rows] == table
    assert header[4:] == ["prediction", "probability", "error"]
    assert empty[4:] == ["", "", "line 3 of in.csv has no text"]
    for row in (first, last):
        best = SentenceClassifier("bert")(row[1])[0]
        assert (row[4], float(row[5])) == (best.name, pytest.approx(best.probability, rel=1e-4))

    wingrad("run", "bert", "out.csv", "-o", "again.csv")
    assert rows_of("again.csv")[0] == [*header, *(f"model_{name}" for name in header[4:])]


def test_no_cell_is_a_formula_and_numbers_stay_numbers(wingrad):
    write(Path("named"), "bert", id2label=NAMES)
    texts = ["=1+1", "+a", "-5", "@SUM(A1)", "\u00a0=a", "\n=a", "\t=a", "\uff1da"]
    write_table("in.csv", [["=head", "text"], *(["-2.5e3", text] for text in texts), ["-1+1", "a"]])
    assert wingrad("run", "named", "in.csv", "-o", "out.csv", "--top", 3)[0] == 0
    header, *rows, last = rows_of("out.csv")
    assert (header[0], last[:2]) == ("'=head", ["'-1+1", "a"])
    assert [row[:2] for row in rows] == [["-2.5e3", f"'{text}"] for text in texts]
    assert set(last[2:-1:2]) == {"'=cat", "-1", "狐"}
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")

    wingrad("run", "named", "a;=1+1", "-o", "out.csv")
    assert '"a;=1+1"' in Path("out.csv").read_text()


def test_a_name_in_another_encoding_is_written_with_escapes(wingrad):
    name = os.fsdecode(b"=caf\xe9\x1b.png")
    try:
        os.rename(PHOTOS[0], name)
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    assert wingrad("run", "resnet", name, "-o", "out.csv")[0] == 0
    assert rows_of("out.csv")[1][0] == "'=caf\\udce9\x1b.png"
    assert wingrad("run", "resnet", name)[1].startswith("=caf\\udce9\\x1b.png\n")


def test_embeddings_are_the_same_in_every_form(wingrad):
    model = wg.models.Pretrained(backbone := headless())
    photos = wg.stack([model.preprocessing(Image.open(name)) for name in PHOTOS])
    expected = np.insert(model.model()(photos).detach().numpy(), [0, 4], np.nan, 0)
    given = ["run", backbone, "absent.png", "photos", "gone.png"]

    assert wingrad(*given, "-o", "out.npy")[0] == wingrad(*given, "-o", "out.csv")[0] == 2
    np.testing.assert_allclose(matrix := np.load("out.npy"), expected, atol=1e-5)
    header, *rows = rows_of("out.csv")
    assert header == ["file", *(f"embedding_{at}" for at in range(16)), "error"]
    np.testing.assert_array_equal(np.float32([[x or "nan" for x in r[1:-1]] for r in rows]), matrix)
    listed = json.loads(wingrad(*given, "--json")[1])["photos"]
    np.testing.assert_array_equal([each["embedding"] for each in listed[1:-1]], matrix[1:-1])
    assert wingrad(*given)[1].count("embedding: float32(16,)") == 4


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_ctrl_c_keeps_the_finished_rows_and_the_earlier_file(wingrad, monkeypatch, suffix):
    read = rows_of if suffix == "csv" else lambda path: np.load(path).tolist()
    line = "run", "resnet", "photos", "-o", f"out.{suffix}"
    assert wingrad(*line)[0] == wingrad(*line)[0] == 0
    whole, answer, left = read(f"out.{suffix}"), Predictor.answer, [1, 2, 3]

    def interrupted(*arguments):
        if not left:
            raise KeyboardInterrupt
        return left.pop() and answer(*arguments)

    monkeypatch.setattr(Predictor, "answer", interrupted)
    Path(f"out.partial.{suffix}").write_text("mine")
    status, _, err = wingrad(*line)
    assert status == 130 and f"out.partial-2.{suffix}" in err
    assert read(f"out.partial-2.{suffix}") == whole[:-1] and read(f"out.{suffix}") == whole
    assert wingrad(*line)[0] == 130  # before any row
    assert len([*Path().glob("*out*")]) == 3 and Path(f"out.partial.{suffix}").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent in.csv -o ./in.csv", "overwrite an input"),
        ("absent in.csv -o link.csv", "overwrite an input"),
        ("absent in.csv -o other.csv", "will not replace other.csv"),
        ("absent in.csv -o mine.npy", "will not replace mine.npy"),
        ("absent in.csv -o new/out.csv", "there is no folder"),
        ("bert in.csv -o out.xlsx", "name a .csv"),
        ("bert in.csv other.csv -o out.csv", "a file of its own"),
        ("bert in.csv --text-column body -o out.csv", "no column 'body'"),
        ("bert broken.csv -o out.csv", "line 3"),
        ("bert photos -o out.csv", "the model takes texts"),
        ("resnet in.csv -o out.csv", "the model takes photos"),
        ("resnet fotos -o out.csv", "no such file or folder"),
        ("resnet bert -o out.csv", "has no photos"),
        ("resnet photos --text-column a", "only for tables"),
    ],
)
def test_bad_input_is_refused_and_changes_no_file(wingrad, line, cause):
    write_table("in.csv", [["text"], ["a"]])
    write_table("other.csv", [["text", "prediction", "probability", "error"], ["a", "b", 1, ""]])
    Path("broken.csv").write_text('id,text\n1,a\n2,"b\n')
    Path("link.csv").hardlink_to("in.csv")
    np.save("mine.npy", np.ones((2, 2), np.float32))
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    status, out, err = wingrad("run", *line.split())
    assert (status, out) == (2, "") and cause in err
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_a_terminal_shows_a_progress_bar(wingrad, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "4/4" in wingrad("run", "resnet", "photos", "-o", "out.csv")[2]
