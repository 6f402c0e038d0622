"""A run of the lab: first the cases that are known in advance, then generated ones."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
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

_TIMING_SHARE = 0.2  # of the time, if other levels need it too
# Of every 251 generated cases. A whole model takes as long as thirty random graphs.
_TURNS = [*[Level.UNIT, Level.INTEGRATION, Level.UNIT, Level.INTEGRATION, Level.UNIT] * 50]
_TURNS.insert(2, Level.SYSTEM)  # so early that a short run reaches every level


def run(
    options: Options,
    model: models.UserModel | None = None,
    on_case: Callable[[Results], object] = lambda _: None,
) -> Results:
    """Ctrl-C ends the run early, and what has been found is returned."""
    start = time.monotonic()
    end, stages = start + options.seconds, _stages(options, model)
    has_oracle = model is None or options.levels != (Level.PERFORMANCE,)
    with (
        closing(Sandbox(options.backend, options.memory << 20)) as sandbox,
        closing(SecondOpinion(max(options.memory, Options.memory) << 20, has_oracle)) as opinion,
        np.errstate(all="ignore"),  # cases overflow on purpose
    ):
        judge = Judge(sandbox, opinion, options.time_limit)
        results = Results(options, describe_environment(sandbox), model.path if model else None)
        session = Session(judge, results, end, partial(on_case, results))
        try:
            for stage in stages:
                stage(session)
        except KeyboardInterrupt:
            results.was_interrupted = True
    results.is_out_of_time = time.monotonic() >= end
    results.seconds = time.monotonic() - start
    return results


def _stages(options: Options, model: models.UserModel | None) -> list[_Stage]:
    is_timed = Level.PERFORMANCE in options.levels
    seconds = options.seconds * (_TIMING_SHARE if len(options.levels) > 1 else 1)
    timing: list[_Stage]
    if model is not None:
        timing = [partial(performance.time_model, model, seconds)] * is_timed
        return [
            model.plan_whole,
            _start,
            model.plan_pieces,
            model.check_whole,
            *timing,
            model.check_pieces,
        ]
    for name in options.operators:
        if name not in RULES:
            near = get_close_matches(name, RULES, 3, 0.5) or sorted(RULES)
            raise ArgumentError(f"the lab generates no {name!r}; try --op {', '.join(near)}")
    timing = [partial(performance.time_networks, seconds)] * is_timed
    return [_plan_fixed, _start, _check_fixed, *timing, _generated]


def _start(session: Session) -> None:
    session.sandbox.start()


def _fixed_cases(session: Session) -> Iterator[tuple[Level, str, Callable[[], object]]]:
    if session.options.operators:
        return
    levels = session.options.levels
    for name, case in pitfalls().items() if Level.INTEGRATION in levels else ():
        check = partial(session.check, Level.INTEGRATION, name, case, Oracle.of(case, False))
        yield Level.INTEGRATION, name, check
    for level, name, scenario in SCENARIOS if session.sandbox.adapter.is_wingrad else ():
        if level in levels:
            yield level, name, partial(session.play, level, name, scenario)


def _plan_fixed(session: Session) -> None:
    for level, name, _ in _fixed_cases(session):
        session.results.plan(level, name)
    if Level.PERFORMANCE in session.options.levels:
        performance.plan_networks(session)


def _check_fixed(session: Session) -> None:
    for _, _, check in _fixed_cases(session):
        if session.is_over:
            return
        check()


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
