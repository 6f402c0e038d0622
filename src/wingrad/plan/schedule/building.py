"""Building genes job by job: by pheromone where there is some, and otherwise by rule of thumb."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from wingrad.plan.schedule.board import (
    CHOICE,
    LABEL,
    ORDER,
    Board,
    billed,
    clear,
    next_to_end,
    open_lease,
    place,
    ready_at,
)
from wingrad.plan.schedule.instance import NONE, Instance
from wingrad.plan.schedule.lanes import free_at
from wingrad.plan.search.compiled import Array, Record, below, compiled, uniform
from wingrad.plan.search.trails import UNUSED, Trails

_MOST_COMPARED = 96  # open leases


class Taste(NamedTuple):
    """How a place for a job is valued."""

    # 1 counts what the bill grows by, which never opens a large machine for a small job. 0 counts
    # the job's share, as if others would fill the rest.
    myopia: float
    haste: float  # the worth of ending a second sooner
    scarcity: float  # the weight of what a quota's GPUs are worth beyond their price
    noise: float = 0.0


@compiled
def follow(trails: Trails, row: int, state: Array) -> int:
    """A choice by its pheromone. One that has faded stands for all others, and is UNUSED."""
    levels, total = trails.levels[row], 0.0
    for level in levels:
        total += level
    drawn = uniform(state) * total
    for position, level in enumerate(levels):
        drawn -= level
        if drawn < 0:
            return int(trails.choices[row, position]) if level > trails.floor else UNUSED
    return UNUSED


@compiled
def follow_all(trails: Trails, state: Array, followed: Array) -> None:
    for row in range(len(followed)):
        followed[row] = follow(trails, row, state)


@compiled
def respect_dependencies(
    instance: Instance, wanted: Array, order: Array, stack: Array, cursor: Array
) -> None:
    """The order `wanted`, with what a job depends on pulled ahead of it."""
    for job in range(len(order)):
        cursor[job] = instance.jobs[job]["before"]
    done = 0
    for first in wanted:
        stack[0], depth = first, int(cursor[first] != NONE)
        while depth:
            job = stack[depth - 1]
            if cursor[job] == instance.jobs[job]["after"]:
                order[done], cursor[job] = job, NONE
                done, depth = done + 1, depth - 1
                continue
            earlier = instance.links[cursor[job]]
            cursor[job] += 1
            if cursor[earlier] != NONE:
                stack[depth], depth = earlier, depth + 1


@compiled
def _opening_time(instance: Instance, board: Board, kind: Record) -> int:
    """When a new lease could be up, if the open ones that end first got no more jobs."""
    pool = kind["pool"]
    if pool == NONE:
        return instance.boot
    found = min(board.unheld[pool], kind["gpus"])
    time, lease = free_at(board.pools[pool], found) if found else 0, NONE
    while found < kind["gpus"]:
        lease = next_to_end(instance.kinds, board, pool, lease)
        time = max(time, board.leases[lease]["end"])
        found += instance.kinds[board.leases[lease]["kind"]]["gpus"]
    return time + instance.boot


@compiled
def best_place(
    instance: Instance, board: Board, job: int, taste: Taste, state: Array
) -> tuple[float, int, int]:
    """Its value, the choice, and the open lease or NONE."""
    ready, row = ready_at(instance, board.runs, job), instance.jobs[job]
    best, count = (inf, NONE, NONE), board.counts[0]["open"]
    offset = below(state, count)
    for number in range(row["first"], row["last"]):
        choice = instance.choices[number]
        kind, seconds = instance.kinds[choice["kind"]], choice["seconds"]
        price = kind["price"] + taste.scarcity * kind["scarcity"]
        for turn in range(min(count, _MOST_COMPARED) + 1):
            if turn == min(count, _MOST_COMPARED):
                other, start = NONE, max(ready, _opening_time(instance, board, kind))
                extra, idle = billed(instance, seconds), instance.boot
            else:
                other = board.opened[(offset + turn) % count]
                lease = board.leases[other]
                if lease["kind"] != choice["kind"]:
                    continue
                free = free_at(board.lanes[other], choice["share"])
                start = max(ready, free)
                extra = billed(instance, max(start + seconds, lease["end"]) - lease["start"])
                extra, idle = extra - billed(instance, lease["end"] - lease["start"]), start - free
            shared = (seconds + idle) * choice["share"] / kind["capacity"]
            value = price * (taste.myopia * extra + (1 - taste.myopia) * shared)
            value = value * (1 + taste.noise * uniform(state)) + taste.haste * (start + seconds)
            late = start + seconds + row["tail"] - instance.deadline
            if late > 0:
                value += instance.ceiling * (1 + late)
            if value < best[0]:
                best = value, number, other
    return best


@compiled
def put(instance: Instance, board: Board, genes: Array, job: int, choice: int, label: int) -> None:
    genes[CHOICE, job], genes[LABEL, job] = choice, label
    slot = instance.choices[choice]["kind"] * len(instance.jobs) + label
    ready = ready_at(instance, board.runs, job)
    lease = board.slots[slot]["lease"]
    if lease == NONE:
        lease = open_lease(instance, board, slot, ready)
    place(instance.choices[choice], lease, ready, board.runs, board.leases, board.lanes)


@compiled
def label_of(board: Board, lease: int, job: int) -> int:
    """A new lease is named after the job that opens it."""
    return job if lease == NONE else int(board.leases[lease]["slot"] % len(board.runs))


@compiled
def assign(
    instance: Instance, board: Board, genes: Array, followed: Array, taste: Taste, state: Array
) -> None:
    """Give each job, in the order of `genes`, what it has `followed`, or else its best place."""
    clear(instance, board)
    for job in genes[ORDER]:
        choice, label = divmod(followed[job], len(instance.jobs))
        if followed[job] == UNUSED:
            _, choice, lease = best_place(instance, board, job, taste, state)
            label = label_of(board, lease, job)
        put(instance, board, genes, job, choice, label)
