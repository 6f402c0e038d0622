"""The loss of connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from wingrad.core.dispatch import apply
from wingrad.core.dtype import float32, int64, promote_types
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from wingrad.nn.functional.averaging import reduced
from wingrad.nn.functional.support import alike, refuse_any, with_gradient_of
from wingrad.ops.alignment import ALIGNMENT, IMPOSSIBLE
from wingrad.ops.counting import read_sizes
from wingrad.ops.creation import count_beside
from wingrad.ops.joining import stack
from wingrad.ops.padding import pad
from wingrad.ops.promotion import require_tensor
from wingrad.ops.sizes import below

Lengths = Tensor | int | Sequence[int]


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-likelihood of label sequences, summed over their alignments with the input.

    `log_probs` is (T, N, C) or (T, C), from `log_softmax`. `targets` is (N, S) with padding, or all
    the sequences end to end. "mean" first divides each loss by its target's length. A target that
    its input is too short for has an infinite loss, or 0 with `zero_infinity`, and no gradient.
    """
    shape = require_tensor(log_probs, "ctc_loss").shape
    if len(shape) not in (2, 3) or below(shape[0], 1):
        raise ShapeError(f"ctc_loss takes log_probs (T, N, C) or (T, C), not {log_probs._spec}")
    if not log_probs.is_floating_point():
        raise DTypeError(f"ctc_loss takes floating-point log_probs, not {log_probs._spec}")
    if blank < 0 or below(shape[-1], blank + 1):
        raise ArgumentError(f"ctc_loss: blank={blank} is not one of the {shape[-1]} classes")
    x = log_probs.to(promote_types(log_probs.dtype, float32))
    x = x if x.ndim == 3 else x.unsqueeze(1)
    steps = _lengths("input_lengths", input_lengths, x)
    sizes = _lengths("target_lengths", target_lengths, x)
    refuse_any(steps > shape[0], f"ctc_loss: input_lengths cannot exceed the {shape[0]} steps")
    labels = _labels(require_tensor(targets, "ctc_loss").to(x.device, int64), sizes, blank)
    states = pad(
        stack([labels, labels.new_full(labels.shape, blank)], 2).flatten(1), (1, 0), value=blank
    )
    may_skip = states != pad(states, (2, 0), value=blank)[:, :-2]
    skips = x.new_zeros(states.shape).where(may_skip, IMPOSSIBLE)
    try:
        scores = x.gather(2, states.expand(shape[0], *states.shape))
    except IndexingError as error:
        raise IndexingError(f"ctc_loss of {log_probs._spec}: among the targets, {error}") from None
    losses = -apply(ALIGNMENT, scores.clamp(min=IMPOSSIBLE), skips, steps, 2 * sizes + 1)
    if losses.requires_grad:
        # PyTorch's gradient has this term too, which `log_softmax` then takes out again.
        is_read = count_beside(x, shape[0]).unsqueeze(1) < steps
        mass = x.where(is_read.unsqueeze(2), -inf).exp().sum((0, 2))
        losses = with_gradient_of(losses, losses + mass)
    losses = losses.masked_fill(losses > -IMPOSSIBLE / 2, 0 if zero_infinity else inf)
    losses = losses / sizes.clamp(min=1) if reduction == "mean" else losses
    return reduced(losses.to(log_probs.dtype).reshape(shape[1:-1]), reduction)


def _lengths(name: str, lengths: Lengths, x: Tensor) -> Tensor:
    given = lengths if isinstance(lengths, Tensor) else x.new_tensor(lengths, dtype=int64)
    if given.is_floating_point():
        raise DTypeError(f"ctc_loss takes integer {name}, not {given._spec}; use .long()")
    if not alike((given.numel(),), x.shape[1:2]):
        raise ShapeError(f"ctc_loss of {x._spec} needs {x.shape[1]} {name}, not {given.numel()}")
    refuse_any(given < 0, f"ctc_loss: {name} cannot be negative")
    return given.to(x.device, int64).flatten()


def _labels(targets: Tensor, sizes: Tensor, blank: int) -> Tensor:
    """The targets as (N, S), with blanks as their padding."""
    if targets.ndim == 1:
        total = targets.shape[0]
        refuse_any(sizes.sum() > total, f"ctc_loss: target_lengths exceed the {total} targets")
        (longest,) = read_sizes(sizes.max())
        places = (sizes.cumsum(0) - sizes).unsqueeze(1) + count_beside(sizes, longest)
        targets = targets[places.clamp(max=total - 1)]
    elif targets.ndim != 2 or not alike(targets.shape[:1], sizes.shape):
        raise ShapeError(f"ctc_loss takes targets ({len(sizes)}, S) or a vector: {targets._spec}")
    width = targets.shape[1]
    refuse_any(sizes > width, f"ctc_loss: target_lengths cannot exceed the {width} columns")
    return targets.where(count_beside(sizes, width) < sizes.unsqueeze(1), blank)
