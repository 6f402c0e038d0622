"""One step of an RNN, an LSTM and a GRU, forwards and backwards, written in ops.

The gates are in PyTorch's order. A step leaves its *gates*, after their activations, and its
*history*: the state that it began with, and whatever else the step back reads. The step back gives
the *deltas*: the gradients of the gates before their activations, and of any other product.
csrc/kernels/recurrent.h has the same layouts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.ops.elementwise import where
from wingrad.ops.joining import cat

__all__: list[str] = []

_T = TypeVar("_T")

Activation = Callable[[Tensor], Tensor]
State = Sequence[Tensor]  # (h,) or (h, c)
Parts = Sequence[Tensor]  # which are joined along their last axis


@dataclass(slots=True)
class Weights(Generic[_T]):
    """Those of one direction."""

    input: _T  # (gates * units, features)
    hidden: _T  # (gates * units, outputs)
    input_bias: _T
    hidden_bias: _T
    extra: _T | None = None  # an LSTM's projection (outputs, units), or its peepholes (3, units)


class Step(NamedTuple):
    state: State
    gates: Parts
    history: Parts


def _sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


def _tanh(x: Tensor) -> Tensor:
    return x.tanh()


def _of_sigmoid(y: Tensor) -> Tensor:
    return y * (1 - y)


def _of_tanh(y: Tensor) -> Tensor:
    return 1 - y * y


class Activations(NamedTuple):
    gate: Activation = _sigmoid
    candidate: Activation = _tanh
    output: Activation = _tanh  # of an LSTM's cell


@dataclass(frozen=True, repr=False)
class Cell:
    """What one direction of a layer does at each step."""

    is_reversed: bool = False
    activations: Activations | None = None  # other than the usual ones

    name: ClassVar[str]
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    weights: ClassVar[int] = 4

    def __repr__(self) -> str:
        settings = f"({self.activations})" if self.activations else ""
        return f"{'reversed ' * self.is_reversed}{self.name}{settings}"

    @property
    def is_usual(self) -> bool:
        """Only such a cell has a step back, native kernels and an operator in exported files."""
        return self.activations is None

    def extra_shape(self, units: int, outputs: int) -> Shape:
        raise NotImplementedError

    def history_width(self, units: int, outputs: int) -> int:
        return outputs + units

    def deltas_width(self, units: int, outputs: int) -> int:
        return self.gates * units

    def step(self, from_input: Tensor, state: State, w: Weights[Tensor]) -> Step:
        """`from_input` is the input's share of the gates."""
        raise NotImplementedError

    def step_back(
        self, grads: State, gates: Tensor, history: Tensor, w: Weights[Tensor]
    ) -> tuple[State, Parts]:
        """From the gradients of a step's state, those of the state before it, and the deltas."""
        raise NotImplementedError

    def hidden_gradients(self, deltas: Tensor, history: Tensor, w: Weights[Tensor]) -> list[Tensor]:
        """Of `hidden`, `hidden_bias` and `extra`, from the rows of all steps."""
        rows, outputs = w.hidden.shape
        return [deltas[:, :rows].T @ history[:, :outputs], deltas[:, :rows].sum(0)]


class TanhRnn(Cell):
    name, gates = "rnn_tanh", 1

    def _activate(self, x: Tensor) -> Tensor:
        return self.activations.gate(x) if self.activations else x.tanh()

    def _pull_back(self, grad: Tensor, y: Tensor) -> Tensor:
        return grad * _of_tanh(y)

    def history_width(self, units: int, outputs: int) -> int:
        return outputs

    def step(self, from_input: Tensor, state: State, w: Weights[Tensor]) -> Step:
        hidden = self._activate(state[0] @ w.hidden.T + w.hidden_bias + from_input)
        return Step([hidden], [hidden], state)

    def step_back(
        self, grads: State, gates: Tensor, history: Tensor, w: Weights[Tensor]
    ) -> tuple[State, Parts]:
        delta = self._pull_back(grads[0], gates)
        return [delta @ w.hidden], [delta]


