"""From a caller's choices to the cases that they select."""

from collections.abc import Sequence
from importlib import import_module

from wingrad.bench.method import Case
from wingrad.bench.options import Options, Suite
from wingrad.errors import ArgumentError


def cases(options: Options, other_titles: Sequence[str] = ()) -> list[Case]:
    """Each suite is the module of its name. A case does no work until it is measured.

    other_titles: of what else the caller has to time. The filter must leave something.
    """
    modules = ["gpu"] if options.is_on_gpu else dict.fromkeys(options.suites)
    offered: list[Case] = []
    for name in modules:
        offered += (own := list(import_module(f"wingrad.bench.{name}").cases(options)))
        if not own and options.suites != tuple(Suite):
            raise ArgumentError(f"{name} has nothing to time without the peer pytorch; add that")
    titles = [*(case.title for case in offered), *other_titles]
    if titles and not any(map(options.selects, titles)):
        raise ArgumentError(
            f"no case has all of {options.filter!r} in its title; titles look like {titles[0]!r}"
        )
    return [case for case in offered if options.selects(case.title)]
