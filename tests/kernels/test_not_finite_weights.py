"""A weight that is NaN or infinite reaches just the results that it reaches in PyTorch."""

import numpy as np
import pytest
import torch

import wingrad as wg
import wingrad.nn.functional as F
from kernels.convolutions import passes
from kernels.harness import normal
from kernels.not_finite import (
    assert_alike,
    assert_all_passes_alike,
    assert_any_geometry_alike,
    spoilt,
)


@pytest.fixture(params=["auto", "direct", "winograd"])
def each_algorithm(request):
    with wg.conv_algorithm(request.param):
        yield


def test_the_border_of_a_transposed_convolution_has_numbers():
    y = F.conv_transpose1d(wg.tensor([[[1.0, 2.0]]]), wg.tensor([[[np.inf, 1.0, 1.0]]]))
    assert y.tolist() == [[[np.inf, np.inf, 3, 2]]]


def test_an_output_padding_longer_than_the_stride_holds_the_bias():
    x, weight = wg.tensor([[[1.0, 2.0]]]), wg.tensor([[[np.inf, 1.0]]])
    y = F.conv_transpose1d(x, weight, wg.tensor([0.5]), output_padding=2, dilation=3)
    assert y.tolist() == [[[np.inf, np.inf, 0.5, 1.5, 2.5, 0.5, 0.5]]]


@pytest.mark.usefixtures("each_algorithm")
@pytest.mark.parametrize("transposed", [False, True])
def test_any_geometry(transposed):
    assert_any_geometry_alike(transposed, 30)


@pytest.mark.usefixtures("each_algorithm", "each_instruction_set")
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize(("kernel", "stride", "groups"), [(3, 1, 1), (4, 2, 1), (3, 1, 32)])
def test_common_layers(name, kernel, stride, groups):
    weight = spoilt((32, 32 // groups, kernel, kernel), np.random.default_rng(0))
    weight[0, 0, 0, 0] = weight[1, 0, -1, -1] = np.inf
    options = {"stride": stride, "padding": 1, "groups": groups}
    assert_all_passes_alike((2, 32, 12, 12), weight, name=name, **options)


@pytest.mark.parametrize("inputs", [1, 2, 4])
def test_a_narrow_weight_gradient_multiplies_its_padding_as_the_others_do(inputs):
    x, grad = normal((2, 8, 9, 9), 0), normal((2, 8, 9, 9), 2)
    grad[0, 1, 0, 0], weight = np.inf, normal((8, inputs, 3, 3), 1)
    options = {"padding": 1, "groups": 8 // inputs}
    ours, exact = (passes(api, x, weight, grad, **options)[2] for api in (wg, torch))
    assert_alike(ours, exact, "weight")


def block(api, stride, groups):
    """What the graph optimiser folds, fuses and gates."""
    nn = api.nn
    return nn.Sequential(
        nn.ReLU(),
        nn.ZeroPad2d(1),
        nn.Conv2d(32, 32, 3, stride, groups=groups),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.ConvTranspose2d(32, 32, 3, stride, 1, stride - 1, groups),
        nn.BatchNorm2d(32),
    ).eval()


@pytest.mark.usefixtures("each_algorithm")
@pytest.mark.parametrize("layer", [2, 5])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 32)])
def test_a_traced_model_whose_weight_goes_bad(layer, stride, groups):
    ours, theirs = block(wg, stride, groups), block(torch, stride, groups).double()
    x, grad = normal((2, 32, 8, 8), 0), normal((2, 32, 8, 8), 1)

    def forward(api, model, x):
        return (model(x) + x).relu()

    def data_gradient(api, model, x):
        x = x.detach().requires_grad_()
        hidden = x.relu()
        y = model[layer](hidden)
        seed = api.tensor(grad[0, 0, 0, 0]).to(y.dtype).expand(y.shape)
        return api.autograd.grad([y, hidden], x, [seed, hidden.detach()])[0]

    infer = wg.function(lambda x: forward(wg, ours, x))
    differentiate = wg.function(lambda x: data_gradient(wg, ours, x))
    for is_bad in (False, True, True):
        if is_bad:
            ours[layer].weight.data[3, 0, 0, 0] = np.inf
            ours[layer].weight.data[4, 0, 2, 2] = -np.inf
        state = ours.state_dict().items()
        theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in state})
        given = torch.tensor(x).double()
        with wg.no_grad(), torch.no_grad():
            expected = forward(torch, theirs, given).numpy()
            for _ in range(3):  # weights are packed for good, and calls bound, on later runs
                assert_alike(infer(wg.tensor(x)).numpy(), expected, "forward")
        expected = data_gradient(torch, theirs, given).numpy()
        assert_alike(differentiate(wg.tensor(x)).numpy(), expected, "data")


def test_an_accelerated_pytorch_layer():
    torch.manual_seed(0)
    layer, x = torch.nn.ConvTranspose2d(64, 64, 3, padding=1), torch.randn(4, 64, 16, 16)
    with torch.no_grad():
        layer.weight[0, 0, 0, 0] = np.inf
        expected = layer.double()(x.double()).numpy()
        wg.interop.accelerate(layer.float())
        assert_alike(layer(x).numpy(), expected, "forward")
