"""What can happen between the steps and the epochs of `Trainer.fit`."""

from __future__ import annotations

import os
from math import inf
from typing import TYPE_CHECKING, Any, Self

from wingrad import extras, io
from wingrad.atomic import remove_leftovers, require_writable
from wingrad.data.fingerprints import file_digest
from wingrad.errors import ArgumentError, FileError
from wingrad.io.weights import WEIGHTS
from wingrad.train.metrics import NAMED, Logs

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer


class Callback:
    """Override the methods that you need. Setting `trainer.stop_training` ends the run.

    It starts afresh for each new run, and a checkpoint keeps the attributes that it changes.
    Under a strategy, each rank has its callbacks; log only where `trainer.strategy.is_chief`.

    ```python
    class StopAfterTwo(wg.train.Callback):
        def on_epoch_end(self, trainer, logs):
            trainer.stop_training = trainer.epoch == 2

    model, batches = nn.Linear(4, 1), [(wg.randn(8, 4), wg.randn(8, 1))]
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), lr=0.1), F.mse_loss)
    assert len(trainer.fit(batches, epochs=9, callbacks=StopAfterTwo())["loss"]) == 2
    ```
    """

    # In slots, so that a `state_dict` of `vars(self)` holds only the subclass's own.
    __slots__ = ("__dict__", "__weakref__", "_arguments", "_last_run")
    _arguments: tuple[Any, ...]  # a list among them is the caller's, and is never reset
    _last_run: tuple[dict[str, Any], dict[str, Any]]  # what `memory.afresh` needs to take it back

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        callback = super().__new__(cls)
        object.__setattr__(callback, "_arguments", (*args, *kwargs.values()))  # it may be frozen
        object.__setattr__(callback, "_last_run", ({}, {}))
        return callback

    def on_train_begin(self, trainer: Trainer) -> None:
        """Also when a run resumes, after `load_state_dict`."""

    def on_epoch_begin(self, trainer: Trainer) -> None:
        """`trainer.epoch` epochs are done."""

    def on_batch_end(self, trainer: Trainer, logs: Logs) -> None:
        """`logs` has this batch's loss and metrics."""

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        """`logs` has the epoch's means, and the validation's with `val_` before their names."""

    def on_train_end(self, trainer: Trainer) -> None:
        """Only when the run has reached its end, or has been stopped early."""

    def close(self) -> None:
        """However the run ends."""

    def state_dict(self) -> dict[str, Any]:
        """Override this to choose what a checkpoint keeps, in place of the changed attributes."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave, when a run resumes."""
        vars(self).update(state)


class _Monitor(Callback):
    """Follows the best value so far of one entry of the logs."""

    def __init__(self, monitor: str, mode: str | None, min_delta: float = 0.0) -> None:
        is_score = monitor.endswith("accuracy" if "loss" in monitor else (*NAMED,))
        if mode is None and not (is_score or monitor.endswith(("loss", "error"))):
            raise ArgumentError(f'is a lower {monitor!r} better? Give mode="min" or mode="max"')
        if mode not in (None, "min", "max"):
            raise ArgumentError(f'mode must be "min" or "max", not {mode!r}')
        self.monitor, self._min_delta = monitor, min_delta
        self._sign = -1 if mode == "max" or (not mode and is_score) else 1
        self.best, self.best_epoch = self._sign * inf, 0

    def on_train_begin(self, trainer: Trainer) -> None:
        if trainer.epoch == 0:  # a new run owes nothing to the one before
            self.best, self.best_epoch = self._sign * inf, 0

    def _gain(self, logs: Logs) -> float:
        if self.monitor not in logs:
            hint = "; give fit() validation_data" if self.monitor.startswith("val_") else ""
            raise ArgumentError(
                f"{type(self).__name__} follows {self.monitor!r}, but there are only "
                f"{', '.join(logs)}{hint}"
            )
        return self._sign * (self.best - logs[self.monitor])

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best": self.best, "best_epoch": self.best_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["best_epoch"] and state.get("monitor", self.monitor) != self.monitor:
            raise FileError(
                f"{type(self).__name__} followed {state['monitor']!r}, and not {self.monitor!r}"
            )
        self.best, self.best_epoch = state["best"], state["best_epoch"]


