"""One run of `Trainer.fit`: its epochs and steps, and the checkpoints between them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

from wingrad.atomic import remove_leftovers, require_writable
from wingrad.data import DataLoader
from wingrad.data.identity import is_stream
from wingrad.distribute.sharding import agree_on
from wingrad.errors import FileError
from wingrad.io.weights import CHECKPOINT
from wingrad.train import checkpoint
from wingrad.train.batches import Batch, batch_count
from wingrad.train.callbacks import Callback
from wingrad.train.checkpoint import settings
from wingrad.train.divergence import Divergence
from wingrad.train.interrupts import Interrupts
from wingrad.train.memory import afresh
from wingrad.train.metrics import Logs, values_of
from wingrad.train.progress import Display
from wingrad.train.statistics import only_sums

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer


def _prepare(path: str | os.PathLike[str], resume: bool) -> bool:
    """Whether there is a checkpoint to go on from."""
    exists = os.path.isfile(path)
    if exists and resume and not CHECKPOINT.may_replace(path):
        checkpoint.read(path)  # to say what else it is
    require_writable(path, CHECKPOINT)
    remove_leftovers(path)
    if exists and not resume:
        raise FileError(f"{path} exists; pass resume=True to go on from it, or remove it")
    return exists


@dataclass
class Run:
    trainer: Trainer
    data: Iterable[Any]
    epochs: int
    validation_data: Iterable[Any] | None
    callbacks: Sequence[Callback]
    path: str | os.PathLike[str] | None
    every_seconds: float
    every_steps: int | None
    verbose: bool | Sequence[str]

    def __post_init__(self) -> None:
        given = {"training": self.data, "validation": self.validation_data}
        self._sets = {name: data for name, data in given.items() if data is not None}
        shown = self.trainer.strategy.is_chief and self.verbose
        self._display = Display(self.epochs, batch_count(self.data), shown)
        self._interrupts = Interrupts(enabled=self.path is not None)
        self._state: checkpoint.RunState | None = None
        self._before_validation: dict[str, Any] | None = None
        self._saved_at = monotonic()

    def go(self, resume: bool) -> None:
        trainer = self.trainer
        with ExitStack() as stack:
            for callback in self.callbacks:
                stack.enter_context(afresh(callback))
                stack.callback(callback.close)
            self._begin(resume)
            try:
                with self._display, self._interrupts:
                    while trainer.epoch < self.epochs and not trainer.stop_training:
                        self._train_epoch()
                        self._end_epoch()
                    self._tell("on_train_end")
            finally:
                trainer._settings_left = settings.of(trainer)

    def _begin(self, resume: bool) -> None:
        trainer, path = self.trainer, self.path
        is_resumed = path is not None and trainer.strategy.on_chief(lambda: _prepare(path, resume))
        if not trainer.model.training:  # layers that were frozen within a training model stay so
            trainer.model.train()
        self._divergence = Divergence(trainer, path)
        self._divergence.exempt_constants()
        if path is not None:
            self._state = checkpoint.RunState(path, trainer, self._sets, self.callbacks)
        saved = self._state.load(batch_count(self.data)) if self._state and is_resumed else None
        for data in self._sets.values():
            if isinstance(data, DataLoader) and trainer.strategy.num_replicas_in_sync > 1:
                agree_on(data, trainer.strategy._group)
        if saved is None:
            trainer.epoch, trainer.history, trainer.stop_training = 0, {}, False
        self._position = saved or checkpoint.Position.at_start(self.data, self.validation_data)
        if self._state:
            self._state.describe_data()
        self._tell("on_train_begin")
        if not is_resumed:
            self._divergence.exempt_constants()
        if self._state:
            self._state.begin()
        if is_resumed:
            self._announce_resuming()

    def _announce_resuming(self) -> None:
        trainer = self.trainer
        if self._state and self._state.has_dealt_again:
            self._display.note(
                "random_split is dealt as the run began; anything that the script has copied from "
                "its parts before fit() is of another split, unless you seed it"
            )
        if trainer.epoch < self.epochs and not trainer.stop_training:
            rate = trainer.optimizer.param_groups[0].get("lr")
            at = (
                f", at the checkpoint's learning rate of {rate:g}"
                if isinstance(rate, float)
                else ""
            )
            self._display.note(
                f"resuming after step {trainer.step}, in epoch {trainer.epoch + 1}{at}"
            )

    def _tell(self, event: str, *logs: dict[str, float]) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self.trainer, *logs)
        self.trainer.stop_training = bool(self._of_any_rank(self.trainer.stop_training))

    def _of_any_rank(self, number: int) -> int:
        return max(self.trainer.strategy._group.gather(number, "the decision to stop"))

    def _train_epoch(self) -> None:
        trainer, position, data = self.trainer, self._position, self.data
        if isinstance(data, DataLoader) and position.seed is not None:
            data.seed, data.epoch = position.seed, position.first_pass + trainer.epoch
        if not position.has_begun:
            self._tell("on_epoch_begin")
            position.has_begun = True
            position.first_order = self._state.order() if self._state else None
        if self._state and is_stream(data):
            data = position.replayed(data)
        with closing(trainer._one_pass(data, position.batch)) as batches:
            for batch in self._watching(batches):
                measured = trainer._train_on(batch)
                self._divergence.check_loss(measured.logs["loss"], measured.weights["loss"])
                trainer.step += 1
                position.batch += 1
                position.totals.add(measured)
                if position.batch == position.batches:  # before a checkpoint would hold it all
                    position.totals.settle(trainer._reported())
                logs = measured.logs | values_of(trainer.metrics, only_sums(measured.statistics))
                trainer._advance_schedule("step", logs)
                self._tell("on_batch_end", logs)
                self._display.step(trainer.epoch, position.batch, self._so_far)
                if trainer.stop_training:
                    break
                is_due = self.every_steps and trainer.step % self.every_steps == 0
                if is_due or monotonic() - self._saved_at >= self.every_seconds:
                    self._save()

    def _so_far(self) -> Logs:
        return self._position.totals.so_far(self.trainer.metrics)

    def _end_epoch(self) -> None:
        trainer, position = self.trainer, self._position
        logs = trainer._result(position.totals)
        self._divergence.check_state()
        if self.validation_data is not None:
            logs |= {f"val_{name}": x for name, x in self._validate(self.validation_data).items()}
        trainer.epoch += 1
        self._position = position.next_epoch()
        trainer._advance_schedule("epoch", logs)
        self._display.epoch(trainer.epoch, logs)
        for name, value in logs.items():
            trainer.history.setdefault(name, []).append(value)
        self._tell("on_epoch_end", logs)
        self._save()
        self._stop_if_interrupted()

    def _validate(self, data: Iterable[Any]) -> Logs:
        if isinstance(data, DataLoader):
            seed = self._position.validation_seed
            data.seed, data.epoch = data.seed if seed is None else seed, self.trainer.epoch
        # An interrupted validation is done again, so its modes and random draws must not be saved.
        self._before_validation = self._take()
        found = self.trainer._evaluate(data, self._watching)
        self._before_validation = None
        self._divergence.check_validation(found["loss"])
        return found

    def _watching(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The batches, between which an interrupted run is saved and stopped."""
        try:
            for batch in batches:
                yield batch
                self._stop_if_interrupted()
        except Exception:
            if self._interrupts.pending:  # the same signal may have killed the loader's workers
                self._save_and_stop()
            raise

    def _stop_if_interrupted(self) -> None:
        if number := self._of_any_rank(self._interrupts.pending or 0):
            self._interrupts.pending = number
            self._save_and_stop()

    def _save_and_stop(self) -> None:
        self._save()
        self._display.note(f"interrupted after step {self.trainer.step}; saved {self.path}")
        self._of_any_rank(0)  # a rank that ended before rank 0 has saved would end that too
        self._interrupts.deliver()

    def _take(self) -> dict[str, Any] | None:
        is_chief = self.trainer.strategy.is_chief
        return self._state.take(self._position) if self._state and is_chief else None

    def _save(self) -> None:
        if self.path is not None and (state := self._before_validation or self._take()):
            self._divergence.check_state()
            checkpoint.write(state, self.path)
            self._saved_at = monotonic()
