from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import wingrad as wg
from wingrad.interop import accelerate


class Standardised(nn.Conv2d):
    def forward(self, x, gain=2.0):
        weight = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return gain * nn.functional.conv2d(input=x, weight=weight, bias=self.bias, padding=[1])


SMALL = {
    "3x3": (lambda: nn.Conv2d(8, 12, 3, padding=1), (2, 8, 9, 11)),
    "valid": (lambda: nn.Conv2d(8, 12, 3, padding="valid", bias=False), (2, 8, 9, 11)),
    "same": (lambda: nn.Conv2d(8, 12, (3, 5), padding="same", dilation=(2, 1)), (2, 8, 9, 11)),
    "strided": (lambda: nn.Conv2d(3, 12, 7, (2, 3), (3, 1)), (2, 3, 16, 17)),
    "groups": (lambda: nn.Conv2d(8, 12, 3, groups=4), (2, 8, 9, 11)),
    "depthwise": (lambda: nn.Conv2d(8, 8, 3, groups=8), (2, 8, 9, 11)),
    "one pixel": (lambda: nn.Conv2d(8, 1, 1), (1, 8, 1, 1)),
    "circular": (lambda: nn.Conv2d(8, 4, 3, 1, (0, 1), padding_mode="circular"), (2, 8, 4, 6)),
    "reflect": (lambda: nn.Conv2d(8, 4, 4, 1, "same", padding_mode="reflect"), (2, 8, 5, 6)),
    "unbatched": (lambda: nn.Conv2d(8, 12, 3), (8, 9, 11)),
    "1-D": (lambda: nn.Conv1d(8, 12, 3, padding=2), (2, 8, 21)),
    "1-D unbatched": (lambda: nn.Conv1d(8, 12, 3, 2), (8, 21)),
    "transposed": (lambda: nn.ConvTranspose2d(8, 6, 3, 2, 1, (1, 0), 2, True, 2), (2, 8, 5, 6)),
    "transposed 1-D": (lambda: nn.ConvTranspose1d(8, 6, 4, 2, 1), (2, 8, 9)),
    "subclass": (lambda: Standardised(8, 12, 3), (2, 8, 9, 11)),
    "weight norm": (lambda: parametrizations.weight_norm(nn.Conv2d(8, 12, 3)), (2, 8, 9, 11)),
}


def three_passes(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], grad)


def assert_near_float64(layer, x, **options):
    expected = three_passes(deepcopy(layer).double(), x.double())
    actual = three_passes(accelerate(layer, **options), x)
    for ours, exact in zip(actual, expected, strict=True):
        assert ours.shape == exact.shape and ours.dtype is torch.float32
        assert (ours - exact).norm() <= 1e-5 * exact.norm()


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("name", SMALL)
def test_every_kind_of_layer(name, channels_last, any_size, kernels_run):
    make, shape = SMALL[name]
    assert_near_float64(make(), torch.randn(shape), channels_last=channels_last)
    assert sorted(kernels_run)[:3] == ["conv", "conv_transpose", "conv_weight_grad"]


@pytest.mark.parametrize(
    "arguments, side",
    [((3, 64, 7, 2, 3), 64), ((64, 64, 3, 1, 1), 56), ((512, 512, 3, 1, 1), 14)],
    ids=str,
)
def test_layers_of_real_networks_are_taken(arguments, side, kernels_run):
    assert_near_float64(nn.Conv2d(*arguments), torch.randn(2, arguments[0], side, side))
    assert len(kernels_run) == 4


@pytest.mark.parametrize("arguments", [(4, 4, 3), (128, 128, 1), (256, 256, 3, 1, 1, 1, 32)])
def test_small_pointwise_and_grouped_layers_are_left(arguments, kernels_run):
    assert_near_float64(nn.Conv2d(*arguments), torch.randn(2, arguments[0], 28, 28))
    assert not kernels_run


def test_conv_algorithm_applies(kernels_run):
    with wg.conv_algorithm("winograd"):
        assert_near_float64(nn.Conv2d(4, 4, 3), torch.randn(1, 4, 8, 8))
    assert kernels_run


