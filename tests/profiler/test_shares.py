"""The share of a step that is spent outside native kernels."""

import pytest

from wingrad.profiler.ranking import Report, Row


def row(name, algorithm, seconds, like=""):
    return Row(
        name, "op", algorithm, (), "", "cpu", 1, seconds, 0, 0, 0, 0, seconds, "memory", like
    )


def test_python_and_numpy_count_and_native_kernels_do_not():
    rows = [row("a", "direct", 4), row("b", "", 3), row("c", "numpy", 2)]
    assert Report(1, 10, 1, [], rows).outside_native == pytest.approx(0.3)
    assert Report(0, 0, 0, [], []).outside_native == 0


def test_folding_keeps_algorithms_apart_and_the_share_the_same():
    rows = [row("a", "", 1, "a"), row("b", "numpy", 2, "a"), row("c", "", 4, "a"), row("d", "", 3)]
    folded = Report(1, 10, 0, [], rows).folded()
    summary = [(each.name, each.repeats, each.seconds) for each in folded.rows]
    assert summary == [("a", 2, 5), ("d", 1, 3), ("b", 1, 2)]
    assert folded.outside_native == pytest.approx(0.2)
