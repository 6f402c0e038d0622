"""Training in which a rare class counts as much as a common one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.data import Subset
from wingrad.nn import Module, functional
from wingrad.ops.creation import tensor
from wingrad.recipes.task import Task
from wingrad.train import Metric

_EVEN_ENOUGH = 1.25  # the largest class over the smallest
_MOST_REPEATS = 10
_ENOUGH_TO_COUNT = 10  # samples of a class to validate on


def balanced(task: Task) -> Task:
    """Rare samples are repeated to close a part of the gap, and the loss closes the rest."""
    if task.targets is None:
        return task
    counts = np.bincount(task.targets, minlength=len(task.classes)).clip(1)
    if counts.max() <= _EVEN_ENOUGH * counts.min():
        return task
    repeats = np.sqrt(counts.max() / counts).round().astype(int).clip(max=_MOST_REPEATS)
    indices = np.repeat(task.training.indices, repeats[np.asarray(task.targets)]).tolist()
    note = (
        f"the classes have {counts.min():,} to {counts.max():,} samples, and are balanced; "
        "--no-balance lets the common ones count for more"
    )
    held_out = np.bincount(task.judged[1]) if task.judged else np.zeros(0)
    is_noisy = ((held_out > 0) & (held_out < _ENOUGH_TO_COUNT)).any()
    return replace(
        task,
        training=Subset(task.training.dataset, indices),
        loss=LogitAdjustedLoss(counts * repeats),
        metrics=(*task.metrics, *[Metric(_chances, soft_accuracy)] * bool(is_noisy)),
        notes=[*task.notes, note],
    )


def _chances(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    is_of_class = functional.one_hot(targets, logits.shape[1])
    return (logits.softmax(1) * is_of_class).sum(0), is_of_class.sum(0)


def soft_accuracy(chances: Array, samples: Array) -> float:
    """Balanced accuracy, with each sample counted by the probability given to its class.

    Where a class has one sample, a lucky guess of an early epoch would win any count of hits.
    """
    return float((chances[samples > 0] / samples[samples > 0]).mean())


class LogitAdjustedLoss(Module):
    """Cross-entropy after adding the log of each class's frequency (Menon et al., 2021).

    The added term explains how common a class is, so the logits are left to learn what it looks
    like. Unlike weights on the classes, it lets no single rare sample dominate a step.
    """

    log_prior: Tensor

    def __init__(self, counts: Array) -> None:
        super().__init__()
        self.register_buffer("log_prior", tensor(np.log(counts / counts.sum())).float())

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits + self.log_prior.to(logits.device), targets)
