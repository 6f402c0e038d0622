"""Complex tensors where PyTorch's samples do not look: views, modules, traces and refusals."""

import copy

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import nn

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 2, 3, 4), np.float32)
Z = (X + 1j * Y).astype(np.complex64)


def close(ours, theirs):
    theirs = theirs.numpy(force=True)
    assert (ours.dtype.name, ours.shape) == (theirs.dtype.name, theirs.shape)
    np.testing.assert_allclose(ours.numpy(force=True), theirs, 1e-4, 1e-5)


def written(m, z, x):
    out = m.zeros(2, 3, 4, dtype=m.cfloat)
    out[:, :2] = z[:, 1:]
    out[..., 0] += x[..., 0]
    out.imag[1] = 2
    out[0].mT.diagonal().mul_(1j)
    out.real = out.real * 3
    return out


EXPRESSIONS = {
    "real_first": lambda m, z, x: x * z + x / z - (x - z),
    "numbers": lambda m, z, x: m.exp(1j * x) * (x + 2j) / (1 - 1j) + 2**z,
    "integers": lambda m, z, x: m.tensor(-1j, dtype=m.complex64) * m.arange(4) * z,
    "wider": lambda m, z, x: z * x.double(),
    "casts": lambda m, z, x: x.to(m.cfloat) + x.type(m.complex64) + x.type_as(z) + z.to("cpu"),
    "mixed_cat": lambda m, z, x: m.cat([z, x], axis=-1),
    "einsum": lambda m, z, x: m.einsum("bij,bkj,bkl->bil", z, z.conj(), z),
    "indexing": lambda m, z, x: z[..., None, [2, 0]][1, :-1] + z[x > 0].sum(),
    "padding": lambda m, z, x: m.nn.functional.pad(z, (1, 2), "reflect"),
    "polar": lambda m, z, x: m.polar(m.abs(z) ** 0.3, z.angle()),
    "aliases": lambda m, z, x: m.concatenate([m.absolute(z), m.negative(z), x.cfloat()]),
    "writes": written,
}


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_values_and_gradients_are_pytorchs_eager_and_traced(expression):
    def run(m, function):
        z, x = m.tensor(Z, requires_grad=True), m.tensor(X, requires_grad=True)
        result = function(z, x)
        ((result + z[0, 0, 0] * x[0, 0, 0]).abs() ** 2).sum().backward()
        return result, z.grad, x.grad

    expected = run(torch, lambda z, x: expression(torch, z, x))
    for wrap in (lambda function: function, wg.function):
        for pair in zip(run(wg, wrap(lambda z, x: expression(wg, z, x))), expected, strict=True):
            close(*pair)


def test_views_share_the_real_tensors_memory():
    pairs = wg.zeros(2, 3, 2)
    wg.view_as_complex(pairs).permute(1, 0)[2].fill_(1 + 2j)
    assert pairs[:, 2].tolist() == [[1, 2], [1, 2]] and not pairs[:, :2].any()
    assert wg.from_numpy(Z).tolist() == Z.tolist()


def test_magnitudes_neither_overflow_nor_vanish(device):
    z = wg.complex(wg.tensor([3e30, 3e-30, 0]), wg.tensor([4e30, 4e-30, 0])).requires_grad_()
    z.abs().sum().backward()
    np.testing.assert_allclose(z.abs().tolist(), [5e30, 5e-30, 0], 1e-6)
    np.testing.assert_allclose(z.grad.tolist(), [0.6 + 0.8j, 0.6 + 0.8j, 0], 1e-6)
    np.testing.assert_allclose((z / z)[:2].tolist(), [1, 1], 1e-6)


def test_normal_draws_have_a_variance_of_one():
    z = wg.randn(20000, dtype=wg.cfloat)
    assert abs(z.abs().square().mean().item() - 1) < 0.05 and abs((z * z).mean().item()) < 0.05


def spectral_layer(m):
    class Layer(m.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = m.nn.Parameter(m.tensor(Z[0, :, None, :2].repeat(3, 1)))
            self.register_buffer("turn", m.polar(m.ones(2), m.arange(2.0)))

        def forward(self, x):
            out = m.zeros(len(x), 3, x.size(-1) // 2 + 1, dtype=m.cfloat, device=x.device)
            modes = m.fft.rfft(x)[..., :2] * self.turn
            out[..., :2] = m.einsum("bix,iox->box", modes, self.weight)
            return m.fft.irfft(out, n=x.size(-1))

    return Layer()


@pytest.mark.parametrize("wrap", [lambda model: model, wg.function], ids=["eager", "traced"])
def test_complex_parameters_train_as_in_pytorch(wrap, tmp_path):
    models = ours, theirs = spectral_layer(wg), spectral_layer(torch)
    for m, model in zip((wg, torch), models, strict=True):
        optimizer, call = m.optim.Adam(model.parameters(), 0.1), wrap(model) if m is wg else model
        for x in (X, Y[:1], X):
            optimizer.zero_grad()
            call(m.tensor(x)).square().sum().backward()
            optimizer.step()
    close(ours.weight, theirs.weight)
    wg.save(ours.state_dict(), tmp_path / "layer.safetensors")
    fresh = spectral_layer(wg)
    fresh.load_state_dict(wg.load(tmp_path / "layer.safetensors"))
    close(copy.deepcopy(fresh).weight, theirs.weight)
    assert fresh.double().turn.dtype is wg.complex128
    fresh.turn = wg.ones(2)
    assert not fresh.turn.is_complex()


def test_complex_values_are_saved_batched_loaded_and_optimised(tmp_path):
    wg.save({"z": [wg.tensor(Z)]}, tmp_path / "z.safetensors")
    (z,) = wg.load(tmp_path / "z.safetensors")["z"]
    for dataset in wg.data.TensorDataset(z), [(row,) for row in Z]:
        [(batch,)] = wg.data.DataLoader(dataset, len(Z))
        np.testing.assert_array_equal(batch.numpy(), Z, strict=True)
    layer = spectral_layer(wg)
    layer.load_state_dict({"turn": wg.tensor([1j, 2])}, strict=False)
    assert layer.turn.tolist() == [1j, 2]
    weight = nn.Parameter(wg.tensor([3 + 4j]))
    (10 * weight.abs()).sum().backward()
    assert nn.utils.clip_grad_norm_(weight, 5).item() == pytest.approx(10)
    wg.optim.SGD([weight], 0.5).step()
    assert weight.item() == pytest.approx(1.5 + 2j)


@pytest.mark.parametrize(
    "call",
    [
        wg.relu,
        wg.sort,
        wg.linalg.inv,
        nn.Linear(4, 2),
        lambda z: nn.ParameterList([z]),
        lambda z: z.max(),
        lambda z: z.view(wg.float32),
        lambda z: z.real < z,
        lambda z: z.real.add_(z),
        lambda z: z.sum().backward(),
        lambda z: wg.arange(3, dtype=z.dtype),
    ],
)
def test_what_takes_only_real_values_names_the_way_round(call):
    with pytest.raises(wg.DTypeError, match="view_as_real"):
        call(wg.tensor(Z))


def test_dropping_the_imaginary_parts_warns():
    with pytest.warns(UserWarning, match="imaginary"):
        assert wg.tensor(Z).float().tolist() == X.tolist()
