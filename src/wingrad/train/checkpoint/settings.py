"""What a script sets and a checkpoint overrides: rates, frozen weights, modes, parameter groups."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from wingrad.core.tensor import Tensor
from wingrad.errors import FileError
from wingrad.graph.nested import flatten
from wingrad.nn import Module

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer

Settings = dict[str, Any]

_DERIVED = ("params", "initial_lr", "rates", "base_lrs", "_last_lr")
_MOST_NAMED = 3


def layers(trainer: Trainer) -> Iterator[tuple[str, Module]]:
    for name, part in (("model", trainer.model), ("loss", trainer.loss)):
        if hasattr(part, "named_modules"):
            yield from part.named_modules(prefix=name)


def parameters(trainer: Trainer) -> dict[str, Tensor]:
    return {
        f"{owner}.{name}": weight
        for owner, layer in layers(trainer)
        for name, weight in layer.named_parameters(recurse=False)
    }


def flags(trainer: Trainer) -> Settings:
    trained = {f"{name}.requires_grad": x.requires_grad for name, x in parameters(trainer).items()}
    return trained | {f"{name}.training": layer.training for name, layer in layers(trainer)}


def set_flags(trainer: Trainer, saved: Settings) -> None:
    for name, weight in parameters(trainer).items():
        weight.requires_grad_(saved.get(f"{name}.requires_grad", weight.requires_grad))
    for name, layer in layers(trainer):
        layer.training = saved.get(f"{name}.training", layer.training)


def of_optimizer(groups: list[dict[str, Any]], schedule: Mapping[str, Any]) -> Settings:
    found = {
        name + f" of group {number}" * bool(number): value
        for number, group in enumerate(groups)
        for name, value in group.items()
        if name not in _DERIVED
    }
    found |= {f"the schedule's {name}": x for name, x in schedule.items() if name not in _DERIVED}
    return {
        name: f"{value:.12g}" if isinstance(value, float) else repr(value)  # a schedule rounds
        for name, value in found.items()
        if all(isinstance(x, int | float | str | None) for x in flatten(value)[0])
    }


def of(trainer: Trainer) -> Settings:
    schedule = {} if trainer.scheduler is None else trainer.scheduler.state_dict()
    return of_optimizer(trainer.optimizer.param_groups, schedule) | flags(trainer)


def report_overridden(given: Settings, first: Settings, now: Settings, path: object) -> None:
    """Those that were given anew: neither as when the run began, nor as they now are."""
    lost = [
        f"{'the learning rate ' * name.startswith('lr')}{name}={value} (it began as "
        f"{first[name]}, and is now {now[name]})"
        for name, value in given.items()
        if name in first and name in now and value not in (first[name], now[name])
    ]
    if lost:
        more = f", and {len(lost) - _MOST_NAMED} more" * (len(lost) > _MOST_NAMED)
        warnings.warn(
            f"the checkpoint {path} overrides {', '.join(lost[:_MOST_NAMED])}{more}. To change a "
            "setting within a run, do so in a callback's on_epoch_begin",
            stacklevel=7,
        )


def groups(trainer: Trainer) -> list[list[str | None]]:
    """The optimiser's parameters by name. One outside the model and the loss has none."""
    names = {weight: name for name, weight in parameters(trainer).items()}
    return [[names.get(x) for x in group["params"]] for group in trainer.optimizer.param_groups]


def outside(trainer: Trainer) -> list[Tensor]:
    """What the optimiser trains beside the model and the loss, such as a temperature."""
    known = set(parameters(trainer).values())
    return [each for each in trainer.optimizer._parameters() if each not in known]


def regroup(
    trainer: Trainer, saved: list[list[str | None]], first: object, undo: ExitStack
) -> None:
    """Give the optimiser the groups that a callback has made, as when it has unfrozen a layer."""
    if (present := groups(trainer)) == saved:
        return
    if present != first:
        raise FileError("the optimiser has other parameters than it had, or in another order")
    named, optimizer = parameters(trainer), trainer.optimizer
    others = outside(trainer)
    if sum(name is None for group in saved for name in group) != len(others):
        raise FileError("the optimiser was given parameters that are not the model's")
    undo.callback(setattr, optimizer, "param_groups", optimizer.param_groups)
    optimizer.param_groups = [
        optimizer.defaults | {"params": [named[name] if name else others.pop(0) for name in names]}
        for names in saved
    ]
