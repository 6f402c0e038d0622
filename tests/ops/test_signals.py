"""Fourier transforms and spectrograms in whole programs."""

import numpy as np
import pytest
import torch
from exchange.exported import runner

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn

RNG = np.random.default_rng(0)


def log_power(m, x):
    window = m.hann_window(12, device=x.device)
    spectrum = m.stft(x, 16, 4, 12, window, return_complex=True)
    return (spectrum[..., :-1].abs() ** 2 + 1).log()


def filtered(m, x):
    window = m.hamming_window(16, device=x.device)
    spectrum = m.stft(x, 16, window=window, normalized=True, return_complex=True)
    return m.istft(spectrum * (1 + 1j), 16, window=window, normalized=True, length=x.shape[-1])


def global_filter(m, x):
    spectrum = m.fft.rfft2(x, norm="ortho")
    return m.fft.irfft2(spectrum * spectrum.conj().flip(0), s=x.shape, norm="ortho")


def rotary(m, x):
    angles = x[:, ::2]
    turned = m.view_as_complex(x.reshape(x.shape[0], -1, 2)) * m.polar(m.ones_like(angles), angles)
    return m.view_as_real(turned).flatten(1)


PROGRAMS = [log_power, filtered, global_filter, rotary, lambda m, x: m.fft.fftn(x).real]
SIGNALS = [RNG.standard_normal(shape, np.float32) for shape in [(2, 40), (3, 32), (4, 50)]]


def with_gradient(m, function, array):
    x = m.tensor(array, requires_grad=True)
    y = function(x)
    y.square().mean().backward()
    return y.numpy(force=True), x.grad.numpy(force=True)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_trace_serves_other_sizes(program, device):
    traced = wg.function(lambda x: program(wg, x))
    for signal in SIGNALS:
        expected = with_gradient(torch, lambda x: program(torch, x), signal)
        for ours, theirs in zip(with_gradient(wg, traced, signal), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_onnx_file_serves_other_sizes(program, tmp_path):
    path, example = tmp_path / "model.onnx", wg.tensor(SIGNALS[0])
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}}
    wg.onnx.export(lambda x: program(wg, x), (example,), path, **options)
    for signal in SIGNALS:
        expected = program(torch, torch.tensor(signal)).numpy()
        (found,) = runner(path)(signal)
        np.testing.assert_allclose(found, expected, 1e-3, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("length", [1, 13, 64, 286, 400])
def test_any_factors_of_the_length_give_numpys_transform(length, device):
    signal = RNG.standard_normal((length, 3))
    spectrum = wg.fft.fft(wg.tensor(signal), dim=0)
    np.testing.assert_allclose(spectrum.numpy(force=True), np.fft.fft(signal, axis=0), 0, 1e-11)
    np.testing.assert_allclose(wg.fft.ifft(spectrum, dim=0).numpy(force=True), signal, 0, 1e-12)


def test_a_network_learns_pitch_from_spectrograms():
    wg.manual_seed(0)

    def tones(count):
        labels = wg.randint(0, 4, (count,))
        phases = wg.arange(256) * (0.4 + 0.5 * labels[:, None]) + wg.rand(count, 1) * 6
        return phases.sin() + wg.randn(count, 256), labels

    window = nn.Parameter(wg.hann_window(64))
    layers = nn.Sequential(nn.Conv1d(33, 4, 3), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    optimizer = wg.optim.Adam([window, *layers.parameters()], lr=0.02)

    def scores(audio):
        return layers(wg.stft(audio, 64, window=window, return_complex=True).abs().log1p())

    for _ in range(40):
        audio, labels = tones(16)
        optimizer.zero_grad()
        F.cross_entropy(scores(audio), labels).backward()
        optimizer.step()
    audio, labels = tones(100)
    assert (scores(audio).argmax(1) == labels).sum() > 95
    assert not window.allclose(wg.hann_window(64), atol=0.01)


SPECTRUM = wg.zeros(5, 4, dtype=wg.cfloat)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda: wg.fft.fft(wg.ones(4), norm="unit"), "norm must be"),
        (lambda: wg.fft.irfft(wg.ones(1)), "at least one sample"),
        (lambda: wg.fft.fft2(wg.ones(4, 4), s=[2]), "one size for each"),
        (lambda: wg.fft.rfft(SPECTRUM), "complex"),
        (lambda: wg.stft(wg.ones(32), 8), "return_complex"),
        (lambda: wg.stft(wg.ones(32), 8, window=wg.ones(4), return_complex=True), "win_length"),
        (lambda: wg.stft(wg.ones(4), 8, center=False, return_complex=True), "one frame"),
        (lambda: wg.istft(SPECTRUM, 16), "9 bins"),
        (lambda: wg.istft(SPECTRUM, 8, window=wg.hann_window(8), center=False), "no weight"),
        (lambda: wg.hann_window(-1), "length"),
    ],
)
def test_bad_input_is_refused(call, match):
    with pytest.raises(wg.WingradError, match=match):
        call()
