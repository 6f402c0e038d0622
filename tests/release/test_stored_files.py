"""What version 0.1 wrote must open in every later one. Never write 0.1.tar.xz again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import wingrad as wg
from wingrad import data, nn, optim


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("0.1.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def fit(epochs, **options):
    """checkpoint.safetensors is of `fit(2)`."""
    points = wg.linspace(-1, 1, 24).reshape(12, 2)
    loader = data.DataLoader(data.TensorDataset(points, (points[:, 0] > 0).long()), 4)
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2))
    model[0].weight.data = wg.tensor([[0.5, -1.0], [0.25, 2.0]])
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    schedule = optim.lr_scheduler.StepLR(optimizer, 3)
    trainer = wg.Trainer(model, optimizer, nn.CrossEntropyLoss(), scheduler=schedule)
    return trainer.fit(loader, epochs, verbose=False, **options)["loss"]


def test_a_checkpoint_goes_on_as_an_unbroken_run():
    assert wg.load("checkpoint.safetensors")["progress"]["epoch"] == 2
    resumed = fit(5, checkpoint="checkpoint.safetensors", resume=True)
    np.testing.assert_allclose(resumed, fit(5), 1e-4)


def test_a_trained_folder_gives_the_answers_that_it_gave(wingrad):
    expected = json.loads(Path("answers.json").read_text())
    status, out, errors = wingrad("run", "trained", "a good one", "a bad one", "--json")
    assert status == 0, errors
    assert rounded(json.loads(out)["sentences"]) == rounded(expected["sentences"])


def test_its_onnx_file_does_too():
    scores = wg.onnx.load("trained/model.onnx")(wg.tensor([[3, 9, 2]]))  # "a good one"
    assert scores.softmax(1)[0, 1].item() == pytest.approx(0.75668, abs=1e-4)


def test_a_trained_folder_knows_that_its_run_is_over(wingrad):
    before = wg.load("trained/model.safetensors")
    status, _, errors = wingrad("train", "sentences.csv", "-o", "trained", "--resume")
    assert status == 0, errors
    after = wg.load("trained/model.safetensors")
    assert all(wg.equal(after[name], each) for name, each in before.items())


def rounded(content):
    return json.loads(json.dumps(content), parse_float=lambda text: round(float(text), 3))


def test_a_plan_goes_on_from_the_job_that_was_done(wingrad):
    status, out, errors = wingrad("launch", "plan.json", "--json")
    assert status == 0, errors
    assert [(job["name"], job["attempts"]) for job in json.loads(out)["jobs"]] == [
        ("first", 0),
        ("second", 1),
    ]
    assert Path("made").read_text() == "second\n"