class ReluRnn(TanhRnn):
    name = "rnn_relu"

    def _activate(self, x: Tensor) -> Tensor:
        return x.relu()

    def _pull_back(self, grad: Tensor, y: Tensor) -> Tensor:
        return where(y <= 0, 0, grad)


class Lstm(Cell):
    """The gates are input, forget, candidate and output, and the history is h and c."""

    name, gates, states = "lstm", 4, 2

    def step(self, from_input: Tensor, state: State, w: Weights[Tensor]) -> Step:
        hidden, cell = state
        i, f, g, o = (hidden @ w.hidden.T + w.hidden_bias + from_input).chunk(4, -1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        cell = f * cell + i * g
        return Step([o * cell.tanh(), cell], [i, f, g, o], state)

    def step_back(
        self, grads: State, gates: Tensor, history: Tensor, w: Weights[Tensor]
    ) -> tuple[State, Parts]:
        (i, f, g, o), (d_hidden, d_cell) = gates.chunk(4, -1), grads
        before = history.narrow(-1, w.hidden.shape[1], i.shape[-1])
        squashed = (f * before + i * g).tanh()
        d_cell = d_cell + d_hidden * o * _of_tanh(squashed)
        parts = [
            d_cell * g * _of_sigmoid(i),
            d_cell * before * _of_sigmoid(f),
            d_cell * i * _of_tanh(g),
            d_hidden * squashed * _of_sigmoid(o),
        ]
        deltas = cat(parts, -1)
        return [deltas @ w.hidden, d_cell * f], [deltas]


class ProjectedLstm(Lstm):
    """The history goes on with h before its projection, and the deltas with the gradient of h."""

    name, weights = "projected_lstm", 5

    def extra_shape(self, units: int, outputs: int) -> Shape:
        return outputs, units

    def history_width(self, units: int, outputs: int) -> int:
        return outputs + 2 * units

    def deltas_width(self, units: int, outputs: int) -> int:
        return 4 * units + outputs

    def step(self, from_input: Tensor, state: State, w: Weights[Tensor]) -> Step:
        assert w.extra is not None
        (hidden, cell), gates, history = super().step(from_input, state, w)
        return Step([hidden @ w.extra.T, cell], gates, [*history, hidden])

    def step_back(
        self, grads: State, gates: Tensor, history: Tensor, w: Weights[Tensor]
    ) -> tuple[State, Parts]:
        assert w.extra is not None
        earlier, deltas = super().step_back([grads[0] @ w.extra, grads[1]], gates, history, w)
        return earlier, [*deltas, grads[0]]

    def hidden_gradients(self, deltas: Tensor, history: Tensor, w: Weights[Tensor]) -> list[Tensor]:
        rows, outputs = w.hidden.shape
        projection = deltas[:, rows:].T @ history[:, outputs + rows // 4 :]
        return [*super().hidden_gradients(deltas, history, w), projection]


class PeepholeLstm(Lstm):
    """ONNX's LSTM in full: the input, forget and output gates see the cell."""

    name, weights = "peephole_lstm", 5

    @property
    def is_usual(self) -> bool:
        return False

    def extra_shape(self, units: int, outputs: int) -> Shape:
        return 3, units

    def _forget_gate(self, admit: Tensor, own: Tensor) -> Tensor:
        return own

    def step(self, from_input: Tensor, state: State, w: Weights[Tensor]) -> Step:
        assert w.extra is not None
        (hidden, cell), (gate, candidate, output) = state, self.activations or Activations()
        i, f, g, o = (hidden @ w.hidden.T + w.hidden_bias + from_input).chunk(4, -1)
        i, g = gate(i + w.extra[0] * cell), candidate(g)
        f = self._forget_gate(i, gate(f + w.extra[1] * cell))
        cell = f * cell + i * g
        o = gate(o + w.extra[2] * cell)
        return Step([o * output(cell), cell], [i, f, g, o], state)


class CoupledLstm(PeepholeLstm):
    name = "coupled_lstm"

    def _forget_gate(self, admit: Tensor, own: Tensor) -> Tensor:
        return 1 - admit


class Gru(Cell):
    """The gates are reset, update and candidate. The reset gate acts after the product with h.

    The history is h and its share of the candidate. The deltas are those of the input's shares of
    the gates, and then those of the shares of h.
    """

    name, gates = "gru", 3

    def deltas_width(self, units: int, outputs: int) -> int:
        return 6 * units

    def step(self, from_input: Tensor, state: State, w: Weights[Tensor]) -> Step:
        (hidden,), (gate, candidate, _) = state, self.activations or Activations()
        r, z, n = from_input.chunk(3, -1)
        own_r, own_z, recalled = (hidden @ w.hidden.T + w.hidden_bias).chunk(3, -1)
        r, z = gate(r + own_r), gate(z + own_z)
        n = candidate(n + r * recalled)
        return Step([n + z * (hidden - n)], [r, z, n], [hidden, recalled])

    def step_back(
        self, grads: State, gates: Tensor, history: Tensor, w: Weights[Tensor]
    ) -> tuple[State, Parts]:
        (grad,), (r, z, n), (hidden, recalled) = grads, gates.chunk(3, -1), history.chunk(2, -1)
        d_n, d_z = grad * (1 - z) * _of_tanh(n), grad * (hidden - n) * _of_sigmoid(z)
        d_r = d_n * recalled * _of_sigmoid(r)
        own = cat([d_r, d_z, d_n * r], -1)
        return [own @ w.hidden + grad * z], [d_r, d_z, d_n, own]

    def hidden_gradients(self, deltas: Tensor, history: Tensor, w: Weights[Tensor]) -> list[Tensor]:
        return super().hidden_gradients(deltas[:, w.hidden.shape[0] :], history, w)


class EarlyResetGru(Cell):
    """The reset gate acts before the product, as in the first paper on GRUs and by default in ONNX.

    The history is h, as it was and once it is reset.
    """

    name, gates = "early_reset_gru", 3

    def step(self, from_input: Tensor, state: State, w: Weights[Tensor]) -> Step:
        (hidden,), (gate, candidate, _) = state, self.activations or Activations()
        both, from_input = 2 * w.hidden.shape[1], from_input + w.hidden_bias
        r, z = gate(hidden @ w.hidden[:both].T + from_input[:, :both]).chunk(2, -1)
        reset = r * hidden
        n = candidate(reset @ w.hidden[both:].T + from_input[:, both:])
        return Step([n + z * (hidden - n)], [r, z, n], [hidden, reset])

    def step_back(
        self, grads: State, gates: Tensor, history: Tensor, w: Weights[Tensor]
    ) -> tuple[State, Parts]:
        (grad,), (r, z, n), (hidden, _) = grads, gates.chunk(3, -1), history.chunk(2, -1)
        d_n, d_z = grad * (1 - z) * _of_tanh(n), grad * (hidden - n) * _of_sigmoid(z)
        both = 2 * w.hidden.shape[1]
        d_reset = d_n @ w.hidden[both:]
        d_gates = cat([d_reset * hidden * _of_sigmoid(r), d_z], -1)
        return [d_gates @ w.hidden[:both] + (grad * z + d_reset * r)], [d_gates, d_n]

    def hidden_gradients(self, deltas: Tensor, history: Tensor, w: Weights[Tensor]) -> list[Tensor]:
        (hidden, reset), both = history.chunk(2, -1), 2 * w.hidden.shape[1]
        return [cat([deltas[:, :both].T @ hidden, deltas[:, both:].T @ reset]), deltas.sum(0)]
