"""A run passes only what it has checked, and each of its reports says so."""

import signal
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
from check.graphs import save_network

from wingrad.check.oracle import Oracle
from wingrad.check.session import Session

pytestmark = pytest.mark.usefixtures("without_pytorch")

CHECKS = "-l", "unit", "-l", "integration", "-l", "system"
NO_TIME = "--seconds", 1e-9


@pytest.fixture
def model(tmp_path):
    """It has 8 nodes, 7 chains, the relations, the whole and its timing: 18 cases."""
    return save_network(tmp_path / "m.onnx")


def test_a_model_whose_cases_got_no_time_has_not_passed(check, model, tmp_path):
    junit, page = tmp_path / "r.xml", tmp_path / "r.html"
    report = check(model, *NO_TIME, "--junit", junit, "--html", page, is_open=True)
    assert +Counter(report["totals"]) == {"pass": 2, "skipped": 16}
    assert report["open_questions"] == ["there was no time for 16 of the 18 cases; raise --seconds"]

    root = ElementTree.parse(junit).getroot()
    assert [root.get(name) for name in ("skipped", "errors", "failures")] == ["16", "1", "0"]
    assert root.find("testsuite[@name='unit']").get("skipped") == "8"
    assert root.find(".//error").get("message") == report["open_questions"][0]

    text = page.read_text(encoding="utf-8")
    assert all(words in text for words in ("no verdict", "<b>16</b>skipped", "raise --seconds"))


def test_a_model_passes_once_all_its_cases_have(check, model, tmp_path):
    report = check(model, *CHECKS, "--junit", tmp_path / "r.xml")
    assert (+Counter(report["totals"]), report["unjudged"]) == ({"pass": 17}, [])
    root = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert (root.get("skipped"), root.get("errors")) == ("0", "0")


def test_ctrl_c_skips_the_rest(check, model, monkeypatch):
    cases, unbroken = iter(range(5)), Session.check

    def interrupted(*arguments):
        if next(cases, None) is None:
            signal.raise_signal(signal.SIGINT)
        return unbroken(*arguments)

    monkeypatch.setattr(Session, "check", interrupted)
    report = check(model, *CHECKS, is_open=True)
    assert +Counter(report["totals"]) == {"pass": 5, "skipped": 12}
    assert "interrupted" in report["open_questions"][0]


@pytest.mark.parametrize(("level", "refused"), [("system", "1 of the 1"), ("unit", "1 of the 8")])
def test_what_the_backend_refuses_of_a_model_stays_open(check, model, level, refused):
    report = check(model, "-b", "unruly:refuses", "-l", level, is_open=True)
    assert f"the backend cannot run {refused} cases" in report["open_questions"][0]


def test_a_refused_relation_stays_open(check, model):
    report = check(model, "-b", "unruly:only_optimises", "-l", "integration", is_open=True)
    assert [each["origin"] for each in report["unjudged"]] == ["the whole model"]


def test_a_model_on_which_rounding_may_give_anything_stays_open(check, model, monkeypatch):
    monkeypatch.setattr(Oracle, "tolerances", lambda self, names: [[np.full((2, 4), np.inf)]])
    report = check(model, "-l", "system", is_open=True)
    assert "the oracles cannot judge 1 of the 1 cases" in report["open_questions"][0]


def test_fixed_cases_that_got_no_time_stay_open(check):
    report = check("-l", "system", "-l", "performance", *NO_TIME, is_open=True)
    assert +Counter(report["levels"]["performance"]) == {"skipped": 3}
    assert {"convergence", "leaks"} < {each["origin"] for each in report["unjudged"]}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-l unit --seconds 1e-9", "--level unit: it had no case; raise --seconds"),
        ("-l unit -l system --cases 1", "--level system: it had no case; raise --cases"),
        ("-l unit --op Relu --op Sigmoid --cases 4", "--op Sigmoid: each case was unsupported"),
    ],
)
def test_a_level_or_an_operator_without_a_verdict_stays_open(check, arguments, words):
    (question,) = check("-b", "unruly:refuses", *arguments.split(), is_open=True)["open_questions"]
    assert words in question
