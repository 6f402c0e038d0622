import json
from pathlib import Path

import pytest


@pytest.fixture
def without_pytorch(monkeypatch):
    """Its second opinion takes seconds to load."""
    monkeypatch.setattr("wingrad.check.opinion.find_spec", lambda name: None)


@pytest.fixture
def check(wingrad, monkeypatch):
    """`wingrad check --json`, which finds the backends in this folder. Gives the report."""
    monkeypatch.syspath_prepend(Path(__file__).parent)

    def run(*arguments, is_open=False):
        status, out, err = wingrad("check", *arguments, "--json")
        assert out, err
        report = json.loads(out)
        assert (status, report["verdict"]) in ((0, "pass"), (1, "fail"), (2, "open"))
        assert (status == 1) == bool(report["findings"])
        assert (status == 2) == is_open, err
        assert all(question in " ".join(err.split()) for question in report["open_questions"])
        return report

    return run
