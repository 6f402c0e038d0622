"""The learning-rate schedules against PyTorch's, straight through and resumed."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad.optim import lr_scheduler

SCHEDULES = [
    [("StepLR", {"step_size": 3, "gamma": 0.5})],
    [("MultiStepLR", {"milestones": [7, 0, 2, 2]})],
    [("ExponentialLR", {"gamma": 0.9})],
    [("LambdaLR", {"lr_lambda": lambda step: 1 / (step + 2)})],
    [("LambdaLR", {"lr_lambda": [lambda step: step, lambda step: 0.9**step]})],
    [("LinearLR", {})],
    [("LinearLR", {"start_factor": 1.0, "end_factor": 0.0, "total_iters": 7})],
    [("CosineAnnealingLR", {"T_max": 4, "eta_min": 0.01})],
    [("OneCycleLR", {"max_lr": [1.0, 2.0], "total_steps": 12})],
    [("OneCycleLR", {"max_lr": 1.0, "epochs": 3, "steps_per_epoch": 5, "three_phase": True})],
    [("OneCycleLR", {"max_lr": 1.0, "total_steps": 12, "anneal_strategy": "linear"})],
    [("OneCycleLR", {"max_lr": 1.0, "total_steps": 12, "cycle_momentum": False})],
    [("LinearLR", {}), ("CosineAnnealingLR", {"T_max": 20}), ("StepLR", {"step_size": 5})],
]


def optimizer_of(library, name="SGD"):
    groups = [{"params": [library.zeros(1, requires_grad=True)], "lr": lr} for lr in (1.0, 0.1)]
    return getattr(library.optim, name)(groups)


def attach(library, optimizer, schedule, **extra):
    schedulers = library.optim.lr_scheduler
    return [getattr(schedulers, name)(optimizer, **options, **extra) for name, options in schedule]


def run(optimizer, schedulers, steps):
    """Each group's rate and momentum before each step."""
    history = []
    for _ in range(steps):
        groups = optimizer.param_groups
        history.append(
            [(g["lr"], g["betas"][0] if "betas" in g else g["momentum"]) for g in groups]
        )
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
        assert schedulers[-1].get_last_lr() == [group["lr"] for group in groups]
    return history


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedule_matches_pytorch(schedule, name):
    def history(library):
        optimizer = optimizer_of(library, name)
        first = run(optimizer, attach(library, optimizer, schedule), 5)
        return first + run(optimizer, attach(library, optimizer, schedule, last_epoch=4), 7)

    np.testing.assert_allclose(history(wg), history(torch), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("optimizer_loads", ["before", "after", "never"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_resumes_in_any_order(schedule, optimizer_loads, tmp_path):
    optimizer = optimizer_of(wg)
    schedulers = attach(wg, optimizer, schedule)
    run(optimizer, schedulers, 3)
    wg.save([part.state_dict() for part in (optimizer, *schedulers)], tmp_path / "run")
    expected = run(optimizer, schedulers, 8)

    optimizer, (optimizer_state, *states) = optimizer_of(wg), wg.load(tmp_path / "run")
    if optimizer_loads == "before":
        optimizer.load_state_dict(optimizer_state)
    schedulers = attach(wg, optimizer, schedule)
    for scheduler, state in reversed(list(zip(schedulers, states, strict=True))):
        scheduler.load_state_dict(state)
    if optimizer_loads == "after":
        optimizer.load_state_dict(optimizer_state)
    assert run(optimizer, schedulers, 8) == expected


def test_resuming_a_cosine_schedule():
    first, resumed = (lr_scheduler.CosineAnnealingLR(optimizer_of(wg), T_max=4) for _ in range(2))
    run(first.optimizer, [first], 2)
    resumed.load_state_dict(first.state_dict())
    rates = [step[0][0] for step in run(resumed.optimizer, [resumed], 2)]
    assert rates == pytest.approx([0.5, 0.146447], abs=1e-6)


MISTAKES = [
    (lambda o: lr_scheduler.StepLR(o, 1).load_state_dict("state.safetensors"), "wg.load"),
    (lambda o: lr_scheduler.StepLR(o, 0), "step_size"),
    (lambda o: lr_scheduler.StepLR(o, 1, last_epoch=3), "load its state dict"),
    (lambda o: lr_scheduler.StepLR(o, 1).load_state_dict(o.state_dict()), "saved by a StepLR"),
    (lambda o: lr_scheduler.LambdaLR(o, [abs]), "1 values for 2"),
    (lambda o: lr_scheduler.OneCycleLR(o, 1.0), "total_steps"),
    (lambda o: run(o, [lr_scheduler.OneCycleLR(o, 1.0, 4)], 5), "stepped 5 times"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wg.WingradError, match=message):
        mistake(optimizer_of(wg))
