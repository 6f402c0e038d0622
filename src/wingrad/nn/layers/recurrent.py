"""RNN, LSTM and GRU: stacks of cells that run along a sequence."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import ClassVar, TypeVar

from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn.functional.dropping import check_probability, dropout
from wingrad.nn.layers.cells import Gated, rnn_kind
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.utils.rnn import PackedSequence
from wingrad.ops.cells import Cell, Gru, Lstm, ProjectedLstm, State
from wingrad.ops.joining import cat
from wingrad.ops.recurrent import recur

_Batch = TypeVar("_Batch", Tensor, PackedSequence)


class RNNBase(Gated):
    """What `RNN`, `LSTM` and `GRU` are instances of. Unlike PyTorch's, it takes no `mode`."""

    _shown: ClassVar[tuple[str, ...]] = (
        "num_layers",
        "bias",
        "batch_first",
        "dropout",
        "bidirectional",
    )
    _uncalled = (
        *("check_forward_args", "check_hidden_size", "check_input", "permute_hidden"),
        *("get_expected_cell_size", "get_expected_hidden_size"),
        *("_init_flat_weights", "_update_flat_weights", "_weights_have_changed"),
    )

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_probability(dropout)
        if num_layers < 1:
            raise ArgumentError(f"num_layers must be positive, not {num_layers}")
        if proj_size and not isinstance(self, LSTM):
            raise ArgumentError("only an LSTM takes a proj_size; follow others with nn.Linear")
        if not 0 <= proj_size < hidden_size:
            raise ArgumentError(f"proj_size must be in [0, {hidden_size - 1}], not {proj_size}")
        if dropout and num_layers == 1:
            warnings.warn("dropout acts between layers, so it needs num_layers > 1", stacklevel=3)
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        outputs = proj_size or hidden_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = outputs * len(suffixes) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, outputs, device, dtype)
                if proj_size:
                    projection = blank((proj_size, hidden_size), device, dtype)
                    self.register_parameter(f"weight_hr{suffix}", projection)
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction, in the order in which they run."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _all_weights(self) -> list[list[str]]:
        suffixes = [each for layer in range(self.num_layers) for each in self._suffixes(layer)]
        kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * bool(self.bias)]
        kinds += ["weight_hr"] * bool(self.proj_size)
        return [[kind + suffix for kind in kinds] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """Nothing to do: PyTorch code calls this to lay the weights out for cuDNN."""

    def _suffixes(self, layer: int) -> list[str]:
        """How the names of a layer's weights end, for each direction."""
        return [f"_l{layer}", f"_l{layer}_reverse"][: 2 if self.bidirectional else 1]

    def _kind(self) -> type[Cell]:
        raise NotImplementedError

    def _weights(self, suffix: str, input: Tensor) -> list[Tensor]:
        weights = super()._weights(suffix, input)
        return [*weights, getattr(self, f"weight_hr{suffix}")] if self.proj_size else weights

    def _run(self, input: _Batch, given: object, *sizes: int) -> tuple[_Batch, State]:
        """Bring each form of input to (steps, batch, features), and the results back again."""
        count = self.num_layers * len(self._suffixes(0))

        def initial(sequence: Tensor) -> State:
            shapes = [(count, *sequence.shape[1:-1], size) for size in sizes]
            return self._initial_state(sequence, given, shapes)

        if isinstance(input, PackedSequence):
            self._check_input(input.padded, ("steps", "batch"))
            output, state = self._layers(input.padded, initial(input.padded), input.lengths)
            return input._replace(padded=output), state
        layout = ("batch", "steps") if self.batch_first else ("steps", "batch")
        self._check_input(input, layout, ("steps",))
        if input.ndim == 2:
            start = [part.unsqueeze(1) for part in initial(input)]
            output, state = self._layers(input.unsqueeze(1), start)
            return output.squeeze(1), tuple(part.squeeze(1) for part in state)
        sequence = input.transpose(0, 1) if self.batch_first else input
        output, state = self._layers(sequence, initial(sequence))
        return output.transpose(0, 1) if self.batch_first else output, state

    def _layers(
        self, sequence: Tensor, initial: State, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        if sequence.shape[0] == 0:
            raise ShapeError(f"{type(self).__name__} needs a sequence of at least one step")
        cells = tuple(map(self._kind(), (False, True) if self.bidirectional else (False,)))
        weights = [
            [each for suffix in self._suffixes(layer) for each in self._weights(suffix, sequence)]
            for layer in range(self.num_layers)
        ]
        between = self.dropout if self.training else 0.0
        return stacked(cells, sequence, initial, weights, between, lengths)


def stacked(
    cells: tuple[Cell, ...],
    sequence: Tensor,
    initial: State,
    weights: Sequence[Sequence[Tensor]],
    probability: float,
    lengths: Tensor | None = None,
) -> tuple[Tensor, State]:
    """The output and the last state of a layer for each of `weights`, with dropout between them."""
    is_deep, ends = len(weights) > 1, []
    starts = zip(*(x.split(len(cells)) if is_deep else [x] for x in initial), strict=True)
    for layer, start in enumerate(starts):
        if layer:
            sequence = dropout(sequence, probability)
        sequence, *end = recur(cells, sequence, start, weights[layer], lengths)
        ends.append(end)
    return sequence, [*map(cat, zip(*ends, strict=True))] if is_deep else ends[0]


class RNN(RNNBase):
    """Elman's network, with a tanh or a ReLU: (steps, batch, input_size) to `output, h`.

    The output is (steps, batch, directions * hidden_size), and h is
    (num_layers * directions, batch, hidden_size).
    """

    _gates = 1
    _shown = (*RNNBase._shown, "nonlinearity")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        rnn_kind(nonlinearity)
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, device=device, dtype=dtype)
        self.nonlinearity, self.mode = nonlinearity, f"RNN_{nonlinearity.upper()}"

    def forward(self, input: _Batch, hx: Tensor | None = None) -> tuple[_Batch, Tensor]:
        output, (hidden,) = self._run(input, hx, self.hidden_size)
        return output, hidden

    def _kind(self) -> type[Cell]:
        return rnn_kind(self.nonlinearity)


class LSTM(RNNBase):
    """Long short-term memory: (steps, batch, input_size) to `output, (h, c)`.

    With H = `proj_size or hidden_size`, the output is (steps, batch, directions * H), h is
    (num_layers * directions, batch, H), and c is like h with hidden_size in place of H.
    """

    _gates, mode = 4, "LSTM"
    _shown = (*RNNBase._shown, "proj_size")

    def forward(
        self, input: _Batch, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[_Batch, tuple[Tensor, Tensor]]:
        sizes = self.proj_size or self.hidden_size, self.hidden_size
        output, (hidden, cell) = self._run(input, hx, *sizes)
        return output, (hidden, cell)

    def _kind(self) -> type[Cell]:
        return ProjectedLstm if self.proj_size else Lstm


class GRU(RNNBase):
    """Gated recurrent units: (steps, batch, input_size) to `output, h`.

    The output is (steps, batch, directions * hidden_size), and h is
    (num_layers * directions, batch, hidden_size).
    """

    _gates, mode = 3, "GRU"

    def forward(self, input: _Batch, hx: Tensor | None = None) -> tuple[_Batch, Tensor]:
        output, (hidden,) = self._run(input, hx, self.hidden_size)
        return output, hidden

    def _kind(self) -> type[Cell]:
        return Gru
