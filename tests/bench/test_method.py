from itertools import groupby

import numpy as np
import pytest

from wingrad.bench import Options, Result, measure, options, summarise
from wingrad.bench.method import Case, Contender, SelfTimed, Timing, Trial, relative_error
from wingrad.errors import MissingDependencyError

RIGHT = np.ones(4)


@pytest.mark.parametrize("wrong", [RIGHT * 1.001, RIGHT * np.nan, RIGHT[:1]])
def test_contenders_take_turns_and_a_wrong_one_gets_none(wrong):
    calls = []

    def contender(runtime, answer):
        return Contender(runtime, lambda: calls.append(runtime) or answer)

    contenders = [
        contender("wingrad", RIGHT),
        contender("ncnn", wrong),
        contender("pytorch", RIGHT),
    ]
    case = Case("group", "name", lambda: Trial(contenders, RIGHT))
    result = measure(case, Options(seconds=0.001, rounds=2, pause=0))
    turns = [runtime for runtime, _ in groupby(calls)]
    assert turns == ["wingrad", "ncnn", "pytorch", *["wingrad", "pytorch"] * 2]
    assert [timing.runtime for timing in result.wrong] == ["ncnn"]


def test_settling_runs_are_not_timed():
    seconds = iter([9, 8, 7, 1])
    trial = Trial([SelfTimed("wingrad", lambda: next(seconds))], None)
    case = Case("group", "name", lambda: trial, settling_runs=2)
    (timing,) = measure(case, Options(seconds=0, rounds=1, pause=0)).timings
    assert timing.seconds == 1


def test_an_answer_without_a_check_is_not_called_correct():
    case = Case("group", "name", lambda: Trial([Contender("wingrad", lambda: RIGHT)], None))
    result = measure(case, Options(seconds=0, rounds=1, pause=0))
    (timing,) = result.timings
    assert timing.seconds > 0 and result.is_correct(timing) is None


def test_a_large_output_does_not_hide_a_wrong_one():
    boxes, scores = np.full((1000, 4), 640.0), np.array([0.6, 0.8])
    assert relative_error([boxes, scores / 2], [boxes, scores]) == pytest.approx(0.5)
    assert relative_error([boxes.T, scores], [boxes, scores]) == np.inf
    assert relative_error([scores / 2e9], [scores / 1e9]) == pytest.approx(0.5)


@pytest.mark.parametrize("special", [0, -np.inf, np.nan])
def test_a_special_value_is_right_only_on_both_sides(special):
    expected = np.array([special, 0])
    assert relative_error(expected.copy(), expected) == 0
    assert relative_error(np.array([1.0, 0]), expected) == np.inf


def test_ratios_are_against_the_best_setting_of_the_best_peer():
    def result(name, *seconds):
        runtimes = "wingrad", "pytorch", "pytorch", "ncnn"
        timings = [Timing(each, "", 0, time) for each, time in zip(runtimes, seconds, strict=False)]
        return Result("group", name, "", None, timings)

    results = [result("a", 1, 9, 8, None), result("b", 2, 6, 5, 4), result("alone", 1)]
    assert [each.speedup for each in results] == [8, 2, None]
    assert results[1].best("pytorch").seconds == 5
    (summary,) = summarise(results)
    assert (summary.geometric_mean, summary.worst, summary.worst_case) == (pytest.approx(4), 2, "b")


def test_a_missing_peer_is_left_out_unless_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(options, "find_spec", lambda package: None if package == "pnnx" else True)
    assert Options().peers == ("pytorch", "onnxruntime", "openvino")
    with pytest.raises(MissingDependencyError, match=r"ncnn needs pnnx.*pip install pnnx`"):
        Options(peers=(options.Peer.NCNN,))
