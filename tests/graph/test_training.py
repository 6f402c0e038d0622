"""Training loops give the same weights traced as eager, and do not trace more than they must."""

import copy
import gc
from functools import partial
from types import SimpleNamespace

import pytest
from devices import raises_at_once
from graph.scenarios import Scenarios, around, batch, count_traces, network

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.optim import lr_scheduler

pytestmark = pytest.mark.usefixtures("device")

scenario = Scenarios()

OPTIMIZERS = {
    "sgd": partial(optim.SGD, lr=0.05),
    "dampened": partial(optim.SGD, lr=0.05, momentum=0.9, dampening=0.5),
    "nesterov": partial(optim.SGD, lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.1),
    "adam": partial(optim.Adam, lr=0.01),
    "adamw": partial(optim.AdamW, lr=0.01),
}


class SignDescent(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.01})

    @wg.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state["mean"] = wg.zeros_like(parameter)
                state["mean"].mul_(0.9).add_(parameter.grad)
                parameter.sub_(state["mean"].sign(), alpha=group["lr"])


def training(make_optimizer=OPTIMIZERS["adam"], model=None):
    model = model or network()
    optimizer = make_optimizer(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return model, optimizer, step


@pytest.mark.parametrize("run", scenario, ids=lambda run: run.__name__)
def test_traced_as_eager(run):
    scenario.compare(run)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_scheduled_and_resumed_run_traces_once(name):
    def run(trace):
        model, optimizer, step = training(OPTIMIZERS[name])
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 10)
        fast, losses = trace(step), []
        for seed in range(8):
            losses.append(fast(batch(seed=seed)))
            schedule.step()
            if seed == 2:
                saved = model.state_dict(), optimizer.state_dict()
            if seed == 5:
                model.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
        return losses, model.state_dict(), optimizer.state_dict()["state"]

    with count_traces() as traces:
        scenario.compare(run)
    assert len(traces) == 1


@scenario
def changes_between_steps(trace):
    model, optimizer, step = training(OPTIMIZERS["sgd"])
    fast, fresh = trace(step), optimizer.state_dict()
    changes = [
        lambda: model[0].requires_grad_(False),
        lambda: optimizer.param_groups[0].update(momentum=0.9),
        lambda: model[0].requires_grad_(True),
        model[1].eval,
        lambda: step(batch()),
        lambda: optimizer.load_state_dict(fresh),
    ]
    return [around(fast, change) for change in changes], model.state_dict()


@scenario
def parameter_that_sits_out_some_steps_of_adam(trace):
    model, _, step = training()
    fast = trace(step)
    for flag in (False, True):
        around(fast, partial(model[0].requires_grad_, flag))
    return model.state_dict()


@scenario
def custom_optimizer(trace):
    model, optimizer, step = training(SignDescent)
    around(trace(step), lambda: optimizer.param_groups[0].update(lr=0.1))
    return model.state_dict()


@scenario
def warm_up_inside(trace):
    model, optimizer, step = training()

    def warm_step(x):
        optimizer.param_groups[0]["lr"] += 0.01
        return step(x)

    return around(trace(warm_step)), model.state_dict()


@scenario
def schedule_stepped_inside(trace):
    model, optimizer, step = training()
    schedule = lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    return around(trace(lambda x: (step(x), schedule.step())[0])), model.state_dict()


@scenario
def optimizer_made_inside(trace):
    def nudge(x):
        x = x.clone().requires_grad_()
        optimizer = optim.SGD([x], lr=0.1, momentum=0.9)
        for _ in range(2):
            optimizer.minimize(x.square().sum())
        return x.detach()

    return around(trace(nudge))


@scenario
def gradient_accumulation(trace):
    model, optimizer, _ = training()
    accumulate = trace(lambda x: model(x).square().mean().backward())
    update, held = trace(lambda: (optimizer.step(), optimizer.zero_grad())), []
    for seed in range(9):
        accumulate(batch(seed=seed))
        held.append(model[0].weight.grad)
        if seed % 3 == 2:
            update()
    return model.state_dict(), held


