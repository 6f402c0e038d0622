import json
from pathlib import Path

import pytest


@pytest.fixture
def check(wingrad, monkeypatch):
    """`wingrad check --json`, which finds the backends in this folder. Gives the report."""
    monkeypatch.syspath_prepend(Path(__file__).parent)

    def run(*arguments):
        status, out, err = wingrad("check", *arguments, "--json")
        assert status in (0, 1), err
        report = json.loads(out)
        assert status == bool(report["findings"])
        return report

    return run
