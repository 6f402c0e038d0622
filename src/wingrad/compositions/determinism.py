"""PyTorch's switch for results that repeat. Wingrad's always do, so it only holds a value."""

from __future__ import annotations

__all__ = ["are_deterministic_algorithms_enabled", "use_deterministic_algorithms"]

_is_asked_for = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Changes no result: with one seed and one number of threads, a run repeats anyway."""
    global _is_asked_for
    _is_asked_for = mode


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return _is_asked_for
