"""A training step that is recorded once, before any has run, does what eager steps do."""

import copy

import numpy as np
import pytest
from nn.twins import assert_same, normal
from ops.recorders import Graph

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.core.dim import named_dim
from wingrad.core.mode import Symbol, recording
from wingrad.core.spec import Spec


class StatefulGraph(Graph):
    """Reads every tensor from outside afresh on each run, and writes back those that changed."""

    def __init__(self):
        super().__init__()
        self.captured = {}

    def twin(self, tensor):
        if isinstance(tensor._data, Symbol):
            return tensor
        if tensor not in self.captured:
            twin = self.placeholder(tensor._spec)
            twin._requires_grad = tensor._requires_grad
            self.captured[tensor] = twin, twin._data
        return self.captured[tensor][0]

    def step(self, feeds, sizes):
        feeds = feeds | {symbol: tensor._data for tensor, (_, symbol) in self.captured.items()}
        arrays = self.run([twin for twin, _ in self.captured.values()], feeds, sizes)
        for tensor, array in zip(self.captured, arrays, strict=True):
            tensor._data = array


def train(model, optimizer, images, classes):
    optimizer.zero_grad()
    F.cross_entropy(model(images), classes, reduction="sum", label_smoothing=0.1).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


@pytest.mark.parametrize(
    "make_optimizer",
    [lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.5), lambda p: optim.AdamW(p, eps=0.01)],
    ids=["SGD", "AdamW"],
)
def test_a_recorded_step_serves_every_later_one(make_optimizer):
    wg.manual_seed(0)
    eager = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding="same", padding_mode="reflect"),
        nn.BatchNorm2d(4, momentum=None),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.GroupNorm(2, 4),
        nn.BatchNorm2d(4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.LayerNorm(4),
        nn.Linear(4, 3),
    ).double()
    recorded, graph = copy.deepcopy(eager), StatefulGraph()
    optimizer = make_optimizer(eager.parameters())
    n, h = named_dim("n"), named_dim("h")
    images = graph.placeholder(Spec((n, 2, h, 4), wg.float64))
    classes = graph.placeholder(Spec((n,), wg.int64))
    with recording(graph):
        train(recorded, make_optimizer(recorded.parameters()), images, classes)

    for n, h in [(3, 4), (2, 5), (0, 3), (3, 4)]:
        x, y = normal(n, 2, h, 4, seed=h), np.arange(n)
        train(eager, optimizer, wg.tensor(x), wg.tensor(y))
        graph.step({images._data: x, classes._data: y}, {"n": n, "h": h})
        for name, expected in eager.state_dict().items():
            assert_same(recorded.state_dict()[name], expected)
