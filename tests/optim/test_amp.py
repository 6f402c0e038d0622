"""Scripts that are written for mixed precision run in float32, and say so where they cannot."""

import pytest
import torch

import wingrad as wg


def scaled_run(library, enabled):
    scaler = library.amp.GradScaler("cpu", 8.0, growth_interval=2, enabled=enabled)
    x = library.ones(2, requires_grad=True)
    optimizer = library.optim.SGD([x], lr=0.25)
    for step in range(6):
        optimizer.zero_grad()
        with library.amp.autocast("cpu", enabled=False):
            loss = x.sum() * (float("inf") if enabled and step == 3 else step)
        scaler.scale(loss).backward()
        if step % 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        yield x.tolist(), scaler.get_scale(), scaler.state_dict()
        scaler.load_state_dict(scaler.state_dict())


@pytest.mark.parametrize("enabled", [False, True])
def test_a_scaler_does_what_pytorchs_does(enabled):
    assert [*scaled_run(wg, enabled)] == [*scaled_run(torch, enabled)]


def test_those_for_a_missing_gpu_disable_themselves(monkeypatch):
    monkeypatch.setattr(wg.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no GPU"):
        assert not wg.cuda.amp.GradScaler().is_enabled()
    with pytest.warns(UserWarning, match="no GPU"), wg.cuda.amp.autocast():
        assert not wg.amp.is_autocast_enabled()


def test_an_enabled_autocast_names_the_nearest_way():
    decorated = wg.amp.autocast("cpu")(lambda: None)
    with pytest.raises(wg.ArgumentError, match="set_float32_matmul_precision"):
        decorated()


def test_a_scaler_refuses_to_unscale_twice():
    scaler, optimizer = wg.amp.GradScaler("cpu"), wg.optim.SGD([wg.ones(1, requires_grad=True)])
    scaler.unscale_(optimizer)
    with pytest.raises(wg.WingradError, match="unscaled already"):
        scaler.unscale_(optimizer)
