"""From genes to a schedule and its score.

Genes are three rows: the order of the jobs, and for each job its choice and a label. Jobs of one
kind and label share a lease, and each starts as early as it can. A lease that needs the quota of an
open one ends that, whose later jobs then get a new lease. So any genes in an order that respects
the dependencies give a valid schedule, which at worst is late or over the budget.
"""

from __future__ import annotations

from math import sqrt
from typing import NamedTuple

import numpy as np

from wingrad.plan.schedule.instance import NEVER, NONE, Instance, records
from wingrad.plan.schedule.lanes import give, reset, take
from wingrad.plan.search.compiled import Array, Record, compiled

ORDER, CHOICE, LABEL = range(3)
_NUDGE = 1e-5  # the weight of what only breaks ties


class Board(NamedTuple):
    runs: Array  # for each job
    leases: Array  # `start` is that of its first job; `place` is its index in `opened`
    slots: Array  # for each kind and label: its open lease, and how many jobs are still to come
    lanes: Array  # for each lease
    pools: Array  # the lanes of each quota
    unheld: Array  # GPUs of each pool
    opened: Array  # the leases that are open
    counts: Array  # one record: of all leases and the open ones, and the seconds late and the cost

    @classmethod
    def of(cls, instance: Instance) -> Board:
        count, quotas = len(instance.jobs), instance.quotas
        slots = records(count * len(instance.kinds), "lease coming")
        slots["lease"] = NONE
        rows = min(int(instance.kinds["capacity"].max()), count + 1) + 1
        return cls(
            records(count, "start end lease"),
            records(count, "kind slot start end place last"),
            slots,
            np.zeros((count, rows, 2), np.int64),
            np.zeros((len(quotas), min(int(quotas.max(initial=1)), count + 1) + 1, 2), np.int64),
            quotas.copy(),
            np.zeros(count, np.int64),
            records(1, "leases open late", "cost"),
        )


@compiled
def clear(instance: Instance, board: Board) -> None:
    for lease in board.opened[: board.counts[0]["open"]]:
        board.slots[board.leases[lease]["slot"]]["lease"] = NONE
    board.counts[0]["leases"] = board.counts[0]["open"] = 0
    for pool, quota in enumerate(instance.quotas):
        reset(board.pools[pool], 0, quota)
        board.unheld[pool] = quota


