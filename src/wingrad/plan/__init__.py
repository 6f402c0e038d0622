"""The cloud planner: the cheapest rental that finishes a batch of jobs by a deadline."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wingrad.plan.search.tsp import solve_tsp

__all__ = ["solve_tsp"]


def __getattr__(name: str) -> Any:
    """Numba takes a second to import, which reading or launching a plan need not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'wingrad.plan' has no attribute {name!r}")
    from wingrad.plan.search.tsp import solve_tsp

    return solve_tsp
