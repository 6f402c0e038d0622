import json
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@pytest.fixture
def data():
    if not (DATA / "tsplib").is_dir():
        pytest.skip("the public instances and catalogs are not beside the checkout")
    return DATA


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A launcher that a test kills leaves its scratch folder behind.
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def plan(wingrad):
    """Plans jobs, given as YAML or as a list, into plan.json."""

    def run(jobs, *options, **fields):
        text = jobs if isinstance(jobs, str) else json.dumps({"jobs": jobs, **fields})
        Path("jobs.yaml").write_text(text, encoding="utf-8")
        status, out, errors = wingrad(
            "plan", "jobs.yaml", "--iterations", 15, "--json", "-o", "plan.json", *options
        )
        assert status == 0, errors
        return json.loads(out)

    return run
