"""What the backend's backward pass saves itself."""

import pytest
import torch
from interop.compiling import Function, check, compiled
from torch import nn

import wingrad as wg
from wingrad.backends.cpu.correlation import Correlation
from wingrad.backends.cpu.launches import Launches

pytestmark = [
    pytest.mark.usefixtures("fresh_dynamo"),
    pytest.mark.filterwarnings("error:Wingrad leaves"),
]


def test_an_activation_in_place_keeps_only_its_norms_input(monkeypatch):
    kernels, add, saved = [], Launches.add, set()
    monkeypatch.setattr(Launches, "add", lambda *args: kernels.append(args[1]) or add(*args))
    model = nn.Sequential(nn.BatchNorm2d(8), nn.SiLU(inplace=True), nn.AdaptiveAvgPool2d(1))
    x, run = torch.randn(2, 8, 6, 6, requires_grad=True), compiled(model)
    check(model, x, run=run)
    assert "channel_sums_of_formula" in kernels
    with torch.autograd.graph.saved_tensors_hooks(
        lambda each: saved.add(each) or each, lambda x: x
    ):
        run(x)
    assert [each.data_ptr() for each in saved if each.shape == x.shape] == [x.data_ptr()]


@pytest.mark.parametrize("layer", [nn.LayerNorm(8), nn.GELU("tanh")], ids=["norm", "gelu"])
def test_a_result_that_is_repeated_is_not_saved(layer):
    model = nn.Sequential(layer, nn.Linear(8, 4))
    x, run, saved = torch.randn(2, 5, 8, requires_grad=True), compiled(model), []
    check(model, x, run=run)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        run(x)
    assert [each.data_ptr() for each in saved if each.numel() == x.numel()] == [x.data_ptr()]


@pytest.mark.parametrize(
    "kind", [nn.LayerNorm, pytest.param(nn.BatchNorm1d, marks=pytest.mark.slow)]
)
def test_a_frozen_norms_operands_may_change_before_the_backward_pass(kind):
    model = nn.Sequential(kind(8).requires_grad_(False), nn.ReLU(), nn.Linear(8, 4))
    x = torch.randn(5, 8)
    losses = [run(x).square().sum() for run in (compiled(model), model)]
    x.data.normal_()
    model[0].weight.data.normal_()
    torch.testing.assert_close(*(torch.autograd.grad(each, model[2].weight) for each in losses))


@pytest.mark.slow
def test_a_batch_norms_bias_may_change_in_the_forward_pass():
    def forward(self, x):
        y = self.linear(self.norm(x).relu())
        with torch.no_grad():
            self.norm.bias.add_(1)
        return y

    check(Function(forward, norm=nn.BatchNorm1d(8), linear=nn.Linear(8, 4)), torch.randn(5, 8))


@pytest.mark.parametrize("shows_pixels", [False, True])
def test_an_uneven_gradient_keeps_its_tiles_if_only_the_weights_see_it(shows_pixels, monkeypatch):
    is_direct, fill_in = [], Correlation.fill_in

    def noting(self, launches, *arguments):
        launches.call(lambda doubts: is_direct.append(doubts[0] > 0), arguments[-1])
        fill_in(self, launches, *arguments)

    monkeypatch.setattr(Correlation, "fill_in", noting)
    uneven = torch.full((24, 24), 2e-3)
    uneven[::8, ::8] = 1
    model = Function(
        lambda self, x: self.second(self.first(x).tanh()) * uneven.to(x.dtype),
        first=nn.Conv2d(32, 32, 1),
        second=nn.Conv2d(32, 32, 3, padding=1),
    )
    with wg.conv_algorithm("winograd"):
        check(model, torch.randn(2, 32, 24, 24, requires_grad=shows_pixels))
    assert is_direct == [False, shows_pixels]
