"""A user's text in messages."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 12


def printable(text: str) -> str:
    """`text` with escapes in place of line breaks and other control characters."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    spelt = {each.casefold(): each for each in known}
    if close := get_close_matches(name.casefold(), spelt, 1, 0.4):
        return f"did you mean {spelt[close[0]]!r}?"
    listed = ", ".join(map(repr, sorted(spelt.values())[:_MOST_LISTED]))
    return f"known are {listed or 'none'}" + " and more" * (len(spelt) > _MOST_LISTED)
