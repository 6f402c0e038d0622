"""Lengths of time, as people write them. Inside the planner they are whole seconds."""

from __future__ import annotations

import re
from fractions import Fraction
from math import ceil

from wingrad.errors import ArgumentError

LONGEST = 3650 * 86400
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")  # days as in Slurm


def seconds_in(text: object, what: str, may_be_zero: bool = False) -> int:
    """Rounded up. `what` names the value in an error."""
    written = str(text).strip().lower()
    parts = _PART.findall(written[:100])
    units = [_UNITS.get(unit, 0) for _, unit in parts]
    if clock := _CLOCK.fullmatch(written):
        total = sum(
            int(n or 0) * unit for n, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        )
    elif parts and all(units) and not _PART.sub("", written) and len(set(units)) == len(units):
        total = ceil(sum(Fraction(n) * unit for (n, _), unit in zip(parts, units, strict=True)))
    elif may_be_zero and written == "0":
        total = 0
    elif re.fullmatch(_NUMBER, written):
        raise ArgumentError(
            f"{what} is {written}, with no unit; write {written}s, {written}m or {written}h"
        )
    else:
        raise ArgumentError(
            f"{what} is {text!r:.60}, which is no duration; "
            "write it like 90m, 1.5h, 1h30m or 01:30:00"
        )
    if not (0 if may_be_zero else 1) <= total <= LONGEST:
        raise ArgumentError(f"{what} is {written}; it must be above 0 and at most ten years")
    return total


def written(seconds: float) -> str:
    """Exact to the second, and `seconds_in` reads it."""
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"
