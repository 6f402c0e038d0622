"""Showing a user's text as it is."""


def printable(text: str) -> str:
    """`text` with escapes in place of line breaks and other control characters."""
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)
