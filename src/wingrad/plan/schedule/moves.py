"""Small changes to genes, for mutation and for the local search."""

from __future__ import annotations

from wingrad.plan.schedule.board import CHOICE, LABEL, ORDER
from wingrad.plan.schedule.instance import NONE, Instance
from wingrad.plan.search.compiled import Array, below, compiled, uniform


@compiled
def _position(genes: Array, job: int) -> int:
    position = 0
    while genes[ORDER, position] != job:
        position += 1
    return position


@compiled
def _shift(instance: Instance, genes: Array, job: int, target: int) -> None:
    """Move a job in the order, as far towards `target` as its dependencies let it."""
    order, row, position = genes[ORDER], instance.jobs[job], _position(genes, job)
    step = 1 if target > position else -1
    linked = (
        instance.links[row["after"] : row["beyond"]]
        if step > 0
        else instance.links[row["before"] : row["after"]]
    )
    while position != target:
        for other in linked:
            if other == order[position + step]:
                return
        order[position], order[position + step] = order[position + step], job
        position += step


@compiled
def _slot(instance: Instance, genes: Array, job: int) -> tuple[int, int]:
    return instance.choices[genes[CHOICE, job]]["kind"], genes[LABEL, job]


@compiled
def _send(instance: Instance, genes: Array, job: int, slot: tuple[int, int], state: Array) -> bool:
    """If the job can run there: mostly on the resource that it has, or else on any."""
    found, seen, own = NONE, 0.0, instance.choices[genes[CHOICE, job]]["resource"]
    for number in range(instance.jobs[job]["first"], instance.jobs[job]["last"]):
        if instance.choices[number]["kind"] == slot[0]:
            weight = 4.0 if instance.choices[number]["resource"] == own else 1.0
            seen += weight
            found = number if uniform(state) * seen < weight else found
    if found != NONE:
        genes[CHOICE, job], genes[LABEL, job] = found, slot[1]
    return found != NONE


@compiled
def _any_choice(instance: Instance, job: int, state: Array) -> int:
    row = instance.jobs[job]
    return int(row["first"] + below(state, row["last"] - row["first"]))


@compiled
def _move_job(instance: Instance, genes: Array, job: int, other: int, state: Array) -> None:
    draw, count = uniform(state), len(instance.jobs)
    own, theirs, there = (
        _slot(instance, genes, job),
        _slot(instance, genes, other),
        _position(genes, other),
    )
    if draw < 0.45:  # the two trade places
        here = _position(genes, job)
        if _send(instance, genes, job, theirs, state):
            _send(instance, genes, other, own, state)
        if own == theirs or uniform(state) < 0.7:
            _shift(instance, genes, job, there)
            _shift(instance, genes, other, here)
        return
    if draw < 0.75:
        _send(instance, genes, job, theirs, state)
    elif draw < 0.87:
        genes[CHOICE, job] = _any_choice(instance, job, state)
        if _slot(instance, genes, job) != own or uniform(state) < 0.5:
            genes[LABEL, job] = job if job != own[1] else below(state, count)
    if draw >= 0.87 or uniform(state) < 0.6:
        _shift(
            instance, genes, job, there if uniform(state) < 0.7 else below(state, 2) * (count - 1)
        )


@compiled
def _move_lease(instance: Instance, genes: Array, job: int, other: int, state: Array) -> None:
    """All the jobs of a lease, or those from one on, go to another, or trade places with its."""
    own, theirs, draw = _slot(instance, genes, job), _slot(instance, genes, other), uniform(state)
    if draw < 0.5:
        theirs = (
            instance.choices[_any_choice(instance, job, state)]["kind"],
            below(state, len(instance.jobs)),
        )
    is_whole, trades = uniform(state) < 0.5, draw > 0.75
    first, others_first = (0, 0) if is_whole else (_position(genes, job), _position(genes, other))
    for position, each in enumerate(genes[ORDER]):
        slot = _slot(instance, genes, each)
        if slot == own and position >= first:
            _send(instance, genes, each, theirs, state)
        elif trades and slot == theirs and position >= others_first:
            _send(instance, genes, each, own, state)


@compiled
def change(instance: Instance, genes: Array, critical: Array, state: Array) -> None:
    """`critical` has jobs that end a lease, whose move is the likeliest to pay."""
    count = len(instance.jobs)
    job, other = below(state, count), below(state, count)
    if uniform(state) < 0.35:
        job = critical[below(state, len(critical))]
    if uniform(state) < 0.15:
        other = critical[below(state, len(critical))]
    if uniform(state) < 0.1:
        _move_lease(instance, genes, job, other, state)
    else:
        _move_job(instance, genes, job, other, state)
