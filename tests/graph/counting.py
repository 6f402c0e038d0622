"""A fixture that counts how often programs are optimised."""

import pytest

from wingrad.graph.running import compiling


@pytest.fixture
def optimisations(monkeypatch):
    """A list that gains each program as it is optimised."""
    programs, optimize = [], compiling.optimize

    def counted(program):
        programs.append(program)
        return optimize(program)

    monkeypatch.setattr(compiling, "optimize", counted)
    return programs
