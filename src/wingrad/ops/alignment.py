"""The sum over all alignments of a label sequence with a longer input, for the CTC loss.

An alignment walks through the states blank, label 1, blank, ..., label S, blank. At each step it
stays, moves on by one, or skips a blank that lies between two different labels.
"""

from __future__ import annotations

from wingrad.core.composite import Composite
from wingrad.core.dispatch import apply
from wingrad.core.op import Call, Gradients
from wingrad.core.tensor import Tensor
from wingrad.ops.creation import count_beside
from wingrad.ops.joining import cat, stack
from wingrad.ops.padding import pad

# Stands for the logarithm of 0, whose differences would be NaN.
IMPOSSIBLE = -1e30


def _sweep(scores: Tensor, skips: Tensor) -> Tensor:
    """For each step and state, the log-probability of getting there, without its own score."""
    states, steps = skips.shape[1], scores.unbind(0)
    start = pad(skips.new_zeros(skips.shape[0], 2), (0, states), value=IMPOSSIBLE)
    arrivals = [start[:, :states]]
    for score in steps[:-1]:
        stayed = arrivals[-1] + score
        earlier = pad(stayed, (2, 0), value=IMPOSSIBLE)
        arrivals.append(_log_of_sum(stayed, earlier[:, 1:-1], earlier[:, :-2] + skips))
    return stack(arrivals)


def _log_of_sum(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    top = first.detach().maximum(second.detach()).maximum(third.detach())
    return ((first - top).exp() + (second - top).exp() + (third - top).exp()).log() + top


# Takes the scores (T, N, states), and (N, states) with 0 where a skip may end, else IMPOSSIBLE.
ALIGNMENT_SWEEP = Composite("alignment_sweep", _sweep, infer=lambda scores, skips: scores)
ALIGNMENT_SWEEP.stays_whole = True


def _backwards(lengths: Tensor, size: int) -> Tensor:
    """For each sample, `length - 1` down to 0, and then negative numbers: (N, size)."""
    return lengths.unsqueeze(1) - 1 - count_beside(lengths, size)


def _likelihood(scores: Tensor, skips: Tensor, steps: Tensor, states: Tensor) -> Tensor:
    arrivals = apply(ALIGNMENT_SWEEP, scores, skips)
    last = (steps - 1).clamp(min=0)[None, :, None].expand(1, *skips.shape)
    ends = (arrivals.gather(0, last) + scores.gather(0, last))[0]
    from_end = _backwards(states, skips.shape[1])
    total = ends.where((from_end == 0) | (from_end == 1), IMPOSSIBLE).logsumexp(1)
    return total.where(steps > 0, (states > 1).to(total.dtype) * IMPOSSIBLE)


def _likelihood_gradient(call: Call, grad: Tensor) -> Gradients:
    """A score's gradient is the share of the alignments that pass through it.

    Those are a way there times a way onwards, and the ways onwards are a sweep from the end.
    """
    scores, skips, steps, states = call.inputs
    times, places = _backwards(steps, scores.shape[0]).T, _backwards(states, skips.shape[1])

    def mirrored(x: Tensor) -> Tensor:
        x = x.gather(0, times.clamp(min=0).unsqueeze(2).expand(x.shape))
        return x.gather(2, places.clamp(min=0).expand(x.shape))

    # Backwards, a skip ends where it started before.
    starts = pad(skips, (0, 2), value=IMPOSSIBLE)[:, 2:].gather(1, places.clamp(min=0))
    both = apply(ALIGNMENT_SWEEP, cat([scores, mirrored(scores)], 1), cat([skips, starts]))
    arrivals, onwards = both[:, : skips.shape[0]], mirrored(both[:, skips.shape[0] :])
    total = call.output.unsqueeze(1)
    counts = (times >= 0).unsqueeze(2) & (places >= 0) & (total > IMPOSSIBLE / 2)
    shares = (arrivals + scores + onwards - total).where(counts, IMPOSSIBLE).exp()
    return shares * grad.unsqueeze(1), None, None, None


# Also takes each sample's number of steps and of states, and gives its log-likelihood.
ALIGNMENT = Composite(
    "alignment", _likelihood, gradient=_likelihood_gradient, keeps=True, keeps_outputs=True
)
