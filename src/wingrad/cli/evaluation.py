"""Printing an evaluation, for `wingrad eval` and the end of `wingrad train`."""

from typing import TYPE_CHECKING

from wingrad.cli.common import print_table, print_warning, say
from wingrad.text import printable

if TYPE_CHECKING:
    from wingrad.recipes.evaluating import Evaluation

_MOST_ROWS, _WEAKEST = 40, 20
_MOST_UNREADABLE = 20


def print_evaluation(evaluation: "Evaluation") -> None:
    """The verdict comes last, where it is read first."""
    from wingrad.recipes.evaluating import findings as words

    warn_of_unreadable(evaluation)
    rows = words.table(evaluation, _MOST_ROWS)
    if len(rows) > _MOST_ROWS:
        say(f"the {_WEAKEST} weakest of {len(rows):,} classes; --json and the page have all")
        rows = rows[:_WEAKEST]
    print_table([{"class": words.short_class(x.name)} | words.cells(evaluation, x) for x in rows])
    say(f"on {words.extent(evaluation)}:")
    for title, score in words.titled_totals(evaluation).items():
        value, limits = words.percent(score.value), words.interval(score)
        say(f"{title} {value} (95% interval {limits})", "bold")
    for finding in words.findings(evaluation):
        say(finding.message, "bold red" if finding.is_grave else "yellow")
    for note in words.remarks(evaluation):
        say(note)


def warn_of_unreadable(evaluation: "Evaluation") -> None:
    for each in evaluation.unreadable[:_MOST_UNREADABLE]:
        print_warning(f"left out: {printable(each.error)}")
    if (more := len(evaluation.unreadable) - _MOST_UNREADABLE) > 0:
        print_warning(f"left out: {more:,} more, which --json lists")