class EarlyStopping(_Monitor):
    """Stops once `patience` epochs in a row have not improved `monitor` by over `min_delta`.

    ```python
    model, batches = nn.Linear(4, 1), [(wg.randn(8, 4), wg.randn(8, 1))]
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), lr=0.1), F.mse_loss)
    patient = wg.train.EarlyStopping("loss", patience=2, min_delta=0.05)
    assert len(trainer.fit(batches, epochs=100, callbacks=patient)["loss"]) < 100
    ```
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        *,
        patience: int = 3,
        min_delta: float = 0.0,
        mode: str | None = None,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = patience

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self._gain(logs) > self._min_delta:
            self.best, self.best_epoch = logs[self.monitor], trainer.epoch
        elif trainer.epoch - self.best_epoch >= self.patience:
            trainer.stop_training = True


class SaveBest(_Monitor):
    """Writes the model's state dict whenever `monitor` is at its best, the later of equals.

    With `restore`, the model has those weights again when the run ends.

    ```python
    model, batches = nn.Linear(4, 1), [(wg.randn(8, 4), wg.randn(8, 1))]
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), lr=0.1), F.mse_loss)
    best = wg.train.SaveBest("best.safetensors", restore=True)
    trainer.fit(batches, epochs=3, validation_data=batches, callbacks=best)
    assert wg.equal(wg.load("best.safetensors")["weight"], model.weight)
    ```
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        monitor: str = "val_loss",
        *,
        mode: str | None = None,
        restore: bool = False,
    ) -> None:
        super().__init__(monitor, mode)
        self.path, self.restore = path, restore
        self._checksum: str | None = None  # of the file, which another run may write to as well

    def on_train_begin(self, trainer: Trainer) -> None:
        super().on_train_begin(trainer)
        if trainer.strategy.is_chief:
            require_writable(self.path, WEIGHTS)
            remove_leftovers(self.path)

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self._gain(logs) >= 0:
            if trainer.strategy.is_chief:
                io.save(trainer.model.state_dict(), self.path)
                self._checksum = _checksum(self.path) if self.restore else None
            self.best, self.best_epoch = logs[self.monitor], trainer.epoch

    def on_train_end(self, trainer: Trainer) -> None:
        if self.restore and self.best_epoch:
            trainer.model.load_state_dict(trainer.strategy.on_chief(self._best_weights))

    def _best_weights(self) -> Any:
        weights = io.load(self.path)
        if self._checksum not in (None, _checksum(self.path)):
            raise FileError(
                f"{self.path} no longer holds the weights of this run's epoch {self.best_epoch}, "
                "so the model keeps its last; give each run a path of its own"
            )
        return weights

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"checksum": self._checksum}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._checksum = state.get("checksum")


def _checksum(path: str | os.PathLike[str]) -> str:
    return file_digest(os.fspath(path)).hex()


class TensorBoard(Callback):
    """Logs each epoch's means, and the loss and the learning rate of every `every`-th step.

    ```python
    model, batches = nn.Linear(4, 1), [(wg.randn(8, 4), wg.randn(8, 1))]
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), lr=0.1), F.mse_loss)
    trainer.fit(batches, epochs=3, callbacks=wg.train.TensorBoard("logs"))
    # Then, in a shell: tensorboard --logdir logs
    ```
    """

    def __init__(self, log_dir: str | os.PathLike[str] = "logs", *, every: int = 10) -> None:
        self._library = extras.require("tensorboardX", "train", "logging for TensorBoard")
        self.log_dir, self.every = log_dir, max(every, 1)
        self._writer: Any = None

    def on_train_begin(self, trainer: Trainer) -> None:
        if not trainer.strategy.is_chief:
            return
        # What an interrupted run logged after its last checkpoint is hidden.
        purge = trainer.step + 1 if trainer.step else None
        try:
            self._writer = self._library.SummaryWriter(
                os.path.abspath(self.log_dir),
                purge_step=purge,
                filename_suffix=f".{os.getpid()}.{trainer.step}",
                flush_secs=10,
            )
        except OSError as error:
            raise FileError(f"cannot write logs to {self.log_dir}: {error.strerror}") from None

    def on_batch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self._writer and trainer.step % self.every == 0:
            rate = trainer.optimizer.param_groups[0]["lr"]
            self._writer.add_scalar("step/loss", logs["loss"], trainer.step)
            self._writer.add_scalar("step/learning_rate", rate, trainer.step)

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self._writer:
            for name, value in logs.items():
                self._writer.add_scalar(f"epoch/{name}", value, trainer.step)
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
