"""Averages of a model's weights along its training, which often do better than the last ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

from wingrad import pytorch
from wingrad.core.device import DeviceLike
from wingrad.core.mode import mode, no_grad, with_updates
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn.layers.batch_norm import _BatchNorm
from wingrad.nn.module import Module
from wingrad.ops.creation import tensor
from wingrad.optim.lr_scheduler.base import LRScheduler, curve_named, groups_of, per_group
from wingrad.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Tensor], Tensor]
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]


def get_swa_avg_fn() -> Average:
    """An `avg_fn` by which every update counts alike."""
    return lambda average, new, count: average + (new - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` by which each update keeps a share `decay` of the average."""
    if not 0 <= decay <= 1:
        raise ArgumentError(f"decay must be from 0 to 1, not {decay}")
    return lambda average, new, _: average + (new - average) * (1 - decay)


def get_swa_multi_avg_fn() -> MultiAverage:
    """`get_swa_avg_fn` as a `multi_avg_fn`."""
    return _for_lists(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn` as a `multi_avg_fn`."""
    return _for_lists(get_ema_avg_fn(decay))


def _for_lists(function: Average) -> MultiAverage:
    @no_grad()
    def update(averages: Sequence[Tensor], news: Sequence[Tensor], count: Tensor) -> None:
        for average, new in zip(averages, news, strict=True):
            average.copy_(function(average, new, count.to(average.device)))

    return update


class AveragedModel(Module):
    """A copy of `model`, as `module`, whose weights are an average: by default an even one.

    `avg_fn(average, new, count)` returns the next average of one tensor, and `multi_avg_fn` writes
    those of a list. Buffers are copied at each update, or with `use_buffers` averaged too.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ArgumentError("give avg_fn or multi_avg_fn, not both")
        self.module = deepcopy(model) if device is None else deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the averaged copy."""
        return self.module(*args, **kwargs)

    @with_updates
    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the present weights of `model` into the average. This can be traced."""
        pairs = _paired(self.module.parameters(), model.parameters())
        buffers = _paired(self.module.buffers(), model.buffers())
        averaged, copied = (pairs + buffers, []) if self.use_buffers else (pairs, buffers)
        # The first update only copies. A trace cannot ask which one this is, so it selects.
        is_first, is_traced = self.n_averaged == 0, mode.recorder is not None
        if averaged and (is_traced or not is_first):
            update = self.multi_avg_fn or _for_lists(self.avg_fn or get_swa_avg_fn())
            update([own for own, _ in averaged], [new for _, new in averaged], self.n_averaged)
        if is_traced or is_first:
            copied += [(own, new.where(is_first.to(own.device), own)) for own, new in averaged]
        for own, new in copied:
            own.copy_(new)
        self.n_averaged += 1


def _paired(ours: Iterable[Tensor], theirs: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    ours, theirs = list(ours), list(theirs)
    if [each.shape for each in ours] != [each.shape for each in theirs]:
        raise ShapeError("this model has other weights or buffers than the one that is averaged")
    return [(own, new.to(own.device)) for own, new in zip(ours, theirs, strict=True)]


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike = None) -> None:
    """Measure the batch norms' statistics afresh in one pass, as averaged weights need.

    A batch is the model's input, or a list or a tuple that begins with it.
    """
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momenta:
        return
    modes = {layer: layer.training for layer in model.modules()}
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        for layer, training in modes.items():
            layer.training = training


class SWALR(LRScheduler):
    """Takes the rate from where it is to `swa_lr` in `anneal_epochs` steps, and holds it there."""

    _uncalled = ("_get_initial_lr", "_set_anneal_func")

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        curve_named(anneal_strategy)
        if anneal_epochs < 0:
            raise ArgumentError(f"anneal_epochs must be at least 0, not {anneal_epochs}")
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        rates = per_group("swa_lr", swa_lr, optimizer)
        for group, rate in zip(groups_of(optimizer), rates, strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        curve, step, kept = curve_named(self._anneal_strategy), self._step_count - 1, 0.0
        if step < self.anneal_epochs:  # the share of the distance to `swa_lr` that this step leaves
            before, now = (curve(1, 0, max(0, at) / self.anneal_epochs) for at in (step - 1, step))
            kept = now / before
        return [g["swa_lr"] + (g["lr"] - g["swa_lr"]) * kept for g in self.optimizer.param_groups]


pytorch.mirror(__name__)
