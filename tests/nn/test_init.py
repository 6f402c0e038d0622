"""The initialisers draw from PyTorch's distributions."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import nn

INITIALISERS = [
    ("zeros_", ()),
    ("ones_", ()),
    ("constant_", (0.3,)),
    ("uniform_", (-1, 3)),
    ("normal_", (1, 2)),
    ("trunc_normal_", (0, 0.02)),
    ("trunc_normal_", (1, 2, -2, 4)),
    ("trunc_normal_", (0, 1, -0.5, 1)),
    pytest.param("trunc_normal_", (0, 1, 2, 100), marks=pytest.mark.slow),
    ("xavier_uniform_", (2,)),
    ("xavier_normal_", ()),
    ("kaiming_uniform_", (0.5,)),
    ("kaiming_normal_", (0, "fan_out", "relu")),
    ("kaiming_normal_", (0, "fan_in", "tanh")),
    ("orthogonal_", (2,)),
]


@pytest.mark.parametrize(("name", "args"), INITIALISERS)
def test_quantiles_match_pytorchs(name, args):
    def draw(library):
        library.manual_seed(0)
        weight = library.nn.Parameter(library.zeros(60, 120, 3, 3))
        assert getattr(library.nn.init, name)(weight, *args) is weight
        assert weight.is_leaf
        return weight.detach().numpy()

    ours, theirs = draw(wg), draw(torch)
    levels = np.linspace(0.05, 0.95, 10)
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.06 * theirs.std()
    )


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_and_eye(shape):
    weight = nn.init.orthogonal_(wg.zeros(shape)).numpy()
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 1, rtol=1e-6)
    np.testing.assert_array_equal(nn.init.eye_(wg.ones(shape)).numpy(), np.eye(*shape))


@pytest.mark.parametrize("name", ["linear", "conv2d", "sigmoid", "tanh", "leaky_relu", "selu"])
def test_gains(name):
    assert nn.init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))


def test_a_bias_has_no_fan():
    with pytest.raises(wg.WingradError, match="2 or more dimensions"):
        nn.init.kaiming_normal_(wg.zeros(3))


@pytest.mark.parametrize(("shape", "groups"), [((4, 3, 3), 1), ((6, 4, 2, 3), 2)])
def test_dirac_and_the_fans_are_pytorchs(shape, groups):
    ours, theirs = wg.ones(shape), torch.ones(shape)
    assert nn.init.dirac_(ours, groups).tolist() == torch.nn.init.dirac_(theirs, groups).tolist()
    fans = torch.nn.init._calculate_fan_in_and_fan_out(theirs)
    assert nn.init._calculate_fan_in_and_fan_out(ours) == fans
    assert nn.init._calculate_correct_fan(ours, "FAN_OUT") == fans[1]


def test_sparse_zeroes_a_share_of_each_column():
    zeros = nn.init.sparse_(wg.empty(10, 50), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 50
    assert zeros.any(1).all()
