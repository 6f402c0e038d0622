import copy

import pytest
import torch
from interop.compiling import Function, compiled
from torch import nn

import wingrad as wg

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def test_it_names_each_part_with_its_reason_and_changes_nothing():
    def forward(self, x, *, scale):
        y = torch.linalg.matrix_exp(self.layers(x).detach()) + self.layers[0](x)
        return torch._dynamo.disable(torch.cumsum)(y, 0) * scale

    class Model(Function):
        def forward(self, x, scale):
            return forward(self, x, scale=scale)

    model = Model(None, layers=nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()))
    x, state = torch.randn(4, 3), copy.deepcopy(model.state_dict())
    random = torch.get_rng_state()
    explanation = wg.interop.explain(model, x, scale=2)

    parts = {part.name: part for part in explanation.parts}
    assert parts["forward"].runner == "Wingrad" and parts["forward"].operators["addmm"] == 2
    assert parts["backward"].operators["mm"] == 1
    assert parts["linalg_matrix_exp"].reason == "Wingrad lacks it"
    assert parts["cumsum"].reason == "outside the captured graphs"
    assert {*explanation.left_to_pytorch} == {"linalg_matrix_exp", "cumsum", "flip"}
    assert 0 < explanation.share() < explanation.share() + explanation.share("PyTorch") < 1
    assert "PyTorch  linalg_matrix_exp: Wingrad lacks it" in str(explanation)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert all(each.grad is None for each in model.parameters())


def test_a_compiled_model_that_is_wholly_wingrads():
    model = compiled(nn.Sequential(nn.Linear(3, 4), nn.ReLU()))
    with torch.no_grad():
        explanation = wg.interop.explain(model, torch.randn(2, 5, 3))
    (part,) = explanation.parts
    assert (part.name, part.calls, part.operators) == ("inference", 1, {"addmm": 1, "relu": 1})


@pytest.mark.usefixtures("any_size")
def test_an_accelerated_model():
    model = wg.interop.accelerate(nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Conv2d(3, 2, 1)))
    explanation = wg.interop.explain(model, torch.randn(1, 2, 5, 5))
    parts = {part.name: part for part in explanation.parts}
    assert parts["forward"].operators == {"convolution": 2} and parts["backward"].calls == 2
    assert {*explanation.left_to_pytorch} == {"tanh", "tanh_backward"}


def test_wingrads_own_model_is_sent_to_the_profiler():
    with pytest.raises(wg.errors.ArgumentError, match=r"use wg\.profiler\.profile"):
        wg.interop.explain(wg.nn.ReLU(), wg.ones(2))


def test_buffers_that_are_assigned_or_resized_are_put_back():
    def forward(self, x):
        self.total = self.total + x.sum()
        self.seen.resize_(len(x)).copy_(x)
        return x.sin()

    model = Function(forward, total=nn.Buffer(torch.zeros(())), seen=nn.Buffer(torch.zeros(0)))
    wg.interop.explain(model, torch.ones(3))
    assert model.total == 0 and model.seen.shape == (0,)
