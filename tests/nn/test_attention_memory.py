"""Training with attention takes memory in proportion to the length."""

import tracemalloc
from unittest import mock

import pytest

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn
from wingrad.backends.cpu import _native
from wingrad.backends.cpu.routine import Routine


def bytes_taken(function, *inputs):
    """By the engine's results and arenas, its scratch, and NumPy at its peak."""
    counted, run = [], Routine.run

    def counting(routine, program, sized, *others):
        results = run(routine, program, sized, *others)
        counted.append(sized.native.arena_bytes + sum(each.nbytes for each in results or ()))
        return results

    _native.take_scratch_peak_bytes()
    tracemalloc.start()
    with mock.patch.object(Routine, "run", counting):
        function(*inputs)
    counted += tracemalloc.get_traced_memory()[1], _native.take_scratch_peak_bytes()
    tracemalloc.stop()
    return sum(counted)


def assert_linear(attend, how):
    def step(x, padding):
        attend(x, padding).square().sum().backward()

    def traced_forward(x, padding):
        wg.function(attend)(x, padding).square().sum().backward()

    def taken(length):
        x, padding = wg.randn(1, length, 8, requires_grad=True), wg.arange(length)[None] % 5 == 4
        ways = {"eager": step, "traced step": wg.function(step), "traced forward": traced_forward}
        return bytes_taken(ways[how], x, padding)

    taken(8)  # what is set up once
    short, long = taken(256), taken(1024)
    assert long < 4.5 * short  # 16 times as much with the scores


def grouped_with_a_learned_bias(x, padding):
    q = x.unflatten(-1, (4, 2)).transpose(1, 2)
    return F.scaled_dot_product_attention(
        q, q[:, :2], q[:, 2:], x[..., 0], 0.1, is_causal=True, enable_gqa=True
    )


@pytest.mark.parametrize("how", ["eager", "traced step", "traced forward"])
def test_the_function(how):
    assert_linear(grouped_with_a_learned_bias, how)


@pytest.mark.parametrize("how", ["eager", "traced step", "traced forward"])
def test_an_encoder_with_dropout_and_masks(how):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)
    assert_linear(lambda x, padding: encoder(x, None, padding, is_causal=True), how)


def test_weights_that_are_asked_for_are_counted():
    layer = nn.MultiheadAttention(8, 2, batch_first=True)
    with pytest.raises(AssertionError):
        assert_linear(lambda x, padding: layer(x, x, x, padding)[0], "eager")
