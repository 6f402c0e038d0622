"""Noticing that a run has left the finite numbers, before that is saved."""

from __future__ import annotations

import os
from collections.abc import Iterator
from math import inf, isfinite
from typing import TYPE_CHECKING, NoReturn

from wingrad.core.tensor import Tensor
from wingrad.errors import TrainingError
from wingrad.train.checkpoint import settings

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer

_REMEDY = "Lower the learning rate, and check the data for NaN and for huge values."


class Divergence:
    def __init__(self, trainer: Trainer, checkpoint: str | os.PathLike[str] | None) -> None:
        self._trainer, self._checkpoint = trainer, checkpoint
        self._exempt: set[str] = set()

    def exempt_constants(self) -> None:
        """One may be infinite by design, as the bound of a clamp or a minimum so far is."""
        self._exempt |= {n for n, x in self._state() if not (x.requires_grad or _is_sound(x))}

    def check_loss(self, loss: float, weight: float) -> None:
        """A mean over no targets is NaN, but its gradient is zero."""
        if weight and not isfinite(loss):
            self._raise(f"the loss is {loss} at step {self._trainer.step + 1}")

    def check_validation(self, loss: float) -> None:
        if not isfinite(loss):
            self._raise(f"the validation loss is {loss} after step {self._trainer.step}")

    def check_state(self) -> None:
        """A gradient can go wrong a step before the loss shows it, and a statistic without it."""
        for name, tensor in self._state():
            if name not in self._exempt and not _is_sound(tensor):
                self._raise(f"{name} is no longer finite after step {self._trainer.step}")

    def _state(self) -> Iterator[tuple[str, Tensor]]:
        states = self._trainer.optimizer.state
        for owner, layer in settings.layers(self._trainer):
            for own, tensor in layer._own_state().items():
                yield (name := f"{owner}.{own}".removeprefix("model.")), tensor
                for key, value in states.get(tensor, {}).items():
                    if isinstance(value, Tensor):
                        yield f"the optimiser's {key} of {name}", value

    def _raise(self, finding: str) -> NoReturn:
        path, epoch = self._checkpoint, self._trainer.epoch + 1
        kept = f" The last good checkpoint is {path}." if path and os.path.exists(path) else ""
        raise TrainingError(f"training has diverged: {finding}, in epoch {epoch}. {_REMEDY}{kept}")


def _is_sound(tensor: Tensor) -> bool:
    """What is not trained may be a mask, which holds minus infinity."""
    if not tensor.is_floating_point():
        return True
    return bool((tensor.isfinite() if tensor.requires_grad else tensor < inf).all())
