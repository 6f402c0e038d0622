"""Faults that users of frameworks have reported in writes, traces, state and kernels."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.backends.cpu import _native
from wingrad.check.options import Level
from wingrad.check.scenarios.registry import expect, expect_values, scenario

pitfall = scenario(Level.INTEGRATION)


class _Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = nn.Parameter(wg.tensor([float(factor)]))

    def forward(self, x: wg.Tensor) -> Any:
        return x.reshape(x.shape[0], -1) * self.factor


@pitfall
def an_empty_batch_leaves_the_statistics(backend: Any) -> None:
    norm = nn.BatchNorm2d(5)
    model = nn.Sequential(nn.Conv2d(2, 5, 3), norm).to(backend.device)
    y = backend.compile(model)(wg.zeros(0, 2, 7, 7, device=backend.device))
    expect_values("the shape", y.shape, (0, 5, 5, 5))
    expect_values("the running variance", norm.running_var, [1] * 5)


@pitfall
def smoothing_spares_an_ignored_target(backend: Any) -> None:
    logits = wg.tensor([[0.0, 1.0], [7.0, 0.0]], device=backend.device, requires_grad=True)
    loss = backend.compile(F.cross_entropy)(
        logits, wg.tensor([1, -100], device=backend.device), label_smoothing=0.5
    )
    loss.backward()
    expect_values("the loss", loss, math.log(1 + math.e) - 0.75, 1e-6)
    expect_values(
        "the ignored row's gradient", logits.grad, [[0.0189414, -0.0189414], [0, 0]], 1e-6
    )


@pitfall
def a_masked_query_has_finite_gradients(backend: Any) -> None:
    x = wg.randn(1, 1, 2, 4, device=backend.device, requires_grad=True)
    mask = wg.tensor([[True, True], [False, False]], device=backend.device)
    y = backend.compile(F.scaled_dot_product_attention)(x, x, x, mask)
    y.sum().backward()
    expect_values("the masked row", y[0, 0, 1], [0] * 4)
    expect(x.grad is not None and x.grad.isfinite().all(), "a gradient is not finite")


@pitfall
def a_change_after_use_spares_the_gradient(backend: Any) -> None:
    def squares(x: wg.Tensor) -> wg.Tensor:
        hidden = x * 1
        total = (hidden * hidden).sum()
        hidden += 10
        return total

    x = wg.tensor([3.0, 5.0], device=backend.device, requires_grad=True)
    backend.compile(squares)(x).backward()
    expect_values("the gradient", x.grad, [6, 10])


@pitfall
def no_write_goes_nowhere(backend: Any) -> None:
    model = _Scale(2).to(backend.device)
    model.factor.data.mul_(3)
    expect_values("the weight after a write to its data", model.factor, [6])
    model.state_dict()["factor"].mul_(3)
    expect_values("the weight after a write to its state dict", model.factor, [18])


@pitfall
def a_snapshot_stays(backend: Any) -> None:
    model = _Scale(2).to(backend.device)
    optimizer = optim.SGD(model.parameters(), lr=1)
    state, array = model.state_dict(), model.factor.detach().cpu().numpy()
    model.factor.sum().backward()
    backend.compile(optimizer.step)()
    expect_values("the weight", model.factor, [1])
    expect_values("the snapshots", [state["factor"].item(), array.item()], [2, 2])


@pitfall
def tied_weights_stay_tied(backend: Any) -> None:
    def tied(factor: float) -> nn.Module:
        first, second = _Scale(factor), _Scale(factor)
        second.factor = first.factor
        return nn.Sequential(first, second).to(backend.device)

    wg.save(tied(3).state_dict(), "tied.safetensors")
    model = tied(0)
    model.load_state_dict(wg.load("tied.safetensors"))
    backend.compile(model)(wg.ones(1, 1, device=backend.device)).sum().backward()
    optim.SGD(model.parameters(), lr=0.25).step()
    expect_values("the weights after a step", wg.cat(list(model.parameters())), [3 - 0.25 * 6])


@pitfall
def a_trace_follows_its_weights(backend: Any) -> None:
    model, x = _Scale(4).to(backend.device), wg.ones(1, 1, device=backend.device)
    traced = wg.function(lambda x: model(x))
    for _ in range(50):
        traced(x)
    expect_values("the number of traces", len(traced._caller.recordings.latest), 1)
    model.factor = nn.Parameter(wg.tensor([7.0], device=backend.device))
    expect_values("the result with a new weight", traced(x), [[7]])


@pitfall
def an_export_follows_the_batch(backend: Any) -> None:
    wg.onnx.export(_Scale(1), (wg.ones(3, 2, 2),), "flat.onnx", dynamic_batch=True)
    model = backend.compile(wg.onnx.load(Path("flat.onnx")).to(backend.device))
    expect_values("the shape", model(wg.ones(7, 2, 2, device=backend.device)).shape, (7, 4))


@pitfall
def a_schedule_resumes(backend: Any) -> None:
    first, second = (
        optim.lr_scheduler.CosineAnnealingLR(optim.SGD(_Scale(1).parameters(), lr=4), T_max=3)
        for _ in range(2)
    )
    first.step()
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    rates = second.get_last_lr()
    second.step()
    expect_values("the rates", [*rates, *second.get_last_lr()], [3, 1], 1e-9)


@pitfall
def a_short_batch_counts_for_less(backend: Any) -> None:
    model = _Scale(1).to(backend.device)
    batches = [(wg.tensor(x), wg.zeros(len(x), 1)) for x in ([[2.0], [2.0], [2.0]], [[10.0]])]
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), lr=0), nn.L1Loss())
    expect_values("the epoch's loss", trainer.fit(batches, verbose=False)["loss"], [4])


@pitfall
def scratch_memory_ignores_the_size_of_the_image(backend: Any) -> None:
    peaks = []
    for side in (192, 768):
        x = wg.ones(1, side, side, 32).permute(0, 3, 1, 2)
        _native.take_scratch_peak_bytes()
        F.conv2d(x, wg.ones(32, 32, 3, 3))
        peaks.append(_native.take_scratch_peak_bytes())
    expect(peaks[1] <= 2 * peaks[0], f"16 times the area takes {peaks[1]} bytes, not {peaks[0]}")


@pitfall
def a_masked_kernel_leaks_nothing(backend: Any) -> None:
    x, weight = wg.zeros(1, 32, 16, 16), wg.rand(32, 32, 3, 3)
    x[:, :, 9:], weight[:, :, 2] = 1, 0  # so that row 8 sees only zeros
    operands = x.to(backend.device), weight.to(backend.device)
    for algorithm in ("winograd", "direct"):
        with wg.conv_algorithm(algorithm):
            y = backend.compile(F.conv2d)(*operands, padding=1).abs()
        leak = (y[:, :, :9].max() / y.max()).item()
        expect(leak == 0, f"{algorithm} convolution leaks {leak:.1e} of the signal")
