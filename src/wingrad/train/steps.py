"""One batch, through the model and the loss: training on it, judging it, and what it adds."""

from __future__ import annotations

from inspect import isfunction
from math import isnan, nan
from typing import TYPE_CHECKING, Any

import numpy as np

from wingrad.core.dim import Sizes
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor
from wingrad.data.columns import joined, mapped, outline
from wingrad.distribute import Strategy
from wingrad.distribute.gathering import Part, gathered
from wingrad.errors import DistributedError, ShapeError
from wingrad.graph import function
from wingrad.graph.nested import flatten, unflatten
from wingrad.graph.running.compiling import Options
from wingrad.graph.tracing.built_in import BuiltInTest, is_wingrads
from wingrad.graph.tracing.function import Function as TracedFunction
from wingrad.models.text.network import TakesTokens
from wingrad.nn import Module
from wingrad.nn.utils import clip_grad_norm_
from wingrad.optim import Optimizer
from wingrad.train import statistics
from wingrad.train.batches import Batch, everyones
from wingrad.train.losses import Loss, Score, is_separable, score
from wingrad.train.metrics import Function, Metric
from wingrad.train.outcome import Outcome
from wingrad.train.statistics import Statistics
from wingrad.train.totals import Means, Measured
from wingrad.train.whole_set import Rows

if TYPE_CHECKING:
    from wingrad.train.trainer import Trainer


class TracedDescent:
    """`descend` as a graph. Its Python is skipped for as long as none of it is the user's."""

    def __init__(self) -> None:
        self._recording = function(descend)
        self._pure = TracedFunction(descend, Options(), pure=True, free_sizes=_free_length)
        self._is_own_model, self._is_own_loss = BuiltInTest(), BuiltInTest()

    def __call__(
        self, model: Module, optimizer: Optimizer, loss: Loss, *others: Any
    ) -> tuple[Score, Any]:
        is_own = (
            self._is_own_model(model)
            and (self._is_own_loss(loss) or (isfunction(loss) and is_separable(loss)))
            and is_wingrads(type(optimizer))
            and not any(map(callable, vars(optimizer).values()))  # such as a `step` of its own
            and not any(parameter._hooks for parameter in optimizer._parameters())
        )
        step = self._pure if is_own else self._recording
        return step(model, optimizer, loss, *others)  # type: ignore[no-any-return]


def _free_length(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[int, Spec], Sizes]:
    """A classifier of texts needs one trace for all lengths, as its loss does not see them."""
    model, *_, inputs, named_inputs, targets, _ = args
    if isinstance(model, TakesTokens) and isinstance(targets, Tensor) and targets.ndim == 1:
        return model._free_sizes(inputs, named_inputs, fixed_batch=True)
    return {}, Sizes()


def forward(model: Module, inputs: tuple[Any, ...], named_inputs: dict[str, Any]) -> Any:
    return model(*inputs, **named_inputs)


def judge(
    loss: Loss, strategy: Strategy, outputs: Any, targets: Any, part: Part | None
) -> tuple[Score, Any]:
    """With `part`, the targets are the global batch's, and so are the outputs that are returned."""
    if part is None:
        return score(loss, outputs, targets), outputs
    outputs = gathered(outputs, part, strategy._group)
    try:
        return score(loss, outputs, targets), outputs
    except ShapeError as error:
        raise DistributedError(
            f"{error}. A loss of your own gets the outputs and targets of all ranks, so all that "
            "it needs of a sample must be among the outputs, with the samples on the first axis"
        ) from error


def descend(
    model: Module,
    optimizer: Optimizer,
    loss: Loss,
    max_grad_norm: float | None,
    strategy: Strategy,
    inputs: tuple[Any, ...],
    named_inputs: dict[str, Any],
    targets: Any,
    part: Part | None,
) -> tuple[Score, Any]:
    optimizer.zero_grad()
    scored, outputs = judge(loss, strategy, forward(model, inputs, named_inputs), targets, part)
    if part is None:
        strategy._backward(scored.value, scored.divisor, scored.reduction or "mean")
    else:  # each rank has the whole loss, so their shares of it add up to one
        strategy._backward(scored.value, None, "mean")
    if max_grad_norm is not None:
        clip_grad_norm_(optimizer._parameters(), max_grad_norm)
    optimizer.step()
    optimizer.zero_grad()  # so that the gradients do not outlast the step
    leaves, structure = flatten(scored)
    return unflatten(structure, map(_detached, leaves)), mapped(_detached, outputs)


def _detached(leaf: Any) -> Any:
    return leaf.detach() if isinstance(leaf, Tensor) else leaf


def kept(batch: Any) -> Any:
    """To outlast the next batch, which the model or the data may write into the same tensors."""
    return mapped(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, batch)


def measure(trainer: Trainer, batch: Batch, scored: Score, outputs: Any) -> Measured:
    """The loss and the metrics of the global batch."""
    strategy, part = trainer.strategy, batch.part
    value = scored.value.item()
    weight = float(scored.divisor) if scored.reduction == "mean" else batch.samples
    if not batch.samples or (isnan(value) and scored.is_empty()):
        weight = 0
    total = value if scored.reduction == "sum" else value * weight
    samples, total = batch.samples, total if weight else 0
    outcome = Outcome(outputs, batch.targets, trainer.loss, scored.ignored)
    found = {
        name: metric._measure(outcome)
        for name, metric in trainer.metrics.items()
        if samples and isinstance(metric, Metric)
    }
    is_shard = part is None and strategy.num_replicas_in_sync > 1
    if is_shard:
        (samples, total, weight), found = _summed(strategy, [samples, total, weight], found)
    elif part is not None:  # all have the whole, but a loss may add a term of the rank's own
        total = total * part.own / samples if part.own else 0
        total = strategy._group.sum(np.array([total], float), "the loss").item()

    logs, weights = {"loss": total / weight if weight else nan}, {"loss": weight}
    functions: dict[str, Function] = {n: f for n, f in trainer.metrics.items() if callable(f)}
    rows = [Rows(kept((outputs, batch.targets)), batch.samples)]
    if functions and is_shard:
        rows = _from_all_ranks(strategy, rows[0])
    for name, each in functions.items():
        means = Means()
        for pair, count in rows:
            means.add(name, float(each(*pair)), count)
        logs[name], weights[name] = means.result()[name], samples
    if scored.reduction is None:
        functions["loss"] = trainer.loss
    return Measured(logs, weights, samples, functions, rows, scored.ignored, found)


def _summed(
    strategy: Strategy, numbers: list[float], own: dict[str, Statistics]
) -> tuple[list[Any], dict[str, Statistics]]:
    """Over the ranks, in one exchange and in their order, so that all get the same bits."""
    everyone = strategy._group.gather((numbers, own), "the metrics")
    totals: dict[str, Statistics] = {}
    for _, theirs in everyone:
        statistics.add(totals, theirs)
    return [sum(column) for column in zip(*(x for x, _ in everyone), strict=True)], totals


def _from_all_ranks(strategy: Strategy, own: Rows) -> list[Rows]:
    """As one, if they can be joined."""
    parts = [Rows(pair, count) for pair, count in everyones(strategy, *own) if count]
    pairs, counts = zip(*parts, strict=True)
    is_alike = len({outline(*part) for part in parts}) == 1
    return [Rows(joined(pairs, counts), sum(counts))] if is_alike else parts
