"""torch.compile computes only the tokens that are read, and gives what eager PyTorch does."""

import random

import pytest
import torch
import torch.nn.functional as F
from interop.compiling import Function, check, compiled
from torch import nn
from torch.utils.checkpoint import checkpoint

from wingrad.interop.aten.nodes import example_of
from wingrad.interop.compiling import segment
from wingrad.interop.compiling.tokens import PRODUCTS
from wingrad.interop.tensors import hint

pytestmark = [
    pytest.mark.usefixtures("fresh_dynamo"),
    pytest.mark.filterwarnings("error:Wingrad leaves"),
]
slow = pytest.mark.slow
BATCH, LENGTH, WIDTH, HIDDEN = 3, 7, 8, 20


@pytest.fixture
def hidden_tokens(monkeypatch):
    """For each product with a block's hidden layer, the tokens of a sequence that it takes."""
    counts, translate = [], segment.translate

    def recording_translate(region, *args):
        for node in region.nodes:
            if node.target in PRODUCTS:
                sizes = {hint(size) for each in node.args[-2:] for size in example_of(each).shape}
                counts.extend(n // BATCH for n in sizes - {WIDTH, HIDDEN} if HIDDEN in sizes)
        return translate(region, *args)

    monkeypatch.setattr(segment, "translate", recording_translate)
    return counts


def encoder(head, norm_first=True, dropout=0.0, wrap=lambda block, x: block(x)):
    block = nn.TransformerEncoderLayer(
        WIDTH, 2, HIDDEN, dropout, F.gelu, batch_first=True, norm_first=norm_first
    )
    members = {"block": block, "norm": nn.LayerNorm(WIDTH), "last": nn.Linear(WIDTH, WIDTH)}
    return Function(lambda self, x: head(self, self.norm(wrap(self.block, x))), **members)


def tokens(batch=BATCH, length=LENGTH):
    return torch.randn(batch, length, WIDTH, requires_grad=True)


@pytest.mark.parametrize(
    "head, count",
    [
        pytest.param(lambda self, x: self.last(x[:, 0]), 1, id="first"),
        pytest.param(lambda self, x: self.last(x[:, -1:, :]), 1, id="last", marks=slow),
        pytest.param(lambda self, x: self.last(x)[:, 1:3], 2, id="two", marks=slow),
        pytest.param(lambda self, x: self.last(x[:, 0]) + x.mean(1), LENGTH, id="mean", marks=slow),
        pytest.param(lambda self, x: self.last(x[:, 0] * x[:, 1]), LENGTH, id="both", marks=slow),
        pytest.param(lambda self, x: (self.last(x[:, 0]), x), LENGTH, id="returned", marks=slow),
    ],
)
def test_a_block_computes_the_tokens_that_are_read(head, count, hidden_tokens):
    check(encoder(head, norm_first=count > 1), tokens())
    assert hidden_tokens == [count] * 6


@slow
def test_inference_too_and_the_result_has_pytorchs_strides(hidden_tokens):
    model, x = encoder(lambda _, x: x[:, -1]), tokens()
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(x), model(x), check_stride=True)
    assert hidden_tokens == [1, 1]


@slow
@torch.no_grad()
def test_views_stay_views():
    def picks(x):
        y = linear(x)
        return y[:, 0], y.detach()[:, 0], x.view(x.shape)[:, 0]

    linear, x = nn.Linear(WIDTH, WIDTH), tokens(5).detach()[2:]
    first, second, _ = found = compiled(picks, dynamic=True)(x)
    torch.testing.assert_close(found, picks(x))
    assert first.data_ptr() == second.data_ptr()


@slow
@torch.no_grad()
def test_strides_can_reach_the_other_tokens():
    linear = nn.Linear(WIDTH, WIDTH)
    model = Function(
        lambda self, x: torch.as_strided_copy(self.linear(x)[:, 0], [20], [1]), linear=linear
    )
    x = tokens()
    torch.testing.assert_close(compiled(model)(x), model(x))


@slow
def test_any_batch_and_length(hidden_tokens):
    model = encoder(lambda self, x: self.last(x[:, -1]))
    run = compiled(model, dynamic=True)
    for x in (tokens(), tokens(5, 2), tokens(2, 11)):
        check(model, x, run=run)
    assert hidden_tokens == [1] * 6


@slow
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_backward_pass_drops_what_the_forward_pass_did(is_checkpointed, hidden_tokens):
    def wrap(block, x):
        return checkpoint(block, x, use_reentrant=False) if is_checkpointed else block(x)

    run = compiled(encoder(lambda self, x: self.last(x[:, 0]), dropout=0.3, wrap=wrap))
    x, direction = tokens(), tokens().detach()

    def loss(step):
        torch.manual_seed(1)
        return run(x + step * direction).sum()

    slope = (torch.autograd.grad(loss(0), x)[0] * direction).sum()
    torch.testing.assert_close(slope, (loss(1e-2) - loss(-1e-2)) / 2e-2, rtol=1e-2, atol=1e-3)
    assert {*hidden_tokens} == {1}


STEPS = [
    lambda self, a, b: self.linear(a),
    lambda self, a, b: self.linear(a.flatten(0, 1)).tanh().view(a.shape),
    lambda self, a, b: self.norm(a),
    lambda self, a, b: a * (a.square().mean(-1, keepdim=True) + 1).rsqrt(),
    lambda self, a, b: F.silu(a) * b,
    lambda self, a, b: a - b,
    lambda self, a, b: a / (b.square() + 1),
    lambda self, a, b: F.gelu(a) * self.norm.weight,
    lambda self, a, b: a + b.mean(1, keepdim=True),
    lambda self, a, b: a * b[0],
    lambda self, a, b: a * b[:, :1],
    lambda self, a, b: a.cumsum(1),
    lambda self, a, b: a.transpose(0, 1).contiguous().transpose(0, 1).sin(),
    lambda self, a, b: a @ (a.flatten(0, 1).t() @ b.flatten(0, 1)).tanh(),
]
PICKS = [0, -1, 1, slice(1), slice(-2, None), slice(1, 3)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=slow) for n in range(1, 16))])
def test_random_graphs(seed):
    """Some sizes are equal, so that one axis can be taken for another."""
    draw = random.Random(seed)
    plan = [(draw.choice(STEPS), draw.randint(0, n)) for n in range(6)]
    plan[draw.randrange(3, 6)] = STEPS[0], 0
    pick = draw.choice(PICKS)

    def forward(self, x):
        values = [self.norm(self.linear(x))]
        for function, other in plan:
            values.append(function(self, values[-1], values[other]))
        return values[-1][:, pick]

    model = Function(forward, linear=nn.Linear(WIDTH, WIDTH), norm=nn.LayerNorm(WIDTH))
    check(model, tokens(*draw.choice([(1, 8), (2, 4), (4, 4), (8, 8), (3, 7)])))
