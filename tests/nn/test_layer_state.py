"""Layers whose tensors change or arrive late, and the base classes that programs extend."""

import copy

import numpy as np
import pytest
import torch
from nn.twins import assert_same, compare, copy_state, normal
from wingrad.nn.modules.batchnorm import _BatchNorm
from wingrad.nn.modules.conv import _ConvNd
from wingrad.nn.modules.loss import _WeightedLoss

import wingrad as wg
from wingrad import nn, optim
from wingrad.nn.modules.utils import _pair


def lazy_model():
    layers = nn.LazyConv2d(4, 3, groups=2), nn.LazyBatchNorm2d(), nn.LazyConvTranspose2d(2, 2)
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3)).double()


def test_lazy_layers_become_plain_ones_that_an_earlier_optimiser_trains():
    model, x = lazy_model(), wg.tensor(normal(2, 6, 5, 5))
    optimizer = optim.Adam(model.parameters())
    model(x).square().sum().backward()
    assert [type(model[i]) for i in (0, 1, 4)] == [nn.Conv2d, nn.BatchNorm2d, nn.Linear]
    assert (model[0].in_channels, model[1].num_features, model[4].in_features) == (6, 4, 32)
    assert model[1].weight.tolist() == [1] * 4
    before = model[0].weight.detach().clone()
    optimizer.step()
    assert before.shape == (4, 3, 3, 3)
    assert (model[0].weight != before).all()


def test_lazy_layers_take_their_sizes_from_a_state_dict():
    trained, fresh, x = lazy_model(), copy.deepcopy(lazy_model()), wg.tensor(normal(2, 6, 5, 5))
    trained(x)
    with pytest.raises(wg.ArgumentError, match="missing keys"):
        fresh.load_state_dict({"0.weight": trained[0].weight})
    assert fresh[0].has_uninitialized_params()
    fresh.load_state_dict(trained.state_dict())
    assert wg.equal(fresh.eval()(x), trained.eval()(x))


def test_a_lazy_layer_is_traced_only_once_it_has_its_size():
    layer, x = nn.LazyLinear(2), wg.ones(1, 3)
    with pytest.raises(wg.GraphError, match="call the model once"):
        wg.function(layer)(x)
    assert wg.allclose(layer(x), wg.function(layer)(x))


def test_conversion_keeps_the_tensors_and_the_mode():
    model = nn.Sequential(nn.Sequential(norm := nn.BatchNorm2d(3, 0.1, None)), nn.ReLU()).eval()
    keys = list(model.state_dict())
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)[0][0]
    assert type(converted) is nn.SyncBatchNorm
    assert isinstance(converted, _BatchNorm)
    assert converted.weight is norm.weight
    assert converted.running_var is norm.running_var
    assert (converted.eps, converted.momentum, converted.training) == (0.1, None, False)
    assert list(model.state_dict()) == keys


@pytest.mark.parametrize("traced", [False, True])
def test_max_norm_shortens_the_rows_that_are_read(traced):
    ours, theirs = (m.nn.Embedding(4, 3, max_norm=0.5).double() for m in (wg, torch))
    layers = {wg: wg.function(ours) if traced else ours, torch: theirs}
    for _ in range(3):
        theirs.reset_parameters()
        copy_state(theirs, ours)
        compare(lambda m, x: layers[m](x), np.array([[2, 0, 2]]), differentiable=())
        assert_same(ours.weight, theirs.weight)
        assert_same(ours.weight.grad, theirs.weight.grad)


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda n: n.EmbeddingBag(5, 3, mode="max"), [np.array([[1, 4], [0, 0]])]),
        (lambda n: n.MaxUnpool1d(2), [normal(1, 2), np.array([[1, 2]])]),
        (lambda n: n.CosineSimilarity(0), [normal(3, 2), normal(3, 1, seed=1)]),
        (lambda n: n.PairwiseDistance(3), [normal(3, 2), normal(2, seed=1)]),
        (lambda n: n.TripletMarginLoss(2, 1), [normal(3, 2, seed=i) for i in range(3)]),
        (lambda n: n.TripletMarginWithDistanceLoss(), [normal(3, 2, seed=i) for i in range(3)]),
        (lambda n: n.Transformer(4, 2, 1, 2, 8, 0.0, batch_first=True), [normal(2, 3, 4)] * 2),
        (
            lambda n: n.TransformerDecoder(
                n.TransformerDecoderLayer(4, 2, 8, 0.0, norm_first=True), 2
            ),
            [normal(3, 2, 4), normal(5, 2, 4), np.triu(np.ones((3, 3), bool), 1)],
        ),
    ],
)
def test_layers_of_several_inputs(make, inputs):
    layers = {library: make(library.nn).double() for library in (wg, torch)}
    copy_state(layers[torch], layers[wg])
    floats = [i for i, x in enumerate(inputs) if x.dtype == np.float64]
    compare(lambda library, *x: layers[library](*x), *inputs, differentiable=floats)


def test_the_adaptive_softmax():
    layers = {m: m.nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 4, 6], 2).double() for m in (wg, torch)}
    copy_state(layers[torch], layers[wg])
    x, y = normal(4, 8), np.array([8, 0, 3, 6])
    compare(lambda m, x, y: layers[m](x, y).output + layers[m](x, y).loss, x, y)
    compare(lambda m, x: layers[m].log_prob(x.detach()) + x.sum(), x)
    assert_same(*(layers[m].predict(m.tensor(x)) for m in layers))


def test_the_base_classes_take_pytorchs_arguments():
    class Centred(_ConvNd):
        def __init__(self):
            super().__init__(
                2, 4, _pair(3), _pair(1), _pair(1), _pair(1), False, _pair(0), 1, True, "zeros"
            )

        def forward(self, x):
            return wg.conv2d(x, self.weight - self.weight.mean(), self.bias, padding=self.padding)

    class Scaled(_WeightedLoss):
        def forward(self, x):
            return getattr(x * self.weight, self.reduction)()

    assert Centred()(wg.ones(1, 2, 5, 5)).shape == (1, 4, 5, 5)
    assert Scaled(wg.tensor([2.0, 3.0]), size_average=False)(wg.ones(2)).item() == 5
    assert nn.modules.batchnorm.SyncBatchNorm is nn.modules.SyncBatchNorm is nn.SyncBatchNorm


def test_top_level_twins_take_pytorchs_order():
    def call(m, x, a, b):
        x = m.batch_norm(x, a, b, b * 2, a * a, False, 0.1, 1e-5, False)
        x = m.instance_norm(x, a, b, None, None, True, 0.1, 1e-5, False) + m.group_norm(x, 1, a, b)
        return m.embedding(m.dropout(m.layer_norm(x, [4]), 0.5, False)[0], m.tensor([2, 0]), 0)

    compare(call, normal(2, 3, 4), normal(3), normal(3, seed=2))