@scenario
def traced_model_in_an_eager_loop(trace):
    model = network()
    _, _, step = training(model=trace(model))
    return [step(batch(seed=seed)) for seed in range(5)], model.state_dict()


@scenario
def moving_averages(trace):
    model, _, step = training()
    twin, averages = copy.deepcopy(model), copy.deepcopy(model.state_dict())

    def step_and_average(x):
        step(x)
        for average, parameter in zip(twin.parameters(), model.parameters(), strict=True):
            average.data.mul_(0.9).add_(parameter.data, alpha=0.1)
        for name, value in model.state_dict().items():
            averages[name] = 0.9 * averages[name] + 0.1 * value

    around(trace(step_and_average))
    return twin.state_dict(), averages


class Recurrent(nn.Linear):
    hidden = None

    def forward(self, x):
        self.hidden = super().forward(x if self.hidden is None else x + self.hidden).tanh()
        return self.hidden


@scenario
def hidden_state_with_gradients_through_time(trace):
    cell = Recurrent(3, 3)
    fast, optimizer = trace(cell), optim.SGD(cell.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.minimize(around(fast)[-1].sum())
        cell.hidden = cell.hidden.detach()
    return cell.state_dict(), around(fast, lambda: setattr(cell, "hidden", None))


@scenario
def tied_weights(trace):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = model[0].weight
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    fast = trace(lambda words: optimizer.minimize(F.cross_entropy(model(words), words)))
    around(fast, lambda: None, wg.tensor([0, 3, 3]))
    return model.state_dict()


@scenario
def freezing_inside(trace):
    model, _, step = training()
    fast = trace(lambda x: (model[0].requires_grad_(False), step(x))[1])
    around(fast, lambda: model.requires_grad_(True))
    return model.state_dict(), model[0].weight.requires_grad


@scenario
def running_total(trace):
    metric = SimpleNamespace(total=0)

    def add(x):
        metric.total += x.sum()

    around(trace(add), lambda: setattr(metric, "total", 0))
    return metric.total


def test_steps_that_set_the_mode_themselves_are_reused():
    def run(trace):
        model, _, step = training()
        train = trace(lambda x: (model.train(), step(x))[1])
        evaluate = trace(lambda x: model.eval()(x))
        return [(each(batch()), model.training) for each in [train, evaluate] * 6]

    with count_traces() as traces:
        scenario.compare(run)
    assert len(traces) == 2


def test_the_bookkeeping_of_a_trainer_causes_no_new_trace():
    class Trainer:
        def __init__(self):
            self.model, self.optimizer, _ = training()
            self.batches, self.losses = map(batch, [4] * 9, [3] * 9), []

        @wg.function
        def learn(self, x):
            self.model.train().zero_grad()
            loss = self.model(x).square().mean()
            loss.backward()
            self.optimizer.step()
            return loss

        def step(self):
            self.losses.append(self.learn(next(self.batches)).item())

        def train(self):
            while len(self.losses) < 5:
                self.step()

    with count_traces() as traces:
        Trainer().train()
    assert len(traces) == 1


@raises_at_once
def test_a_failed_step_changes_nothing():
    model, optimizer, step = training()
    state = SimpleNamespace(last=wg.zeros(()))

    @wg.function
    def step_and_look_up(x, index):
        state.last = step(x).detach()
        return x[index]

    def everything():
        tensors = [*model.state_dict().values(), wg.get_rng_state()]
        tensors += [each for entry in optimizer.state.values() for each in entry.values()]
        return [each.tolist() for each in tensors]

    step(batch())
    for _ in range(2):  # at the call that traces, and at a later one
        before = everything()
        with pytest.raises(wg.WingradError, match="index 9 is out of range"):
            step_and_look_up(batch(), wg.tensor([9]))
        assert everything() == before and state.last > 0
        step_and_look_up(batch(), wg.tensor([0]))


@pytest.mark.parametrize("whole_step", [True, False])
def test_steps_leave_nothing_behind(whole_step):
    model = network()
    _, _, step = training(model=model if whole_step else wg.function(model))
    step, counts = wg.function(step) if whole_step else step, []
    for _ in range(2):
        for _ in range(100):
            step(batch())
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 50
