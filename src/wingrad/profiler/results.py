"""The profile that a user holds."""

from __future__ import annotations

import os

from wingrad.core import observation
from wingrad.errors import ArgumentError
from wingrad.profiler.chrome import write_trace
from wingrad.profiler.events import events_of
from wingrad.profiler.plot import plot
from wingrad.profiler.ranking import Report, report_of
from wingrad.profiler.recording import Recording
from wingrad.profiler.table import table


class profile(Recording):  # noqa: N801
    """Time every op that runs in the block, in any thread: eager, backward or in a graph.

    Call `step()` after each repetition of the work, to get medians. A GPU is waited for after each
    op. The first report in a process measures the roofline, so ask while the machine is idle.
    """

    def report(self) -> Report:
        """The figures. Its `rows` are the ops, the one that loses the most time first."""
        if observation.observer is not None:
            raise ArgumentError("a profile is running; ask for results after its `with` block")
        return report_of(events_of(self), self._steps, self._threads)

    def table(self, row_limit: int = 10) -> str:
        """The bottlenecks by kind and one by one. A limit of -1 shows all."""
        return table(self.report(), row_limit)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file for Perfetto or chrome://tracing, of the steps that have ended."""
        write_trace(path, events_of(self), self._steps)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the roofline and the ranking into a .png or .svg file."""
        plot(path, self.report())
