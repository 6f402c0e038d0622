"""A run of the lab: its stages, and their shares of the time."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from difflib import get_close_matches
from functools import partial
from itertools import cycle, islice

import numpy as np

from wingrad import extras
from wingrad.check import models, performance
from wingrad.check.environment import describe_environment
from wingrad.check.generate import RULES, Generator
from wingrad.check.judge import Judge
from wingrad.check.opinion import SecondOpinion
from wingrad.check.options import Level, Options
from wingrad.check.oracle import Oracle
from wingrad.check.pitfalls import pitfalls
from wingrad.check.results import Results
from wingrad.check.sandbox import Sandbox
from wingrad.check.scenarios import SCENARIOS
from wingrad.check.session import Session
from wingrad.errors import ArgumentError

_Stage = Callable[[Session], None]

_PIECES = (Level.UNIT, 1), (Level.INTEGRATION, 3)  # of a user's model, and their nodes
_FIXED_SHARE = 0.2  # of the time, at most, for a stage that has generated cases after it
# Of every 251 generated cases. A whole model takes as long as thirty random graphs.
_TURNS = [*[Level.UNIT, Level.INTEGRATION, Level.UNIT, Level.INTEGRATION, Level.UNIT] * 50]
_TURNS.insert(25, Level.SYSTEM)


def run(
    options: Options,
    model: models.UserModel | None = None,
    on_case: Callable[[Results], object] = lambda _: None,
) -> Results:
    """Ctrl-C ends the run early, and what has been found is returned."""
    start = time.monotonic()
    end, stages = start + options.seconds, _stages(options, model)
    with (
        closing(Sandbox(options.backend, options.memory << 20)) as sandbox,
        closing(SecondOpinion(max(options.memory, Options.memory) << 20)) as opinion,
        np.errstate(all="ignore"),  # cases overflow on purpose
    ):
        judge = Judge(sandbox, opinion, options.time_limit)
        results = Results(options, describe_environment(sandbox), model.path if model else None)
        session = Session(judge, results, end, partial(on_case, results))
        try:
            sandbox.start()
            for stage, share in stages:
                session.deadline = min(end, time.monotonic() + share * options.seconds)
                stage(session)
        except KeyboardInterrupt:
            results.was_interrupted = True
    reached = {level for level, _ in results.subjects} | {Level.PERFORMANCE}
    if model is None and not options.operators and time.monotonic() >= end:
        missed = (level for level in options.levels if level not in reached)
        results.notes += [f"the time ran out before any {level} case" for level in missed]
    results.seconds = time.monotonic() - start
    return results


def _stages(options: Options, model: models.UserModel | None) -> list[tuple[_Stage, float]]:
    is_timed, checks = (
        Level.PERFORMANCE in options.levels,
        set(options.levels) - {Level.PERFORMANCE},
    )
    timing_share = _FIXED_SHARE if checks else 1.0
    timing: list[tuple[_Stage, float]]
    if model is not None:
        timing = [(partial(performance.time_model, model), timing_share)] * is_timed
        pieces = [(partial(model.check_pieces, *each), 1.0) for each in _PIECES]
        return [(model.check_whole, 1.0), *timing, *pieces]
    for name in options.operators:
        if name not in RULES:
            near = get_close_matches(name, RULES, 3, 0.5) or sorted(RULES)
            raise ArgumentError(f"the lab generates no {name!r}; try --op {', '.join(near)}")
    fixed = [(_fixed_suites, _FIXED_SHARE)] * (not options.operators)
    timing = [(performance.time_networks, timing_share)] * is_timed
    return [*fixed, *timing, (_generated, 1.0)]


def _fixed_suites(session: Session) -> None:
    levels, tasks = session.options.levels, list[Callable[[], object]]()
    for name, case in pitfalls().items() if Level.INTEGRATION in levels else ():
        tasks.append(partial(session.check, Level.INTEGRATION, name, case, Oracle.of(case, False)))
    for level, name, scenario in SCENARIOS if session.sandbox.adapter.is_wingrad else ():
        if level in levels:
            tasks.append(partial(session.play, level, name, scenario))
    for done, task in enumerate(tasks):
        if session.is_over:
            session.note_left_out(f"{len(tasks) - done} of the {len(tasks)} fixed cases")
            return
        task()


def _generated(session: Session) -> None:
    # The oracle's products are tiny, and its idle threads would spin beside the backend's.
    with extras.require("threadpoolctl", "check", "the test lab").threadpool_limits(1):
        _check_generated(session)


def _check_generated(session: Session) -> None:
    options = session.options
    generator, numbers = Generator(options.seed, options.operators), Counter[Level]()
    turns = [level for level in _TURNS if level in options.levels]
    for level in islice(cycle(turns), options.cases):
        if session.is_over:
            return
        number = numbers[level]
        numbers[level] += 1
        subject, case, oracle, relations = generator(level, number)
        session.check(level, subject, case, oracle, relations, f"{level} case {number}")
