"""Users' own optimisers and schedules: their overrides are called, and all their state is saved."""

import pytest
import torch

import wingrad as wg
from wingrad import nn, optim
from wingrad.optim import lr_scheduler


def decaying(library):
    """An optimiser with a count of its own, and a setting that its older states lack."""

    class Decaying(library.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 1.0, "power": 1})

        def __setstate__(self, state):
            super().__setstate__(state)
            for group in self.param_groups:
                group.setdefault("power", 2)

        def step(self):
            self.state["count"] = self.state.get("count", 0) + 1
            for group in self.param_groups:
                for parameter in group["params"]:
                    parameter.data.sub_(group["lr"] / self.state["count"] ** group["power"])

    parameter = library.zeros((), requires_grad=True)
    return parameter, Decaying([parameter])


@pytest.mark.parametrize("library", [wg, torch])
def test_named_state_is_saved_and_setstate_upgrades_it(library):
    _, first = decaying(library)
    first.step()
    state = first.state_dict()
    del state["param_groups"][0]["power"]
    parameter, resumed = decaying(library)
    resumed.load_state_dict(state)
    resumed.step()
    assert parameter.item() == -1 / 2**2


def test_a_state_that_setstate_refuses_changes_nothing():
    class Picky(optim.SGD):
        def __setstate__(self, state):
            super().__setstate__(state)
            raise KeyError("version")

    parameters = [nn.Parameter(wg.ones(1))]
    optimizer = Picky(parameters, lr=7)
    group = optimizer.param_groups[0]
    with pytest.raises(KeyError):
        optimizer.load_state_dict(optim.SGD(parameters).state_dict())
    assert optimizer.param_groups[0] is group
    assert group["lr"] == 7


def sgd():
    return optim.SGD([nn.Parameter(wg.ones(1))], lr=1.0)


class Halving:
    def __init__(self):
        self.factor, self.report = 2.0, print

    def __call__(self, step):
        self.factor /= 2
        return self.factor


def test_the_state_of_a_callable_factor_survives_a_file(tmp_path):
    first, resumed = (lr_scheduler.LambdaLR(sgd(), Halving()) for _ in range(2))
    first.step()
    wg.save(first.state_dict(), tmp_path / "schedule")
    resumed.load_state_dict(wg.load(tmp_path / "schedule"))
    resumed.step()
    assert resumed.get_last_lr() == [0.25]


def test_a_lambda_schedule_loads_a_state_without_its_factors():
    first, resumed = (lr_scheduler.LambdaLR(sgd(), lambda step: 0.5**step) for _ in range(2))
    first.step()
    state = first.state_dict()
    del state["lr_lambdas"]
    resumed.load_state_dict(state)
    assert resumed.get_last_lr() == [0.5]


def test_a_schedule_within_another_still_drives_the_optimiser_after_loading():
    class Outer(lr_scheduler.LRScheduler):
        def __init__(self, optimizer):
            self.inner = lr_scheduler.ExponentialLR(optimizer, 0.5)
            super().__init__(optimizer)

        def get_lr(self):
            self.inner.step()
            return [group["lr"] for group in self.optimizer.param_groups]

    outer = Outer(sgd())
    outer.load_state_dict(outer.state_dict())
    outer.step()
    assert outer.get_last_lr() == [0.25]


@pytest.mark.parametrize("library", [wg, torch])
def test_the_steps_of_a_schedule_can_be_overridden(library):
    calls = []

    class Logging(library.optim.lr_scheduler.ExponentialLR):
        def _initial_step(self):
            calls.append("initial")
            super()._initial_step()

        def step(self, epoch=None):
            calls.append("step")
            super().step(epoch)

        def _update_lr(self, epoch=None):
            calls.append("update")
            super()._update_lr(epoch)

    Logging(library.optim.SGD([library.zeros(1, requires_grad=True)]), 0.5)
    assert calls == ["initial", "step", "update"]