@pytest.mark.parametrize(
    "x",
    [
        lambda: torch.randn(2, 8, 12, 12)[:, :, 1::2, 3:],
        lambda: torch.randn(1, 8, 1, 6).expand(2, 8, 6, 6),
        lambda: torch.randn(2, 1, 6, 6).expand(2, 8, 6, 6),
        lambda: torch.randn(6, 7, 8, 2).permute(3, 2, 1, 0),
    ],
)
def test_inputs_of_any_strides(x, any_size):
    assert_near_float64(nn.Conv2d(8, 8, 3), x())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "make, x",
    [
        (lambda: nn.Conv2d(3, 4, 3), torch.ones(0, 3, 8, 8)),
        (lambda: nn.Conv2d(3, 4, 2, padding="same"), torch.ones(1, 3, 8, 8)),
        (lambda: nn.Conv2d(3, 4, 3).double(), torch.ones(1, 3, 8, 8).double()),
        (lambda: nn.Conv2d(3, 4, 3).bfloat16(), torch.ones(1, 3, 8, 8).bfloat16()),
        (lambda: nn.Conv3d(3, 4, 3), torch.ones(1, 3, 4, 4, 4)),
        (lambda: nn.ConvTranspose2d(3, 4, 3, 1, 0, 1, dilation=2), torch.ones(1, 3, 8, 8)),
    ],
)
def test_what_is_left_to_pytorch(make, x, any_size, kernels_run):
    layer = make()
    expected = three_passes(layer, x)
    torch.testing.assert_close(three_passes(accelerate(layer), x), expected, rtol=0, atol=0)
    assert not kernels_run


def test_other_devices_and_autocast_are_left_to_pytorch(any_size, kernels_run):
    layer, x = accelerate(nn.Conv2d(3, 4, 3)), torch.ones(1, 3, 8, 8)
    with torch.autocast("cpu"):
        assert layer(x).dtype is torch.bfloat16
    assert layer.to("meta")(x.to("meta")).shape == (1, 4, 6, 6)
    assert not kernels_run


@pytest.mark.parametrize(
    "x", [torch.ones(1, 5, 8, 8), torch.ones(1, 3, 2, 2), torch.ones(8, 8), [1.0]]
)
def test_wrong_inputs_get_pytorchs_errors(x, any_size):
    layer = nn.Conv2d(3, 4, 3)
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        layer(x)
    with pytest.raises(theirs.type) as ours:
        accelerate(layer)(x)
    assert str(ours.value) == str(theirs.value)


def test_further_arguments_reach_the_layer(any_size, kernels_run):
    layer, x = nn.ConvTranspose2d(4, 4, 3, 2), torch.randn(1, 4, 5, 5)
    expected = layer(x, output_size=(12, 11))
    torch.testing.assert_close(accelerate(layer)(x, output_size=(12, 11)), expected)
    assert kernels_run


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_gradients_and_results_lie_as_in_pytorch(order, any_size):
    layer = nn.Conv2d(8, 12, 3).to(memory_format=order)
    x = torch.randn(2, 8, 9, 11).contiguous(memory_format=order)
    expected = [layer(x).stride(), x.stride(), layer.weight.stride(), (1,)]
    accelerate(layer, channels_last=False)
    assert [tensor.stride() for tensor in three_passes(layer, x)] == expected


def test_only_the_needed_gradients_are_computed(any_size, kernels_run):
    layer, x = accelerate(nn.Conv2d(8, 8, 3, bias=False)), torch.randn(2, 8, 6, 6)
    layer(x).sum().backward()
    layer.requires_grad_(False)(x.requires_grad_()).sum().backward()
    assert kernels_run == ["conv", "conv_weight_grad", "conv", "conv_transpose"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_weights_are_read_afresh_on_each_call(mode, any_size, kernels_run):
    layer, x = accelerate(nn.Conv2d(8, 8, 3, bias=False)), torch.randn(2, 8, 6, 6)
    with mode():
        *_, before = [layer(x) for _ in range(3)]
        layer.weight.data.mul_(2)  # which no version counter sees
        assert torch.equal(layer(x), 2 * before)
    assert len(kernels_run) == 4 and not before.requires_grad


def test_an_input_changed_before_backward_is_refused(any_size):
    x = torch.randn(2, 8, 6, 6)
    y = accelerate(nn.Conv2d(8, 8, 3))(x)
    x.resize_(4, 8, 6, 6).zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.usefixtures("any_size")
def test_an_error_stays_in_its_window(kernels_run):
    layer = accelerate(nn.Conv2d(64, 64, 3, padding=1))
    x, grad = torch.zeros(2, 1, 64, 32, 32)
    x[..., :13] = grad[..., :13] = -1e9
    y = layer(x.requires_grad_())
    y.backward(grad)
    assert kernels_run
    assert (y[..., 14:] == layer.bias[:, None, None]).all()
    assert not x.grad[..., 14:].any()
