"""The local search: a walk by small changes that takes losses at first, and ever smaller ones."""

from __future__ import annotations

from math import inf, log
from typing import NamedTuple

from wingrad.plan.schedule.board import Board, lay_out
from wingrad.plan.schedule.instance import Instance
from wingrad.plan.schedule.moves import change
from wingrad.plan.search.compiled import Array, compiled, uniform


class Walk(NamedTuple):
    """It can be taken in stretches."""

    at: Array  # genes
    trials: int
    heat: float  # the loss that it takes at first
    fine: float  # for each second late. Between two tight plans lie late ones.


@compiled
def _copy(target: Array, source: Array) -> None:
    for row in range(len(source)):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@compiled
def advance(
    instance: Instance,
    board: Board,
    walk: Walk,
    first: int,
    last: int,
    best: Array,
    state: Array,
    scratch: Array,
) -> None:
    """Make the trials from `first` to `last`. Whatever beats the genes `best` takes their place."""
    trial, spare, critical = scratch[0], scratch[1, 0], scratch[1, 1]
    record, level, leases, totals = lay_out(instance, board, best, spare), inf, 0, board.counts[0]
    _copy(trial, walk.at)
    for turn in range(first, last):
        value = lay_out(instance, board, trial, spare)
        if value <= record:
            record = value
            _copy(best, trial)
        if totals["late"] and record < instance.ceiling:
            value = totals["cost"] + walk.fine * totals["late"]
        if value <= level - walk.heat * (1 - turn / walk.trials) ** 2 * log(1 - uniform(state)):
            level, leases = value, totals["leases"]
            _copy(walk.at, trial)
            for lease in range(leases):
                critical[lease] = board.leases[lease]["last"]
        else:
            _copy(trial, walk.at)
        change(instance, trial, critical[:leases], state)
        while uniform(state) < 0.25:
            change(instance, trial, critical[:leases], state)
