"""A checkpoint changes no number, and the memory that it promises to save is saved."""

import gc
import subprocess
import sys
import weakref
from copy import deepcopy

import numpy as np
import pytest

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn
from wingrad.utils.checkpoint import checkpoint, checkpoint_sequential


def plain(function, *args, **kwargs):
    return function(*args, **kwargs)


class Cube(wg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x * x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] * grad


class Block(nn.Module):
    """With state, random numbers, views, writes, a gradient of its own and nested results."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.encoder, self.calls = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 0

    def forward(self, x, *, gain):
        self.calls += 1
        h = F.dropout(self.norm(self.conv(x)).relu_(), 0.3)
        h[:, :2] *= gain
        tokens = self.encoder(h.flatten(2).mT)
        self.penalty = tokens.square().mean()
        return {"y": x + Cube.apply(tokens.tanh()).mT.reshape(x.shape), "count": 1}


def loss_of(blocks, x, run):
    for block in blocks:
        x = run(block, x, gain=0.5)["y"]
    return x.square().mean() + sum(block.penalty for block in blocks)


@pytest.mark.parametrize("traced", ["nothing", "forward", "step"])
def test_results_gradients_and_side_effects_are_those_of_a_plain_call(traced, device):
    first = nn.ModuleList([Block(), Block()]).to(device)
    x, found = wg.randn(2, 4, 3, 3).to(device), []
    for blocks, run in (deepcopy(first), plain), (deepcopy(first), checkpoint):
        forward = wg.function(loss_of) if traced == "forward" else loss_of

        def step(x, forward=forward, blocks=blocks, run=run):
            forward(blocks, x, run).backward()

        step = wg.function(step) if traced == "step" else step
        wg.manual_seed(1)
        for _ in range(3):
            step(x)
        assert [block.calls for block in blocks] == [3, 3]
        found.append([*(p.grad for p in blocks.parameters()), *blocks.buffers()])
    for theirs, ours in zip(*found, strict=True):
        assert wg.allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_second_derivatives_a_kept_graph_and_later_writes():
    w, x = wg.randn(3, 3, requires_grad=True), wg.randn(2, 3, requires_grad=True)
    found = []
    for run in plain, checkpoint:
        weight = w.detach().clone().requires_grad_()
        y = run(lambda x, weight=weight: checkpoint(wg.sin, x @ weight).exp(), x).sum()
        weight.data.zero_()
        (first,) = wg.autograd.grad(y, x, create_graph=True)
        (again,) = wg.autograd.grad(y, x, retain_graph=True)
        found.append([first, again, *wg.autograd.grad(first.square().sum(), weight)])
    assert all(map(wg.equal, *found)) and found[0][2].any()


def test_rows_that_are_written_in_place_are_not_written_twice():
    def accumulate(x):
        total = wg.zeros(4, 1 << 15)
        for row in 0, 1, 0:
            total[row] += x.sin() * total[1].cos()
        return total.square().sum()

    x = wg.randn(1 << 15, requires_grad=True)
    assert wg.equal(*(wg.autograd.grad(run(accumulate, x), x)[0] for run in (plain, checkpoint)))


def test_an_array_that_is_refilled_before_the_backward_pass_changes_nothing():
    array, w = np.ones(3, np.float32), wg.zeros(3, requires_grad=True)
    y = checkpoint(lambda x: (x + w).exp().sum(), wg.from_numpy(array))
    array[:] = 5
    y.backward()
    np.testing.assert_allclose(w.grad, np.e, rtol=1e-6)


def layers(count=8):
    def block():
        return nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 16))

    return nn.Sequential(*(block() for _ in range(count)))


def test_activations_are_freed_and_nothing_outlives_the_backward_pass():
    kept = []

    def block(x):
        kept.append(weakref.ref((h := x.exp())._data))
        return h.sin()

    gc.disable()
    try:
        x = wg.randn(5, requires_grad=True).tanh()
        source, y = weakref.ref(x._data), checkpoint(block, x).sum()
        del x
        assert kept[0]() is None and source() is not None
        y.backward()
        assert source() is None
    finally:
        gc.enable()


def test_a_traced_step_repeats_its_products():
    model, x = layers(3), wg.randn(8, 16)

    def products(segments):
        step = wg.function(lambda x: checkpoint_sequential(model, segments, x).sum().backward())
        return sum("matmul" in str(getattr(node, "op", "")) for node in step.graph(x).nodes)

    assert products(3) == products(1) + 2


def test_bad_arguments_are_named():
    with pytest.raises(wg.ArgumentError, match="from 1 to 8, not 9"):
        checkpoint_sequential(layers(), 9, wg.randn(1, 16))
    with pytest.raises(wg.ArgumentError, match="context_fn"):
        checkpoint(wg.sin, wg.ones(1), context_fn=object)


GROWTH = """
import resource, sys
import wingrad as wg
from wingrad.utils.checkpoint import checkpoint

traced, run = sys.argv[1], checkpoint if sys.argv[2] == "checkpoint" else lambda f, x: f(x)
layers = [wg.nn.TransformerEncoderLayer(64, 4, 512, batch_first=True) for _ in range(12)]

def forward(x):
    for layer in layers:
        x = run(layer, x)
    return x.square().mean()

def step(x):
    forward(x).backward()

if traced != "nothing":
    globals()[traced] = wg.function(globals()[traced])
x, before = wg.randn(64, 64, 64), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
step(x), step(x)  # the second adds to the gradients
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize("traced", ["nothing", "forward", "step"])
def test_the_process_needs_a_third_of_the_memory(traced):
    # Through a shell, since a child of this process would start with its peak.
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", GROWTH, traced]
    less, more = (int(subprocess.check_output([*command, run])) for run in ("checkpoint", "plain"))
    assert 3 * less < more