@compiled
def billed(instance: Instance, busy: int) -> int:
    """The seconds that are paid for a lease whose jobs span `busy`."""
    held, step = busy + instance.boot, instance.step
    return max(held if step == 1 else (held + step - 1) // step * step, instance.minimum)


@compiled
def ready_at(instance: Instance, runs: Array, job: int) -> int:
    ready = instance.boot
    for link in range(instance.jobs[job]["before"], instance.jobs[job]["after"]):
        ready = max(ready, runs[instance.links[link]]["end"])
    return ready


@compiled
def _close(kinds: Array, board: Board, number: int) -> None:
    lease, counts = board.leases[number], board.counts[0]
    counts["open"] -= 1
    moved = board.opened[lease["place"]] = board.opened[counts["open"]]
    board.leases[moved]["place"] = lease["place"]
    board.slots[lease["slot"]]["lease"] = NONE
    kind = kinds[lease["kind"]]
    if kind["pool"] != NONE:
        give(board.pools[kind["pool"]], kind["gpus"], lease["end"])
        board.unheld[kind["pool"]] += kind["gpus"]


@compiled
def next_to_end(kinds: Array, board: Board, pool: int, previous: int) -> int:
    """Of a pool's open leases, by their end and then their number, the one after `previous`."""
    leases, found = board.leases, NONE
    floor = (-1, NONE) if previous == NONE else (leases[previous]["end"], previous)
    for other in board.opened[: board.counts[0]["open"]]:
        key = leases[other]["end"], other
        is_later = kinds[leases[other]["kind"]]["pool"] == pool and key > floor
        if is_later and (found == NONE or key < (leases[found]["end"], found)):
            found = other
    return found


@compiled
def open_lease(instance: Instance, board: Board, slot: int, ready: int) -> int:
    counts, which = board.counts[0], slot // len(instance.jobs)
    kind, number = instance.kinds[which], counts["leases"]
    pool = kind["pool"]
    if pool != NONE:
        while board.unheld[pool] < kind["gpus"]:
            _close(instance.kinds, board, next_to_end(instance.kinds, board, pool, NONE))
        board.unheld[pool] -= kind["gpus"]
        ready = take(board.pools[pool], kind["gpus"], ready - instance.boot) + instance.boot
    lease = board.leases[number]
    lease["kind"], lease["slot"], lease["place"] = which, slot, counts["open"]
    lease["start"] = lease["end"] = ready
    reset(board.lanes[number], ready, kind["capacity"])
    board.opened[counts["open"]] = board.slots[slot]["lease"] = number
    counts["leases"] += 1
    counts["open"] += 1
    return int(number)


@compiled
def place(
    choice: Record, number: int, ready: int, runs: Array, leases: Array, lanes: Array
) -> None:
    run, lease = runs[choice["job"]], leases[number]
    run["start"] = take(lanes[number], choice["share"], ready)
    run["end"], run["lease"] = run["start"] + choice["seconds"], number
    give(lanes[number], choice["share"], run["end"])
    if run["end"] > lease["end"]:
        lease["end"], lease["last"] = run["end"], choice["job"]


@compiled
def lay_out(instance: Instance, board: Board, genes: Array, scratch: Array) -> float:
    """Fill the board, and return its score. `scratch` has an integer for each job."""
    count, choices, slots, runs = len(instance.jobs), instance.choices, board.slots, board.runs
    clear(instance, board)
    for job in range(count):
        scratch[job] = choices[genes[CHOICE, job]]["kind"] * count + genes[LABEL, job]
        slots[scratch[job]]["coming"] += 1
    late = 0
    for job in genes[ORDER]:
        slot, ready = slots[scratch[job]], ready_at(instance, runs, job)
        lease = slot["lease"]
        if lease == NONE:
            lease = open_lease(instance, board, scratch[job], ready)
        place(choices[genes[CHOICE, job]], lease, ready, runs, board.leases, board.lanes)
        late += max(runs[job]["end"] - instance.deadline, 0)
        slot["coming"] -= 1
        if not slot["coming"]:
            _close(instance.kinds, board, lease)
    if len(instance.links) and not late:
        _hold_back(instance, board, genes, scratch)
    return _score(instance, board, late)


@compiled
def _hold_back(instance: Instance, board: Board, genes: Array, by_end: Array) -> None:
    """Start each job as late as its lease's end allows, so that no machine idles for another.

    This is the same placing, backwards in time. Taken by their ends, no job moves forward.
    """
    runs, leases = board.runs, board.leases
    for position, job in enumerate(genes[ORDER]):
        by_end[position] = job
    gap = len(by_end)
    while gap > 1:  # Shell's sort, as NumPy's would allocate
        gap = gap // 4 or 1
        for position in range(gap, len(by_end)):
            job, hole = by_end[position], position
            while hole >= gap and runs[by_end[hole - gap]]["end"] > runs[job]["end"]:
                by_end[hole] = by_end[hole - gap]
                hole -= gap
            by_end[hole] = job
    for number in range(board.counts[0]["leases"]):
        lease = leases[number]
        reset(board.lanes[number], -lease["end"], instance.kinds[lease["kind"]]["capacity"])
        lease["start"] = lease["end"]
    for job in by_end[::-1]:
        run, choice, due = runs[job], instance.choices[genes[CHOICE, job]], NEVER
        for link in range(instance.jobs[job]["after"], instance.jobs[job]["beyond"]):
            due = min(due, runs[instance.links[link]]["start"])
        run["end"] = -take(board.lanes[run["lease"]], choice["share"], -due)
        run["start"] = run["end"] - choice["seconds"]
        give(board.lanes[run["lease"]], choice["share"], -run["start"])
        leases[run["lease"]]["start"] = min(leases[run["lease"]]["start"], run["start"])


@compiled
def _score(instance: Instance, board: Board, late: int) -> float:
    """The cost, or the time. Whatever breaks a limit scores worse than all that does not."""
    cost = nearness = squares = 0.0
    makespan, leases = 0, board.leases[: board.counts[0]["leases"]]
    for lease in leases:
        price, busy = instance.kinds[lease["kind"]]["price"], lease["end"] - lease["start"]
        paid = billed(instance, busy)
        cost += price * paid
        # A lease that only just needs its last billing step is the likeliest to lose it.
        unused = min(paid - busy - instance.boot, instance.step) / instance.step
        nearness += price * instance.step * sqrt(1 - unused)
        makespan, squares = max(makespan, lease["end"]), squares + float(lease["end"]) ** 2
    board.counts[0]["late"], board.counts[0]["cost"] = late, cost + _NUDGE * nearness
    if instance.deadline == NEVER:
        if cost > instance.budget + 1e-9:
            return NEVER * (1 + (cost + _NUDGE * nearness) / instance.ceiling)
        return (
            makespan + 0.9 * sqrt(squares / len(leases)) / makespan + 0.1 * cost / instance.ceiling
        )
    if late:
        return instance.ceiling * (1 + late / instance.deadline) + cost
    return cost + _NUDGE * nearness + 1e-9 * cost * makespan / instance.deadline
