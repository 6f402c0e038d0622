"""The check that counts and sizes share."""

from numbers import Integral

from wingrad.errors import ArgumentError


def whole_number(name: str, value: object, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)
