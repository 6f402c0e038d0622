"""What a stored tensor's name suggests."""

from __future__ import annotations

import re

_WEIGHTS = frozenset("beta bias gamma w weight weights".split())  # noqa: SIM905
_TABLES = frozenset(
    """anchor anchors cos eps epsilon freq freqs grid mask priors rope sin stride strides
    window""".split()  # noqa: SIM905
)
_STATISTICS = frozenset("mean means mu sd sigma std stddev stds var variance".split())  # noqa: SIM905


def words(name: str) -> list[str]:
    """Those of the tensor's own name, without its modules'."""
    own = name.rstrip("0123456789.").rpartition(".")[2]
    found = (each.lower() for each in re.findall("[A-Z]?[a-z]+|[A-Z]+", own))
    return [each for each in found if each not in ("cache", "cached")]


def is_weight(name: str) -> bool:
    return not _WEIGHTS.isdisjoint(words(name)[-1:])


def is_table(name: str) -> bool:
    return not _TABLES.isdisjoint(words(name)[-1:])


def is_statistic(name: str) -> bool:
    """One that is kept as a logarithm is so kept in order to be learned."""
    return not _STATISTICS.isdisjoint(words(name)) and "log" not in words(name)


def is_running_statistic(name: str) -> bool:
    return is_statistic(name) and not {"moving", "running"}.isdisjoint(words(name))
