"""Imported recurrent layers."""

import numpy as np
import pytest
from exchange.one_node import agree, check_gradients, normal, pick, run

import wingrad as wg

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(rng, operator, count):
    """All the inputs, for 5 steps of a batch of 3, with 2 features and a hidden size of 4."""
    width, state = 4 * GATES[operator], (count, 3, 4)
    shapes = [(5, 3, 2), (count, width, 2), (count, width, 4), (count, 2 * width), state]
    if operator == "LSTM":
        shapes += [state, (count, 12)]
    inputs = [normal(rng, *shape) / 2 for shape in shapes]
    return [*inputs[:4], np.int32([5, 1, 3]), *inputs[4:]]


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("seed", range(4))
def test_layers(operator, direction, seed):
    rng = np.random.default_rng(seed)
    inputs = layer(rng, operator, 1 + (direction == "bidirectional"))
    inputs[3:] = [pick(rng, x, x, None) for x in inputs[3:]]
    attributes = {"direction": direction, "hidden_size": 4, "clip": 0.6 if seed > 1 else None}
    if operator != "RNN":
        attributes["input_forget" if operator == "LSTM" else "linear_before_reset"] = seed % 2
    agree(operator, pick(rng, 7, 14), *inputs, outputs=2 + (operator == "LSTM"), **attributes)


def test_activations_take_their_arguments_in_turn():
    attributes = {
        "activations": ["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
        "activation_alpha": [0.3, 0.1, 0.8, 0.6],
        "activation_beta": [0.4, 1.5],
    }
    inputs = layer(np.random.default_rng(0), "LSTM", 2)
    agree("LSTM", 14, *inputs, hidden_size=4, direction="bidirectional", **attributes)


def test_weights_for_another_direction_are_refused():
    with pytest.raises(wg.ShapeError, match=r"W must have the shape \(1, 12, 2\)"):
        run("GRU", 14, *layer(np.random.default_rng(0), "GRU", 2))


@pytest.mark.parametrize("operator", GATES)
def test_gradients(operator):
    inputs = layer(np.random.default_rng(0), operator, 2)
    inputs = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    check_gradients(operator, 14, *inputs, direction="bidirectional")
