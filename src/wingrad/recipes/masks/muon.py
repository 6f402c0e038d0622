"""Muon (Jordan et al., 2024), under which a new U-Net learns in a fraction of AdamW's steps."""

from __future__ import annotations

from collections.abc import Sequence

from wingrad.core.tensor import Tensor
from wingrad.ops.creation import zeros_like
from wingrad.ops.optimizer import live_numbers
from wingrad.optim import AdamW
from wingrad.optim.optimizer import Group

_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAMS_SIZE = 0.2  # the root mean square of its steps, so that one learning rate suits both


class Muon(AdamW):
    """The hidden 3x3 convolutions step along their momentum with all its singular values made 1.

    The other weights, and the first layer's, take AdamW's steps.
    """

    def _update(self, group: Group, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        super()._update(group, [pair for pair in pairs if not _is_hidden(pair[0])])
        lr, beta, decay = live_numbers(
            lambda: [group["lr"], group["betas"][0], group["weight_decay"]]
        ).unbind()
        for weight, gradient in pairs:
            if _is_hidden(weight):
                state = self.state[weight]
                if not state:
                    state["exp_avg"] = zeros_like(weight)
                momentum = state["exp_avg"].mul_(beta).add_(gradient)
                step = _orthogonalised((gradient + beta * momentum).flatten(1))
                rate = lr * _ADAMS_SIZE * max(step.shape) ** 0.5
                weight.mul_(1 - lr * decay).sub_(rate * step.reshape(weight.shape))


def _is_hidden(weight: Tensor) -> bool:
    return weight.shape[2:] == (3, 3) and weight.shape[1] > 3


def _orthogonalised(x: Tensor) -> Tensor:
    """Newton and Schulz's iteration, which brings each singular value to between 0.7 and 1.2."""
    a, b, c = _QUINTIC
    x = x / ((x * x).sum().sqrt() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
