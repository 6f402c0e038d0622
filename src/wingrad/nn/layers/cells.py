"""One step of an RNN, an LSTM or a GRU, and what these share with the layers that repeat them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from wingrad.core.dim import differ
from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.nn import init
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.module import Module
from wingrad.ops.cells import Cell, Gru, Lstm, ReluRnn, State, TanhRnn
from wingrad.ops.promotion import require_tensor
from wingrad.ops.recurrent import take_step


def rnn_kind(nonlinearity: str) -> type[Cell]:
    if nonlinearity not in ("tanh", "relu"):
        raise ArgumentError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return TanhRnn if nonlinearity == "tanh" else ReluRnn


class Gated(Module):
    """The weights and the checks of a recurrent cell or layer."""

    _shown_first = ("input_size", "hidden_size")
    _gates: int

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if input_size < 1 or hidden_size < 1:
            raise ArgumentError(
                f"input_size and hidden_size must be positive, not {input_size} and {hidden_size}"
            )
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def reset_parameters(self) -> None:
        """Draw every weight and bias uniformly, within `1 / sqrt(hidden_size)`."""
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _setting(self, name: str) -> object:
        return getattr(self, name)

    def _add_weights(
        self, suffix: str, inputs: int, outputs: int, device: DeviceLike, dtype: DType | None
    ) -> None:
        rows = self._gates * self.hidden_size
        for name, columns in (("ih", inputs), ("hh", outputs)):
            self.register_parameter(f"weight_{name}{suffix}", blank((rows, columns), device, dtype))
        for name in ("ih", "hh"):
            bias = blank((rows,), device, dtype) if self.bias else None
            self.register_parameter(f"bias_{name}{suffix}", bias)

    def _weights(self, suffix: str, input: Tensor) -> list[Tensor]:
        """As `ops.cells.Weights` lists them."""
        matrices = [getattr(self, name + suffix) for name in ("weight_ih", "weight_hh")]
        if input.dtype is not matrices[0].dtype:
            raise DTypeError(
                f"{type(self).__name__} of {input._spec}: the input must have the weights' dtype; "
                f"cast it with .to(wg.{matrices[0].dtype.name})"
            )
        biases = [getattr(self, name + suffix) for name in ("bias_ih", "bias_hh")]
        rows = self._gates * self.hidden_size
        return matrices + [input.new_zeros(rows) if bias is None else bias for bias in biases]

    def _check_input(self, input: Tensor, *layouts: tuple[str, ...]) -> None:
        """`layouts` name the dimensions that may come before the features."""
        require_tensor(input, type(self).__name__)
        has_layout = any(len(layout) == input.ndim - 1 for layout in layouts)
        if not has_layout or differ(input.shape[-1], self.input_size):
            shapes = [f"({', '.join([*layout, str(self.input_size)])})" for layout in layouts]
            raise ShapeError(
                f"{type(self).__name__} takes {' or '.join(shapes)}, not {input._spec}"
            )

    def _initial_state(self, input: Tensor, given: object, shapes: Sequence[Shape]) -> State:
        if given is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        owner = type(self).__name__
        state = tuple(given) if len(shapes) > 1 and isinstance(given, tuple | list) else (given,)
        if len(state) != len(shapes) or not all(isinstance(part, Tensor) for part in state):
            form = "a pair of tensors (h, c)" if len(shapes) > 1 else "one tensor"
            raise DTypeError(f"{owner} takes {form} as its state, not this {type(given).__name__}")
        for name, part, shape in zip("hc", state, shapes, strict=False):
            if part.ndim != len(shape) or any(map(differ, part.shape, shape)):
                raise ShapeError(
                    f"for this input, {owner}'s state {name} must have the shape {shape}, "
                    f"not {part.shape}"
                )
            if part.dtype is not input.dtype:
                raise DTypeError(
                    f"{owner}'s state {name} must have the input's dtype, not {part.dtype.name}; "
                    f"cast it with .to(wg.{input.dtype.name})"
                )
        return state


class RNNCellBase(Gated):
    """The weights and biases of a cell with `num_chunks` gates. Subclasses define `forward`."""

    _shown: ClassVar[tuple[str, ...]] = ("bias",)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._gates = num_chunks
        self._add_weights("", input_size, hidden_size, device, dtype)
        self.reset_parameters()

    def _step(self, cell: Cell, input: Tensor, given: object) -> State:
        self._check_input(input, ("batch",), ())
        shapes = [(*input.shape[:-1], self.hidden_size)] * cell.states
        state, weights = self._initial_state(input, given, shapes), self._weights("", input)
        if input.ndim == 2:
            return take_step(cell, input, state, weights)
        return [x[0] for x in take_step(cell, input[None], [x[None] for x in state], weights)]


class _Cell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, self._gates, device, dtype)


class RNNCell(_Cell):
    """(batch, input_size) and the state (batch, hidden_size) to the next state."""

    _gates = 1
    _shown = ("bias", "nonlinearity")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        rnn_kind(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(rnn_kind(self.nonlinearity)(), input, hx)[0]


class LSTMCell(_Cell):
    """(batch, input_size) and the state (h, c), each (batch, hidden_size), to the next state."""

    _gates = 4

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        hidden, cell = self._step(Lstm(), input, hx)
        return hidden, cell


class GRUCell(_Cell):
    """(batch, input_size) and the state (batch, hidden_size) to the next state."""

    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(Gru(), input, hx)[0]
