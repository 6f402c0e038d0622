"""One run of `Trainer.fit`: its epochs and steps, and the checkpoints between them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from math import isfinite
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from wingrad.atomic import remove_leftovers, require_writable
from wingrad.data import DataLoader
from wingrad.errors import FileError, TrainingError
from wingrad.train import checkpoint
from wingrad.train.batches import Batch, batch_count, one_pass
from wingrad.train.callbacks import Callback
from wingrad.train.interrupts import Interrupts
from wingrad.train.metrics import Means
from wingrad.train.progress import Display

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer


def _prepare(path: str | os.PathLike[str]) -> bool:
    """Whether a checkpoint is there."""
    require_writable(path)
    remove_leftovers(path)
    return os.path.exists(path)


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
    verbose: bool

    def __post_init__(self) -> None:
        loader = self.data if isinstance(self.data, DataLoader) else None
        seed, first_pass = (None, 0) if loader is None else (loader.seed, loader.epoch)
        self._position = checkpoint.Position(batch_count(self.data), seed, first_pass)
        is_chief = self.trainer.strategy.is_chief
        self._display = Display(self.epochs, self._position.batches, self.verbose and is_chief)
        self._interrupts = Interrupts(enabled=self.path is not None)
        self._saved_at = monotonic()

    def begin(self, resume: bool) -> None:
        trainer, path = self.trainer, self.path
        if path is None or not trainer.strategy.on_chief(lambda: _prepare(path)):
            trainer.epoch, trainer.history, trainer.stop_training = 0, {}, False
            return
        if not resume:
            raise FileError(f"{path} exists; pass resume=True to go on from it, or remove it")
        self._position = checkpoint.load(path, trainer, self._position.batches, self.callbacks)
        if trainer.epoch < self.epochs and not trainer.stop_training:
            self._display.note(f"resuming after step {trainer.step}, in epoch {trainer.epoch + 1}")

    def go(self) -> None:
        trainer = self.trainer
        try:
            with self._display, self._interrupts:
                self._tell("on_train_begin")
                while trainer.epoch < self.epochs and not trainer.stop_training:
                    self._train_epoch()
                    self._end_epoch()
                self._tell("on_train_end")
        finally:
            for callback in self.callbacks:
                callback.close()

    def _tell(self, event: str, *logs: dict[str, float]) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self.trainer, *logs)
        self.trainer.stop_training = bool(self._of_any_rank(self.trainer.stop_training))

    def _of_any_rank(self, number: int) -> int:
        return max(self.trainer.strategy._group.gather(number, "the decision to stop"))

    def _train_epoch(self) -> None:
        trainer, position = self.trainer, self._position
        if isinstance(self.data, DataLoader) and position.seed is not None:
            self.data.seed, self.data.epoch = position.seed, position.first_pass + trainer.epoch
        if position.batch == 0:
            self._tell("on_epoch_begin")
        batches = one_pass(self.data, trainer.model, trainer.strategy, position.batch)
        with closing(batches):
            for batch in self._watching(batches):
                logs, samples = trainer._train_on(batch)
                if not isfinite(logs["loss"]):
                    self._diverged(f"the loss is {logs['loss']} at step {trainer.step + 1}")
                trainer.step += 1
                position.batch += 1
                position.means.add(logs, samples)
                trainer._advance_schedule("step")
                self._tell("on_batch_end", logs)
                self._display.step(trainer.epoch, position.batch, position.means.result())
                if trainer.stop_training:
                    break
                is_due = self.every_steps and trainer.step % self.every_steps == 0
                if is_due or monotonic() - self._saved_at >= self.every_seconds:
                    self._save()

    def _end_epoch(self) -> None:
        trainer, position = self.trainer, self._position
        logs = position.means.result()
        self._require_finite_weights()
        if self.validation_data is not None:
            if isinstance(self.validation_data, DataLoader):
                self.validation_data.epoch = trainer.epoch
            found = trainer._evaluate(self.validation_data, self._watching)
            if not isfinite(found["loss"]):
                self._diverged(f"the validation loss is {found['loss']} after step {trainer.step}")
            logs |= {f"val_{name}": value for name, value in found.items()}
        trainer.epoch += 1
        position.batch, position.means = 0, Means()
        trainer._advance_schedule("epoch")
        self._display.epoch(trainer.epoch, logs)
        for name, value in logs.items():
            trainer.history.setdefault(name, []).append(value)
        self._tell("on_epoch_end", logs)
        self._save()
        self._stop_if_interrupted()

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

    def _save(self) -> None:
        if self.path is not None and self.trainer.strategy.is_chief:
            self._require_finite_weights()
            checkpoint.save(self.path, self.trainer, self._position, self.callbacks)
            self._saved_at = monotonic()

    def _require_finite_weights(self) -> None:
        """A gradient can go wrong a step before the loss shows it."""
        for name, weight in self.trainer.model.named_parameters():
            if not weight.isfinite().all():
                self._diverged(f"{name} is no longer finite after step {self.trainer.step}")

    def _diverged(self, finding: str) -> NoReturn:
        is_kept = self.path is not None and os.path.exists(self.path)
        kept = f" The last good checkpoint is {self.path}." if is_kept else ""
        raise TrainingError(
            f"training has diverged: {finding}, in epoch {self.trainer.epoch + 1}. Lower the "
            f"learning rate, and check the data for NaN.{kept}"
        )
