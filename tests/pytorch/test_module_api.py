"""Module's hooks, buffers and lookups. Each case runs in both libraries, and must give the same."""

import numpy as np
import pytest
import torch
from pytorch.test_mentioned_names import grid, plain

import wingrad as wg


def counted(m, layer):
    """With whole numbers as weights, so that both libraries round alike."""
    for weight in layer.parameters():
        weight.data = grid(m, *weight.shape) - 2
    return layer


def backward_hooks(m):
    model = counted(m, m.nn.Sequential(m.nn.Linear(2, 2), m.nn.Linear(2, 3), m.nn.ReLU()))
    seen = []
    for layer in model:
        layer.register_full_backward_hook(lambda _, *gradients: seen.append(gradients))
    model[1].register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 2,))
    model[1].register_full_backward_hook(lambda _, *gradients: seen.append(gradients))
    model[2].register_full_backward_pre_hook(lambda _, outputs: (outputs[0] + 1,))
    model[0].register_full_backward_hook(lambda *_: seen.append("removed")).remove()
    x = grid(m, 2, 2)
    (model(x).sum() + model(x - 1).square().sum()).backward()
    return seen, [weight.grad for weight in model.parameters()]


def backward_hooks_among_others(m):
    layer, x, seen = counted(m, m.nn.Linear(2, 2)), grid(m, 2, 2).requires_grad_(), []
    layer.register_full_backward_pre_hook(lambda _, outputs: (outputs[0] + 1,))
    layer.register_full_backward_hook(lambda _, *gradients: seen.append(gradients))
    layer.register_full_backward_pre_hook(lambda _, outputs: (outputs[0] * 3,))
    layer.register_full_backward_pre_hook(lambda _, outputs: (outputs[0] * 5,), prepend=True)
    layer.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] - 1,), prepend=True)
    layer.register_forward_hook(lambda _, inputs, output: output * 2)
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 7)
    layer(x).sum().backward()
    return seen, x.grad


def failing_forward(m):
    layer, seen = m.nn.Linear(2, 2), []
    layer.register_forward_hook(lambda *_: seen.append("skipped"))
    layer.register_forward_hook(lambda _, args, output: seen.append(output), always_call=True)
    with pytest.raises(RuntimeError):
        layer(m.ones(3))
    return seen


def state_hooks(m):
    model, seen = counted(m, m.nn.Sequential(m.nn.Linear(1, 1))), []

    def rename(old, new, state, prefix):
        state[prefix + new] = state.pop(prefix + old)

    model[0].register_state_dict_pre_hook(lambda _, prefix, keep_vars: seen.append(prefix))
    model[0].register_state_dict_post_hook(lambda _, s, p, meta: rename("weight", "w", s, p))
    model[0]._register_load_state_dict_pre_hook(lambda s, p, *_: rename("w", "weight", s, p))
    model[0].register_load_state_dict_post_hook(lambda *_: seen.append("child"))
    model.register_load_state_dict_post_hook(lambda _, keys: seen.append(keys[1].pop()))
    state = {key: value * 3 for key, value in model.state_dict().items()}
    model.load_state_dict(state | {"extra": m.ones(1)})
    return seen, list(state), list(model.parameters())


def members(m):
    model = m.nn.Sequential(m.nn.Module())
    model[0].kept = m.nn.Buffer(m.ones(2))
    model[0].scratch = m.nn.Buffer(m.zeros(1), persistent=False)
    model[0].scratch = model[0].scratch + 1
    model[0].table = m.nn.ParameterDict({"b": m.ones(1), "a": m.nn.Parameter(m.zeros(2))})
    model.set_submodule("0.head", counted(m, m.nn.Linear(1, 1)))
    for lookup in model.get_parameter, model.get_buffer:
        with pytest.raises(AttributeError):
            lookup("0.head")
    found = model.get_buffer("0.scratch"), model.get_parameter("0.table.a"), "b" in model[0].table
    return found, list(model.double().state_dict().items()), list(model.named_buffers())


def assigning(m):
    layer = m.nn.Linear(1, 1).to(memory_format=m.channels_last)
    layer.load_state_dict(counted(m, m.nn.Linear(1, 1)).double().state_dict(), assign=True)
    return layer.weight, layer.weight.requires_grad, layer.type(m.float16).bias


def wrappers(m):
    model, x = m.nn.DataParallel(counted(m, m.nn.Linear(2, 1))), grid(m, 3, 2) - 2
    stub, arithmetic = m.ao.quantization.QuantStub(), m.nn.quantized.FloatFunctional()
    return list(model.state_dict()), model(x).cpu(), arithmetic.add_relu(stub(x), x)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(
    "case",
    [
        backward_hooks,
        backward_hooks_among_others,
        failing_forward,
        state_hooks,
        members,
        assigning,
        wrappers,
    ],
)
def test_it_means_what_it_means_in_pytorch(case):
    assert plain(case(wg)) == plain(case(torch))


def test_a_backward_hook_that_cannot_work_says_why():
    layer, x = wg.nn.LSTM(1, 1), wg.ones(2, 1, requires_grad=True)
    layer.register_full_backward_hook(lambda _, inputs, outputs: inputs[0])
    with pytest.warns(UserWarning, match="is not called"):
        layer(x)[1][0].sum().backward()
    assert x.grad is not None
    with pytest.raises(wg.AutogradError, match="a tuple of 1 gradients"):
        layer(x)[0].sum().backward()


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        (lambda: wg.nn.Conv2d(4, 6, 3, groups=2, bias=False), wg.nn.BatchNorm2d, (2, 4, 5, 5)),
        (lambda: wg.nn.ConvTranspose1d(4, 6, 3, groups=2), wg.nn.BatchNorm1d, (2, 4, 5)),
        (lambda: wg.nn.Linear(4, 6), wg.nn.BatchNorm1d, (3, 4)),
    ],
)
def test_a_folded_batch_norm_gives_the_same(layer, norm, shape):
    from wingrad.nn.utils.fusion import fuse_conv_bn_eval

    layer, norm, x = layer().eval(), norm(6).eval(), wg.randn(shape)
    for each in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        each.data.uniform_(0.5, 2)
    fused = fuse_conv_bn_eval(layer, norm, transpose=getattr(layer, "transposed", False))
    np.testing.assert_allclose(fused(x).detach(), norm(layer(x)).detach(), atol=1e-5)
