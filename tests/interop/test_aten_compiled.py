"""The table within compiled graphs, where sizes are symbolic."""

import sys

import pytest
import torch
from interop.compiling import Function, check, compiled
from torch.nn import functional

from wingrad.interop.aten import resizing  # noqa: F401
from wingrad.interop.compiling import segment

F = functional
slow = pytest.mark.slow


def slices(_, x):
    length = x.shape[2]
    table = torch.arange(40.0)[3 : length + 3, None] + torch.arange(2, length + 2)[:, None]
    moved = x[:, :, 1:-1].roll(2, 2).flip(3)[:, -2:]
    return x * table, moved, x.split(length - 2, 2)[1].sin(), x[:, 1].tril(), x.repeat(1, 1, 2, 1)


def resizes(_, x):
    doubled = F.interpolate(x, scale_factor=2)
    return doubled, F.interpolate(x, (x.shape[2] + 3, 5), mode="bilinear", align_corners=True)


def other_resizes(_, x):
    return (
        F.interpolate(x, scale_factor=1.7, mode="bicubic"),
        F.interpolate(x, (4, 5), mode="bilinear", antialias=True),
        F.interpolate(x[0], scale_factor=0.6, mode="nearest-exact"),
        F.interpolate(x[None], scale_factor=2, mode="trilinear"),
    )


def windows(_, x):
    pads = [F.pad(x, (1, 2, 2, -1), mode) for mode in ("constant", "reflect", "replicate")]
    pools = F.avg_pool2d(x, 3, 2, 1), F.adaptive_avg_pool2d(x, 3), F.adaptive_max_pool2d(x, 2)
    return *pads, *pools, x.unfold(2, 3, 2).sin(), F.unfold(x, 2), F.pad(x, (0, -x.shape[3] % 4))


def indices(_, x):
    rows, labels = torch.arange(x.shape[2]).flip(0), x.detach().argmax(1)
    written = x.clone()
    written[:, 1:, rows] = x[:, :-1] * 2
    written[x > 1] = 0.5
    chosen = x[:, :, rows], x.gather(1, labels[:, None]), x.masked_scatter(x > 0, x.cos())
    return written, *chosen, F.cross_entropy(x, labels, ignore_index=1), x.topk(2).values


def statistics(_, x):
    sampled = F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False)
    return (
        x.detach().var((0, 2)),
        x.norm(dim=1),
        x.cumsum(2),
        x.logsumexp(3),
        x.amax((2, 3)),
        sampled,
    )


_SLOW = slices, other_resizes, windows, indices, statistics


@pytest.mark.parametrize("function", [resizes, *(pytest.param(f, marks=slow) for f in _SLOW)])
def test_one_translation_serves_all_sizes(function, monkeypatch):
    translations, translate = [], segment.translate
    monkeypatch.setattr(segment, "translate", lambda *a: translations.append(a) or translate(*a))
    model = Function(function)
    run = compiled(model, dynamic=True, fullgraph=True)
    check(model, torch.randn(2, 3, 7, 9, requires_grad=True), run=run)
    translations.clear()
    check(model, torch.randn(4, 3, 11, 13, requires_grad=True), run=run)
    assert not translations


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pytorch_can_run_the_operator_for_resizing(layout):
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=layout).requires_grad_()
    ours = torch.ops.wingrad.resize(x, (7, 6), False, "linear", None, False, False)
    theirs = F.interpolate(x, (7, 6), mode="bilinear")
    torch.testing.assert_close(ours, theirs, check_stride=True)
    gradients = (torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("is_aligned", [False, True])
def test_torchvisions_roi_align(is_aligned):
    ops = pytest.importorskip("torchvision.ops")
    boxes = torch.tensor([[0, 1, 2, 9.5, 7], [1, -3, 0.5, 4, 30], [1, 2, 2, 2.2, 2.1]])
    model = Function(lambda _, x, boxes, bins: ops.roi_align(x, boxes, bins, 0.5, 2, is_aligned))
    x = torch.randn(2, 3, 6, 7, requires_grad=True)
    check(model, x, boxes, (3, 2), run=compiled(model, dynamic=is_aligned))


def test_the_grouped_product_of_transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "kernels", None)  # it would take our tests for that package
    pytest.importorskip("transformers.integrations.moe")
    model = Function(lambda _, *inputs: torch.ops.transformers.grouped_mm_fallback(*inputs))
    x, weights = (torch.randn(shape, requires_grad=True) for shape in ((50, 9), (4, 9, 21)))
    run = compiled(model)
    for ends in [1, 1, 30, 50], [0, 17, 18, 44]:
        check(model, x, weights, torch.tensor(ends, dtype=torch.int32), run=run)
