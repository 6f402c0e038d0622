"""The pheromone of a max-min colony.

A solution makes one choice in each row, such as a city's neighbour or a job's machine. A row
remembers only its strongest choices, and all others are at the floor, so memory grows with the rows
and not with their square.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wingrad.plan.search.compiled import Array, compiled

UNUSED = -1


class Trails(NamedTuple):
    choices: Array  # (rows, remembered)
    levels: Array  # from `floor` to 1
    floor: float

    @classmethod
    def over(cls, choices: Array, floor: float) -> Trails:
        """Of equally weak choices, a row forgets its last."""
        return cls(choices.astype(np.int64), np.full(choices.shape, floor), floor)

    def evaporate(self, rate: float) -> None:
        np.maximum(self.levels * (1 - rate), self.floor, out=self.levels)

    def level_out(self, share: float) -> None:
        self.levels[:] += share * (1 - self.levels)


@compiled
def deposit(trails: Trails, made: Array, amount: float) -> None:
    """`made` has a line of choices for each that a solution makes in a row."""
    choices, levels, floor = trails
    for row in range(len(choices)):
        for choice in made[:, row]:
            place = 0
            for other in range(choices.shape[1]):
                if choices[row, other] == choice:
                    place = other
                    break
                if levels[row, other] <= levels[row, place]:
                    place = other
            else:
                choices[row, place], levels[row, place] = choice, floor
            levels[row, place] = min(levels[row, place] + amount, 1.0)
