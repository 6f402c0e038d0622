"""One step of an LSTM and of a GRU, for `nn` and for imported models alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from wingrad.core.tensor import Tensor

__all__: list[str] = []

Activation = Callable[[Tensor], Tensor]


def _sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


def _tanh(x: Tensor) -> Tensor:
    return x.tanh()


class Activations(NamedTuple):
    gate: Activation = _sigmoid
    candidate: Activation = _tanh
    output: Activation = _tanh  # of an LSTM's cell


_USUAL = Activations()


def lstm_step(
    gates: Tensor,
    cell: Tensor,
    *,
    order: str = "ifco",
    activations: Activations = _USUAL,
    peepholes: tuple[Tensor, ...] = (),
    is_coupled: bool = False,
) -> tuple[Tensor, Tensor]:
    """The next (h, c), from the gates before their activations.

    order: that of the input, forget and output gates and the candidate, along the last axis.
    peepholes: the weights by which the first three of these, in that order, see the cell.
    is_coupled: the forget gate is one minus the input gate.
    """
    parts = dict(zip(order, gates.chunk(4, -1), strict=True))
    weights = dict(zip(order, peepholes, strict=False))

    def gate(name: str, cell: Tensor) -> Tensor:
        return activations.gate(parts[name] + weights[name] * cell if weights else parts[name])

    admit = gate("i", cell)
    keep = 1 - admit if is_coupled else gate("f", cell)
    cell = keep * cell + admit * activations.candidate(parts["c"])
    return gate("o", cell) * activations.output(cell), cell


def gru_step(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    *,
    order: str = "rz",
    activations: Activations = _USUAL,
    recall: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """The next h, from the input's and the hidden state's shares of the gates and the candidate.

    order: that of the reset and the update gate, which come before the candidate.
    recall: gives the hidden state's share of the candidate from that state once it is reset, as
        in the first paper on GRUs. `from_hidden` then holds only the gates.
    """
    sizes = (2 * hidden.shape[-1], hidden.shape[-1])
    input_gates, input_candidate = from_input.split(sizes, -1)
    hidden_gates, *hidden_candidate = [from_hidden] if recall else from_hidden.split(sizes, -1)
    gates = dict(zip(order, activations.gate(input_gates + hidden_gates).chunk(2, -1), strict=True))
    memory = recall(gates["r"] * hidden) if recall else gates["r"] * hidden_candidate[0]
    candidate = activations.candidate(input_candidate + memory)
    return candidate + gates["z"] * (hidden - candidate)
