"""A scenario must be able to fail. That each passes is part of the seeded run on Wingrad."""

import itertools

import pytest

import wingrad as wg
from wingrad.check.adapters.own import Eager
from wingrad.check.scenarios import system

KEPT, COUNTER = [], itertools.count()


def spoilt(fault):
    class Spoilt(Eager):
        @classmethod
        def compile(cls, function, optimize=True):
            return lambda *inputs: function(*fault(*inputs))

    return Spoilt


@pytest.mark.parametrize(
    ("scenario", "fault", "words"),
    [
        (system.convergence, lambda x, *rest: (x * 0, *rest), "of the stripes apart"),
        (system.determinism, lambda x, y: (x + 1e-4 * next(COUNTER), y), "0.weight"),
        (system.leaks, lambda x, y: KEPT.append([x, wg.ones(1 << 16)]) or (x, y), "behind"),
    ],
)
def test_a_scenario_notices_its_fault(scenario, fault, words):
    with pytest.raises(AssertionError, match=words):
        scenario(spoilt(fault))
    KEPT.clear()
