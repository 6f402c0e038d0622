"""Normalised and parametrised weights: PyTorch's keys and values, eager, traced and exported."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
from nn.twins import assert_same, assert_same_state, copy_state, normal

import wingrad as wg
from wingrad import nn
from wingrad.nn import utils
from wingrad.nn.utils import parametrizations, parametrize

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")

LAYERS = {
    "weight hook": lambda nn: nn.utils.weight_norm(nn.Conv1d(3, 4, 2)),
    "whole weight hook": lambda nn: nn.utils.weight_norm(nn.Linear(5, 2), dim=None),
    "spectral hook": lambda nn: nn.utils.spectral_norm(nn.ConvTranspose1d(3, 4, 2)),
    "weight": lambda nn: nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2), dim=2),
    "spectral": lambda nn: nn.utils.parametrizations.spectral_norm(nn.Conv1d(3, 4, 2)),
}


def train(library, layer, trace):
    optimizer = library.optim.SGD(layer.parameters(), lr=0.1)

    @trace
    def step(x):
        optimizer.zero_grad()
        (layer(x).sin().sum() - layer(x * 2).sum()).backward()  # twice, as a GAN's critic is called
        optimizer.step()

    for seed in range(3):
        step(library.tensor(normal(2, 3, 5, seed=seed)))


@pytest.mark.parametrize("trace", [lambda step: step, wg.function], ids=["eager", "traced"])
@pytest.mark.parametrize("kind", LAYERS)
def test_training_and_removal_match_pytorch(kind, trace):
    ours, theirs = (LAYERS[kind](library.nn).double() for library in (wg, torch))
    copy_state(theirs, ours)
    train(wg, ours, trace)
    train(torch, theirs, lambda step: step)
    assert_same_state(ours, theirs)
    for library, layer in ((wg, ours.eval()), (torch, theirs.eval())):
        if "hook" in kind:
            getattr(library.nn.utils, f"remove_{kind.split()[-2]}_norm")(layer)
        else:
            library.nn.utils.parametrize.remove_parametrizations(layer, "weight")
    assert type(ours).__name__ == type(theirs).__name__
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_traced_layer_and_an_exported_one_follow_the_weights(kind, tmp_path):
    layer, x = LAYERS[kind](nn).eval(), wg.randn(2, 3, 5)
    traced = wg.function(layer)
    with wg.no_grad():
        for _ in range(3):
            for parameter in layer.parameters():
                parameter.add_(0.1)
            assert wg.allclose(traced(x), layer(x), 1e-3, 1e-4)
    wg.onnx.export(layer, (x,), tmp_path / "layer.onnx")
    assert layer.weight.isfinite().all()
    session = onnxruntime.InferenceSession(tmp_path / "layer.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    np.testing.assert_allclose(found, layer(x).detach().numpy(), 1e-3, 1e-4)


def test_the_newer_weight_norm_loads_the_older_keys():
    old = nn.Sequential(utils.weight_norm(nn.Linear(3, 2)))
    new = nn.Sequential(parametrizations.weight_norm(nn.Linear(3, 2)))
    new.load_state_dict(old.state_dict())
    assert wg.equal(new[0].weight, old[0].weight)


def test_an_initialiser_reaches_a_weight_under_the_spectral_hook():
    layer = utils.spectral_norm(nn.Linear(2, 2))
    nn.init.constant_(layer.weight.data, 3)
    assert (layer.weight_orig == 3).all()


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x

    def right_inverse(self, value):
        return value / 2


def test_a_parametrised_tensor_can_be_set_cached_copied_and_freed():
    layer = nn.Linear(2, 2)
    weight, before = layer.weight, layer.weight.tolist()
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.weight.tolist() == before and layer.parametrizations.weight.original is weight
    parametrize.register_parametrization(layer, "weight", Doubled())
    layer.weight = wg.ones(2, 2)
    assert (weight == 0.25).all() and layer.weight is not layer.weight
    with parametrize.cached():
        assert layer.weight is layer.weight
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is weight and type(layer) is nn.Linear and (twin.weight == 1).all()
    assert parametrize.type_before_parametrizations(twin) is nn.Linear


@pytest.mark.parametrize("transpose", [False, True])
def test_a_fused_layer_computes_what_the_pair_does(transpose):
    conv = (nn.ConvTranspose1d if transpose else nn.Conv1d)(4, 6, 2, groups=2)
    pair, x = nn.Sequential(conv, nn.BatchNorm1d(6)).double(), wg.tensor(normal(2, 4, 5))
    pair(x)
    assert_same(utils.fuse_conv_bn_eval(*pair.eval(), transpose)(x), pair(x))


def test_sequences_come_back_out_of_their_packing():
    sequences = [wg.randn(length, 2) for length in (1, 3, 2)]
    unpacked = utils.rnn.unpack_sequence(utils.rnn.pack_sequence(sequences, enforce_sorted=False))
    assert [x.tolist() for x in unpacked] == [x.tolist() for x in sequences]


def test_skipping_an_initialiser_draws_nothing():
    wg.manual_seed(1)
    expected = wg.rand(1)
    wg.manual_seed(1)
    assert utils.skip_init(nn.Linear, 3, 2).weight.shape == (2, 3) and wg.rand(1) == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda layer: utils.weight_norm(utils.weight_norm(layer)), "normalised already"),
        (utils.remove_spectral_norm, "has no SpectralNorm"),
        (lambda layer: parametrizations.spectral_norm(layer, "kernel"), "no parameter or buffer"),
        (lambda x: parametrize.register_parametrization(x, "weight", nn.Flatten(0)), "unsafe"),
        (lambda layer: utils.vector_to_parameters(wg.ones(5), layer.parameters()), "6 elements"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wg.WingradError, match=message):
        mistake(nn.Linear(2, 2))
