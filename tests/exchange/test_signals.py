"""Imported Fourier transforms and mel filters."""

import numpy as np
import pytest
from exchange.one_node import agree, check_gradients, normal, run


@pytest.mark.parametrize("length", [5, 8, 11])
def test_transforms_cut_or_pad_to_their_length(length):
    x = normal(np.random.default_rng(0), 2, 8, 3, 2)
    signal = x[..., 0] + 1j * x[..., 1]
    for function, parts, inverse, onesided in [
        (np.fft.fft, 2, 0, 0),
        (np.fft.ifft, 2, 1, 0),
        (np.fft.rfft, 1, 0, 1),
        (np.fft.irfft, 2, 1, 1),
    ]:
        attributes = {"inverse": inverse, "onesided": onesided}
        (y,) = run("DFT", 17, x[..., :parts], np.int64(length), **attributes)
        expected = function(signal if parts == 2 else signal.real, length, 1)
        np.testing.assert_allclose(y @ np.array([1, 1j])[: y.shape[-1]], expected, atol=1e-5)


@pytest.mark.parametrize("opset", [17, 20])
def test_the_default_axis(opset):
    agree("DFT", opset, normal(np.random.default_rng(0), 2, 8, 4, 1))


@pytest.mark.parametrize("onesided", [0, 1])
def test_short_time_transform(onesided):
    rng = np.random.default_rng(0)
    inputs = normal(rng, 2, 50, 1), np.int64(6), normal(rng, 16), np.int64(16)
    agree("STFT", 17, *inputs, onesided=onesided)
    check_gradients("STFT", 17, inputs[0].astype(np.float64), *inputs[1:], onesided=onesided)


def test_a_real_signal_needs_no_axis_of_parts():
    rng = np.random.default_rng(0)
    agree("STFT", 17, normal(rng, 2, 50), np.int64(6), normal(rng, 16), np.int64(16))


@pytest.mark.parametrize(("bands", "length"), [(80, 400), (13, 512), (40, 64)])
def test_mel_filters(bands, length):
    agree("MelWeightMatrix", 17, *np.int64([bands, length, 16000]), *np.float32([20, 7600]))
