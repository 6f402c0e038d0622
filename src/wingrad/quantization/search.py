"""Calibrating a network, and finding how few of its layers must stay float."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from math import sqrt
from typing import NamedTuple

from wingrad.errors import ArgumentError
from wingrad.quantization.batches import Batch, Progress, silently
from wingrad.quantization.covariance import Covariances
from wingrad.quantization.equalization import equalize
from wingrad.quantization.judging import Judge, Metric, Model, Score, compiled
from wingrad.quantization.layers import Layer, layers_of
from wingrad.quantization.network import Network, watch
from wingrad.quantization.placement import Structure
from wingrad.quantization.preparation import prepare
from wingrad.quantization.ranges import Ranges
from wingrad.quantization.rounding import round_weights
from wingrad.quantization.sensitivity import measure
from wingrad.quantization.writing import with_levels

_MOST_TRIALS = 10


class Target(NamedTuple):
    max_drop: float = 1.0  # in points
    max_float: float = 0.5  # the share of the layers' multiplications that may stay float

    def check(self) -> None:
        if not 0 <= self.max_drop <= 100:
            raise ArgumentError(f"the largest drop is from 0 to 100 points, not {self.max_drop}")
        if not 0 <= self.max_float <= 1:
            raise ArgumentError(f"the share in float is from 0 to 1, not {self.max_float}")


class LayerReport(NamedTuple):
    name: str
    operator: str
    error: float  # that its rounding adds to the output, as a share of the output's size
    share: float  # of the layers' multiplications
    is_float: bool


class Report(NamedTuple):
    layers: list[LayerReport]
    metric: Metric | None = None
    score: Score | None = None  # on the samples that neither calibrated nor guided the search
    trials: tuple[tuple[int, Score], ...] = ()  # on those that guided it, by the float layers
    met: bool | None = None

    def shortfall(self, target: Target) -> str:
        assert self.score is not None
        drop, where = self.score.drop, ""
        if drop <= target.max_drop:
            drop = dict(self.trials)[sum(x.is_float for x in self.layers)].drop
            where = " on the samples that guided the search"
        return (
            f"the {self.metric} drops by {drop:.3g} points{where}, over the "
            f"{target.max_drop:g} allowed"
        )


class Calibrated:
    """A float network with all that is needed to quantise any of its layers. It takes 3 passes."""

    def __init__(
        self,
        network: Network,
        batches: Sequence[Batch],
        full_range: bool = False,
        progress: Progress = silently,
    ) -> None:
        prepare(network := network.copy())
        if not (layers := layers_of(network)):
            has_doubles = any(
                x.dtype == "float64" and x.ndim > 1 for x in network.constants.values()
            )
            remedy = "convert it from float64 first" if has_doubles else "run it as it is"
            raise ArgumentError(
                "the model has nothing to quantise: no convolution, linear layer or embedding "
                f"with float32 weights, outside branches and loops; {remedy}"
            )
        equalize(Structure(network, layers), progress(batches, "measuring channels"))
        self.structure = Structure(network, layers)
        ranges, covariances = Ranges(self.structure), Covariances(layers)
        watch(network, progress(batches, "choosing ranges"), ranges, covariances)
        self.grids = ranges.grids()
        self.weights = {
            x: round_weights(x, self.grids.get(x.input), covariances.of(x), full_range)
            for x in layers
        }
        measured = progress(batches, "measuring each layer's error")
        self.effects = measure(self.structure, self.grids, self.weights, measured)
        total = sum(effect.multiplications for effect in self.effects.values()) or 1
        self.shares = {x: effect.multiplications / total for x, effect in self.effects.items()}

    def quantized(self, in_float: Collection[Layer] = ()) -> Network:
        network, placement = self.structure.network, self.structure.place(in_float)
        biases = {layer: layer.bias - effect.drift for layer, effect in self.effects.items()}
        return with_levels(network, placement, self.grids, self.weights, biases)

    def described(self, in_float: Collection[Layer] = ()) -> list[LayerReport]:
        return [
            LayerReport(x.name, x.node.op_type, sqrt(effect.error), self.shares[x], x in in_float)
            for x, effect in self.effects.items()
        ]

    def candidates(self, max_float: float) -> Iterator[list[Layer]]:
        """Ever more of the worst layers, each time enough to halve the squared error."""
        errors = {layer: effect.error for layer, effect in self.effects.items()}
        left = last = sum(errors.values())
        chosen, share, tried = list[Layer](), 0.0, [0]
        yield []
        for layer in sorted(errors, key=errors.__getitem__, reverse=True):
            if share + self.shares[layer] > max_float or len(chosen) + 1 == len(errors):
                continue
            chosen.append(layer)
            share, left = share + self.shares[layer], left - errors[layer]
            if left <= last / 2 and len(tried) + 1 < _MOST_TRIALS:
                last = left
                tried.append(len(chosen))
                yield list(chosen)
        if len(chosen) > tried[-1]:
            yield chosen


def search(
    calibrated: Calibrated,
    reference: Model,
    metric: Metric,
    target: Target,
    guiding: Sequence[Batch],
    judging: Sequence[Batch],
    progress: Progress = silently,
) -> tuple[Network, Report]:
    """The first candidate that meets the target on both sets of samples, or else the best.

    On the guiding samples it must do so with a margin, since the first to pass is likely to
    have been lucky. The judging samples see no other candidate, unless that one fails there.
    """
    guide, judge = Judge(reference, metric), Judge(reference, metric)
    trials, verdicts = list[tuple[list[Layer], Score]](), dict[int, Score]()

    def tried(by: Judge, model: Model, batches: Sequence[Batch], verb: str, kept: int) -> Score:
        return by.score(model, progress(batches, f"{verb} with {kept} in float"))

    def rank(trial: tuple[list[Layer], Score]) -> tuple[bool, float]:
        verdict = verdicts.get(len(trial[0]))
        return bool(verdict and verdict.drop > target.max_drop), trial[1].likely_bound

    for in_float in calibrated.candidates(target.max_float):
        network, kept = calibrated.quantized(in_float), len(in_float)
        model = compiled(network.module())
        trials.append((in_float, score := tried(guide, model, guiding, "trying", kept)))
        if score.likely_bound <= target.max_drop:
            verdicts[kept] = tried(judge, model, judging, "judging", kept)
            if verdicts[kept].drop <= target.max_drop:
                break
    else:
        in_float, score = min(trials, key=rank)
        network, kept = calibrated.quantized(in_float), len(in_float)
        if kept not in verdicts:
            verdicts[kept] = tried(judge, compiled(network.module()), judging, "judging", kept)
    verdict = verdicts[kept]
    met = max(score.drop, verdict.drop) <= target.max_drop
    history = tuple((len(layers), each) for layers, each in trials)
    return network, Report(calibrated.described(in_float), metric, verdict, history, met)
