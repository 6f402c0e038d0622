"""The profile that a user holds."""

from __future__ import annotations

import os
from collections.abc import Sequence

from wingrad.core import observation
from wingrad.errors import ArgumentError
from wingrad.graph.showing.naming import restored
from wingrad.profiler.chrome import write_trace
from wingrad.profiler.events import Event, events_of
from wingrad.profiler.plot import plot
from wingrad.profiler.ranking import Report, report_of
from wingrad.profiler.recording import Recording
from wingrad.profiler.table import table


class profile(Recording):  # noqa: N801
    """Time every op that runs in the block, in any thread: eager, backward or in a graph.

    Call `step()` after each repetition of the work, to get medians. A GPU is waited for after each
    op. The first report in a process measures the roofline, so ask while the machine is idle.

    ```python
    model, images = nn.Conv2d(32, 32, 3), wg.rand(4, 32, 28, 28)
    with wg.profiler.profile() as profiled:
        for _ in range(5):
            model(images).mean().backward()
            profiled.step()
    print(profiled.table(row_limit=5))
    ```
    """

    _file_names: Sequence[str] = ()  # of the nodes in the file that the model was imported from

    def report(self) -> Report:
        """The figures. Its `rows` are the ops, the one that loses the most time first."""
        if observation.observer is not None:
            raise ArgumentError("a profile is running; ask for results after its `with` block")
        return report_of(self._events(), self._steps, self._threads)

    def table(self, row_limit: int = 10, fold: bool = False) -> str:
        """The bottlenecks by kind and one by one. A limit of -1 shows all.

        fold: add up the ops at one place in a block that repeats.
        """
        report = self.report()
        return table(report.folded() if fold else report, row_limit)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file for Perfetto or chrome://tracing, of the steps that have ended."""
        write_trace(path, self._events(), self._steps)

    def _events(self) -> list[Event]:
        events = events_of(self)
        names = restored({event.name for event in events if event.work}, self._file_names)
        for event in events:
            event.name = names.get(event.name, event.name)
        return events

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the roofline and the ranking into a .png or .svg file."""
        plot(path, self.report())
