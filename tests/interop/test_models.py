import inspect
import pickle
import sys
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import wingrad as wg
from wingrad.interop import accelerate, restore

pytestmark = [
    pytest.mark.usefixtures("any_size"),
    pytest.mark.filterwarnings("ignore:`torch.jit"),
]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU())
        self.conv = nn.Conv2d(16, 16, 3, padding=1)
        self.up = nn.ConvTranspose2d(16, 4, 2, 2)
        self.head = nn.Linear(4 * 12 * 12, 5)

    def features(self, x):
        x = self.stem(x)
        y = self.conv(x)
        y += x
        return self.up(y.relu_())

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


class Viewing(Residual):
    @torch.enable_grad()
    def forward(self, x):
        return self.head(self.features(x).view(len(x), -1))


def images():
    return torch.randn(4, 3, 8, 8)


def pair(kind=Residual):
    model = kind().eval()
    return accelerate(deepcopy(model)), model


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_training_with_fused_adamw_follows_pytorch(order, kernels_run):
    models = [Residual().to(memory_format=order)]
    models.append(deepcopy(models[0]))
    optimizers = [torch.optim.AdamW(m.parameters(), 3e-3, eps=1e-5, fused=True) for m in models]
    accelerate(models[0])
    x, labels, losses = images(), torch.arange(4), [[], []]
    for model, optimizer, history in zip(models, optimizers, losses, strict=True):
        for _ in range(10):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            history.append(loss.item())
    assert kernels_run.count("conv_weight_grad") == 30
    assert losses[0] == pytest.approx(losses[1], abs=1e-5) and losses[0][-1] < losses[0][0] / 10
    assert_close(models[0].state_dict(), models[1].state_dict(), rtol=1e-4, atol=1e-5)


def test_the_model_looks_the_same_and_is_restored(kernels_run):
    def outline():
        tensors = {key: id(value) for key, value in model.state_dict(keep_vars=True).items()}
        return tensors, repr(model), type(model.conv), inspect.signature(model.conv.forward)

    model, x = Residual().eval(), images()
    before, attributes, expected = outline(), set(vars(model.conv)), model(x)
    assert wg.interop.accelerate(accelerate(model)) is model and outline() == before
    assert_close(model(x), expected)
    assert len(kernels_run) == 3
    assert restore(restore(model)) is model and set(vars(model.conv)) == attributes
    assert torch.equal(model(x), expected) and len(kernels_run) == 3


def test_hooks_run(kernels_run):
    seen = []
    for model in pair():
        model.conv.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
        model.conv.register_forward_hook(lambda _, inputs, output: output + 1)
        model.up.register_full_backward_hook(lambda _, grads, __: seen.append(grads[0]))
        model(torch.ones(1, 3, 8, 8)).sum().backward()
    assert_close(*seen)
    assert kernels_run


@pytest.mark.parametrize("duplicate", [deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_accelerated_and_has_its_own_weights(duplicate, kernels_run):
    (ours, theirs), x = pair(), images()
    copy = duplicate(ours)
    nn.init.zeros_(ours.conv.weight)
    assert_close(copy(x), theirs(x))
    assert len(kernels_run) == 3


def test_another_librarys_forward_is_kept():
    layer = nn.Conv2d(3, 3, 1)
    layer.forward = torch.neg
    assert restore(accelerate(layer)).forward is torch.neg


def test_lazy_layers(kernels_run):
    layer, x = accelerate(nn.LazyConv2d(4, 3)), images()
    assert_close(layer(x), torch.conv2d(x, layer.weight, layer.bias))
    assert kernels_run


def test_a_model_that_calls_view_keeps_pytorchs_layout(kernels_run):
    (ours, theirs), x = pair(Viewing), images()
    assert_close(ours(x), theirs(x))
    assert kernels_run
    with pytest.raises(RuntimeError, match=r"Use \.reshape"):
        accelerate(ours, channels_last=True)(x)
    assert pair()[0].features(x).is_contiguous(memory_format=torch.channels_last)


def gradient_penalty(model, x):
    (grad,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), list(model.parameters()))


def forward_mode(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.detach()))).tangent


def batched_gradients(model, x):
    return torch.autograd.grad(model(x).sum(0), x, torch.eye(5), is_grads_batched=True)


def checkpointed(model, x):
    return torch.autograd.grad(checkpoint(model, x, use_reentrant=False).sum(), x)


def jacobian(model, x):
    return torch.func.jacrev(model)(x)


@pytest.mark.parametrize(
    "derivative", [gradient_penalty, forward_mode, batched_gradients, checkpointed, jacobian]
)
def test_other_ways_to_differentiate(derivative):
    x = images().requires_grad_()
    assert_close(*(derivative(model, x) for model in pair()))


RECORDERS = {
    "jit.trace": torch.jit.trace,
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "make_fx": lambda model, x: make_fx(model)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "compile": lambda model, _: torch.compile(model, backend="eager", fullgraph=True),
}


@pytest.mark.parametrize("make", [Residual, lambda: nn.Conv2d(3, 4, 3)], ids=["model", "layer"])
@pytest.mark.parametrize("name", RECORDERS)
def test_a_recorded_model_follows_its_input(name, make):
    (ours, theirs), x = pair(make), images()
    assert_close(RECORDERS[name](ours, images())(x), theirs(x))


def test_scripting_asks_for_restore():
    (ours, theirs), x = pair(), images()
    with pytest.raises(wg.GraphError, match="restore"):
        torch.jit.script(ours)
    assert_close(torch.jit.script(restore(ours))(x), theirs(x))


@pytest.mark.parametrize("function", [accelerate, restore])
def test_bad_arguments(function, monkeypatch):
    for wrong in (None, wg.nn.Conv2d(1, 1, 1), nn.Conv2d):
        with pytest.raises(wg.ArgumentError, match=r"takes a torch\.nn\.Module"):
            function(wrong)
    with pytest.raises(wg.ArgumentError, match="TorchScript"):
        function(torch.jit.trace(nn.Conv2d(3, 3, 1), images()))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(wg.MissingDependencyError, match="pip install torch"):
        function(None)
