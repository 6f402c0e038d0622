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
    [("ConstantLR", {"factor": 0.5, "total_iters": 3})],
    [("PolynomialLR", {"total_iters": 9, "power": 0.9})],
    [("MultiplicativeLR", {"lr_lambda": lambda step: 1 / (step + 1)})],
    [("CosineAnnealingWarmRestarts", {"T_0": 6, "T_mult": 2, "eta_min": 0.01})],
    [("CosineAnnealingWarmRestarts", {"T_0": 3})],
    [("CyclicLR", {"base_lr": 0.1, "max_lr": [1, 2], "step_size_up": 2, "mode": "triangular2"})],
    [
        (
            "CyclicLR",
            {
                "base_lr": 0,
                "max_lr": 1,
                "step_size_up": 3,
                "step_size_down": 1,
                "mode": "exp_range",
                "gamma": 0.9,
            },
        )
    ],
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


def in_sequence(schedules, optimizer):
    parts = [
        schedules.LinearLR(optimizer, 0.1, total_iters=2),
        schedules.ExponentialLR(optimizer, 0.5),
        schedules.CosineAnnealingLR(optimizer, 3),
        schedules.CosineAnnealingWarmRestarts(optimizer, 2),
    ]
    return schedules.SequentialLR(optimizer, parts, [2, 4, 7])


def chained(schedules, optimizer):
    parts = [schedules.ConstantLR(optimizer, 0.1, 4), schedules.ExponentialLR(optimizer, 0.9)]
    return schedules.ChainedScheduler(parts)


@pytest.mark.parametrize("combine", [in_sequence, chained])
def test_combined_schedules_match_pytorch_across_a_file(combine, tmp_path):
    first, resumed = (combine(lr_scheduler, optimizer_of(wg)) for _ in range(2))
    history = run(first.optimizer, [first], 3)
    wg.save(first.state_dict(), tmp_path / "schedule")
    resumed.load_state_dict(wg.load(tmp_path / "schedule"))
    history += run(resumed.optimizer, [resumed], 9)
    peer = combine(torch.optim.lr_scheduler, optimizer_of(torch))
    np.testing.assert_allclose(history, run(peer.optimizer, [peer], 12), atol=1e-15)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("schedule", [each for each in SCHEDULES if len(each) == 1])
def test_a_jump_to_an_epoch_matches_pytorch(schedule):
    def history(library):
        (scheduler,) = attach(library, optimizer_of(library), schedule)
        fractions = [6.5, 20.25] if "Restarts" in schedule[0][0] else []
        for epoch in [7, 2, None, 9, *fractions, None]:
            scheduler.step(epoch)
            yield scheduler.get_last_lr()

    np.testing.assert_allclose([*history(wg)], [*history(torch)], atol=1e-14)


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1, "cooldown": 2, "min_lr": [0.005, 0.02]},
        {"mode": "max", "patience": 0, "threshold": 0.3, "threshold_mode": "abs", "eps": 1e-4},
    ],
)
def test_a_plateau_is_found_as_in_pytorch_across_files(options, tmp_path):
    schedule = [("ReduceLROnPlateau", options)]
    (ours,), (peer,) = (attach(each, optimizer_of(each), schedule) for each in (wg, torch))
    for value in [5, 4, 4, 4.2, 4.2, 3, 3, np.nan, 6, 6.1, 3, 3, 3, 3, 2, 2, 2]:
        wg.save(ours.state_dict(), tmp_path / "schedule")
        (ours,) = attach(wg, optimizer_of(wg), schedule)
        ours.load_state_dict(wg.load(tmp_path / "schedule"))
        ours.step(wg.tensor(value))
        peer.step(value)
        assert ours.get_last_lr() == peer.get_last_lr()


MISTAKES = [
    (lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.StepLR(o, 1)], [3]), "0 milestones"),
    (lambda o: lr_scheduler.ChainedScheduler([lr_scheduler.ReduceLROnPlateau(o)]), "no metric"),
    (lambda o: lr_scheduler.ReduceLROnPlateau(o, "least"), "'min' or 'max'"),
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
