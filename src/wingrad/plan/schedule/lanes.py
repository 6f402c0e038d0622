"""When the units of a resource become free: a machine's shares, or the GPUs of a quota.

Row 0 of a `lanes` array holds a count, and so many rows after it a time and the units that are free
from then on, the earliest first.
"""

from __future__ import annotations

from wingrad.plan.search.compiled import Array, compiled


@compiled
def reset(lanes: Array, time: int, units: int) -> None:
    lanes[0, 0], lanes[1, 0], lanes[1, 1] = 1, time, units


@compiled
def free_at(lanes: Array, units: int) -> int:
    row = 1
    while units > lanes[row, 1]:
        units -= lanes[row, 1]
        row += 1
    return int(lanes[row, 0])


@compiled
def take(lanes: Array, units: int, ready: int) -> int:
    """Returns the earliest time from `ready` on. The units that have idled longest are left."""
    start, count = max(ready, free_at(lanes, units)), lanes[0, 0]
    last = count
    while lanes[last, 0] > start:
        last -= 1
    kept = last
    while units and units >= lanes[kept, 1]:
        units -= lanes[kept, 1]
        kept -= 1
    lanes[kept, 1] -= units
    for row in range(last + 1, count + 1):
        kept += 1
        lanes[kept, 0], lanes[kept, 1] = lanes[row, 0], lanes[row, 1]
    lanes[0, 0] = kept
    return start


@compiled
def give(lanes: Array, units: int, time: int) -> None:
    row = lanes[0, 0] = lanes[0, 0] + 1
    while row > 1 and lanes[row - 1, 0] > time:
        lanes[row, 0], lanes[row, 1] = lanes[row - 1, 0], lanes[row - 1, 1]
        row -= 1
    lanes[row, 0], lanes[row, 1] = time, units
