"""A softmax over very many classes, which spends less on the rare ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn.containers import ModuleList, Sequential
from wingrad.nn.functional.averaging import reduced
from wingrad.nn.functional.support import alike, refuse_any
from wingrad.nn.layers.dense import Linear
from wingrad.nn.layers.weights import DeviceLike
from wingrad.nn.module import Module
from wingrad.ops.joining import cat


class AdaptiveOutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Features (N, in_features) and classes (N,) to their log-probabilities, and the mean loss.

    Classes are numbered from the most frequent. Those below `cutoffs[0]` are scored directly, and
    each later cluster through a layer that is `div_value` times narrower than the one before.
    """

    _uncalled = ("_get_full_log_prob",)

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or any(low >= high for low, high in pairwise([0, *self.cutoffs])):
            raise ArgumentError(f"cutoffs must rise between 1 and {n_classes - 1}: {cutoffs}")
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for level, (low, high) in enumerate(pairwise(self.cutoffs), start=1):
            sizes = in_features, int(in_features // div_value**level), high - low
            self.tail.append(
                Sequential(*(Linear(a, b, False, device, dtype) for a, b in pairwise(sizes)))
            )

    def reset_parameters(self) -> None:
        """Draw the weights of the head and of each cluster anew."""
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> AdaptiveOutput:
        if input_.ndim not in (1, 2) or not alike(input_.shape[:-1], target_.shape):
            raise ShapeError(
                f"AdaptiveLogSoftmaxWithLoss takes (N, {self.in_features}) and (N,), or both "
                f"without N, not {input_._spec} and {target_._spec}"
            )
        input, target = (input_, target_) if target_.ndim else (input_[None], target_[None])
        refuse_any(
            (target < 0) | (target >= self.n_classes),
            f"the targets must be from 0 to {self.n_classes - 1}",
        )
        in_head, output = target, input.new_zeros(target.shape)
        for cluster, (low, high) in enumerate(pairwise(self.cutoffs)):
            is_member = (target >= low) & (target < high)
            in_head = in_head.masked_fill(is_member, self.shortlist_size + cluster)
            rows = is_member.nonzero()[:, 0]
            within = _likelihood(self.tail[cluster](input[rows]), target[rows] - low)
            output = output.index_add(0, rows, within)
        output = (output + _likelihood(self.head(input), in_head)).reshape(target_.shape)
        return AdaptiveOutput(output, reduced(-output, "mean"))

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities (N, n_classes) of all classes."""
        direct, clusters = (
            self.head(input).log_softmax(1).split([self.shortlist_size, self.n_clusters], 1)
        )
        tails = [
            tail(input).log_softmax(1) + clusters[:, cluster, None]
            for cluster, tail in enumerate(self.tail)
        ]
        return cat([direct, *tails], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The most likely class of each sample."""
        return self.log_prob(input).argmax(1)


def _likelihood(scores: Tensor, target: Tensor) -> Tensor:
    return scores.log_softmax(1).gather(1, target.unsqueeze(1)).squeeze(1)
