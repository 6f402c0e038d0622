"""A bar for the present epoch with the time that is left, and a line for each finished one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from wingrad.train.metrics import Logs

_REDRAW_SECONDS = 0.2
_REPORT_SECONDS = 60  # where there is no terminal, as in a job's log


class Display:
    """Writes to stderr. It draws between steps, as a thread of its own would compete with them."""

    def __init__(self, epochs: int, batches: int | None, shown: bool | Sequence[str]) -> None:
        self._epochs, self._batches, enabled = epochs, batches, bool(shown)
        self._names = shown if isinstance(shown, list | tuple) else None
        self._console = Console(
            stderr=True, quiet=not enabled, markup=False, highlight=False, soft_wrap=True
        )
        self._is_live = enabled and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(20),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=Console().is_terminal,
            disable=not self._is_live,
        )
        self._task = self._bar.add_task("", total=batches, status="")
        self._steps, self._started = 0, monotonic()
        self._shown = self._epoch_started = self._started

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()

    def step(self, epoch: int, batch: int, logs: Callable[[], Logs]) -> None:
        self._steps, now = self._steps + 1, monotonic()
        if now - self._shown < (_REDRAW_SECONDS if self._is_live else _REPORT_SECONDS):
            return
        self._shown, status = now, self._described(logs())
        if self._batches is not None:
            steps_left = (self._epochs - epoch) * self._batches - batch
            status += f"  {_duration(steps_left * (now - self._started) / self._steps)} left"
        title = f"epoch {epoch + 1}/{self._epochs}"
        self._bar.update(self._task, description=title, completed=batch, status=status)
        if self._is_live:
            self._bar.refresh()
        else:
            self.note(f"{title}  batch {batch}/{self._batches or '?'}  {status}")

    def epoch(self, epoch: int, logs: Logs) -> None:
        seconds, self._epoch_started = monotonic() - self._epoch_started, monotonic()
        self.note(f"epoch {epoch}/{self._epochs}  {self._described(logs)}  in {_duration(seconds)}")

    def note(self, text: str) -> None:
        self._console.print(text)

    def _described(self, logs: Logs) -> str:
        return "  ".join(
            f"{name} {value:.2%}" if name.endswith("accuracy") else f"{name} {value:.4g}"
            for name, value in logs.items()
            if self._names is None or name in self._names
        )


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
