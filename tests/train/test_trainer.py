"""`Trainer` against a loop in PyTorch, and its metrics, callbacks, logs and plot."""

import gc
import resource
import warnings
from pathlib import Path

import pytest
import torch
from graph.scenarios import count_traces
from PIL import Image

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import data, nn, optim
from wingrad.train import Callback, EarlyStopping, SaveBest, TensorBoard, steps

pytestmark = pytest.mark.usefixtures("device")


def samples(count=50):
    x = wg.randn(count, 4, generator=wg.Generator().manual_seed(count))
    return x, x[:, :3].argmax(1)


def loader(count=50, **options):
    return data.DataLoader(data.TensorDataset(*samples(count)), batch_size=16, **options)


def network(api):
    return api.Sequential(api.Linear(4, 8), api.BatchNorm1d(8), api.Tanh(), api.Linear(8, 3))


def trainer_of(model=None, lr=0.1, **options):
    model = model or network(nn)
    return wg.Trainer(model, optim.SGD(model.parameters(), lr), nn.CrossEntropyLoss(), **options)


@pytest.mark.parametrize("trace", [True, False])
def test_fit_and_evaluate_follow_a_loop_in_pytorch(trace):
    model, twin = network(nn).eval(), network(torch.nn)
    twin.load_state_dict({k: torch.tensor(v.numpy()) for k, v in model.state_dict().items()})
    optimizer = optim.SGD(model.parameters(), 0.2, momentum=0.9)
    schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    options = {"scheduler": schedule, "max_grad_norm": 0.5, "trace": trace}
    trainer = wg.Trainer(model, optimizer, F.cross_entropy, **options)
    history = trainer.fit(loader(), epochs=3, validation_data=loader(21))

    theirs = torch.optim.SGD(twin.parameters(), 0.2, momentum=0.9)
    x, y, val_x, val_y = (torch.tensor(t.numpy()) for t in (*samples(), *samples(21)))
    for epoch in range(3):
        total = 0
        for inputs, targets in zip(x.split(16), y.split(16), strict=True):
            theirs.zero_grad()
            loss = torch.nn.functional.cross_entropy(twin.train()(inputs), targets)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
            theirs.step()
            total += loss.item() * len(targets)
        theirs.param_groups[0]["lr"] /= 2
        logits = twin.eval()(val_x).detach()
        assert history["loss"][epoch] == pytest.approx(total / 50, 1e-4)
        val_loss = torch.nn.functional.cross_entropy(logits, val_y).item()
        assert history["val_loss"][epoch] == pytest.approx(val_loss, 1e-4)
        right = (logits.argmax(1) == val_y).sum().item()
        assert history["val_accuracy"][epoch] == pytest.approx(right / 21)
    assert trainer.predict(loader(21)).numpy() == pytest.approx(logits.numpy(), abs=1e-4)
    counts = trainer.confusion_matrix(loader(21))
    assert (counts.trace(), counts.sum(1).tolist()) == (right, val_y.bincount().tolist())


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_short_last_batch_counts_by_its_samples(reduction):
    model = nn.Linear(1, 1, bias=False)
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), 0), nn.L1Loss(reduction=reduction))
    dataset = data.TensorDataset(wg.zeros(3, 1), wg.tensor([[1.0], [1.0], [4.0]]))
    batches = data.DataLoader(dataset, batch_size=2)
    assert trainer.fit(batches) == {"loss": [2.0]}
    assert trainer.evaluate(batches) == {"loss": 2.0}


def test_the_step_is_traced_once_for_each_batch_size():
    class Counting(nn.Linear):
        def forward(self, x):
            calls.append(1)
            return super().forward(x)

    calls = []
    with warnings.catch_warnings(action="error"), count_traces() as traces:
        trainer_of(Counting(4, 3)).fit(loader(shuffle=True), 5, validation_data=loader(16))
    assert len(traces) == 3 and len(calls) == 5 * (len(loader()) + len(loader(16)))


def test_a_step_of_built_in_parts_skips_python_until_one_is_the_users(monkeypatch):
    calls, hooked, judge = [], [], steps.judge
    monkeypatch.setattr(steps, "judge", lambda *args: calls.append(1) or judge(*args))
    model, batches = nn.Linear(4, 3), [samples()] * 5
    trainer = trainer_of(model)
    trainer.fit(batches)
    assert len(calls) == 1
    for hook_up in (model.register_forward_hook, model.bias.register_hook):
        handle = hook_up(lambda *_: hooked.append(1))
        trainer.fit(batches)
        handle.remove()
    assert len(hooked) == 10


def test_predictions_outlast_a_buffer_that_the_model_refills():
    class Buffered(nn.Linear):
        def forward(self, x):
            return output.copy_(x)

    output, batches = wg.zeros(1, 1), [wg.full((1, 1), float(k)) for k in range(3)]
    assert trainer_of(Buffered(1, 1)).predict(batches).tolist() == [[0], [1], [2]]


def test_several_inputs_and_outputs_and_a_metric_of_ones_own():
    class Two(nn.Linear):
        def forward(self, x, scale):
            return {"logits": super().forward(x * scale), "scale": scale}

    def loss(outputs, targets):
        return F.cross_entropy(outputs["logits"], targets)

    (x, y), model = samples(), Two(4, 3)
    metrics = {"scale": lambda outputs, _: outputs["scale"].mean().item()}
    trainer = wg.Trainer(model, optim.SGD(model.parameters(), 0.1), loss, metrics=metrics)
    scale = wg.full((50, 1), 2.0)
    for batch in ((x, scale, y), ((x, scale), y), ({"x": x.numpy(), "scale": scale}, y)):
        assert trainer.fit([batch])["scale"] == [2]
    assert trainer.predict([{"x": x, "scale": scale}] * 2)["logits"].shape == (100, 3)


def test_frozen_layers_stay_frozen():
    model = network(nn)
    model[1].eval()
    trainer_of(model).fit(loader(), 2, validation_data=loader())
    assert (model.training, model[1].training, model[1].num_batches_tracked) == (True, False, 0)


def test_early_stopping_and_the_best_weights(tmp_path):
    class Script(Callback):
        def on_epoch_end(self, trainer, logs):
            logs["val_loss"] = [3, 1, 2, 1.5, 0, 0][trainer.epoch - 1]
            states.append(trainer.model.state_dict())

    states, trainer = [], trainer_of()
    best = SaveBest(tmp_path / "best.safetensors", restore=True)
    history = trainer.fit(loader(), 6, callbacks=[Script(), best, EarlyStopping(patience=2)])
    assert (len(history["loss"]), best.best_epoch) == (4, 2)
    for found in (wg.load(best.path), trainer.model.state_dict()):
        assert all(wg.equal(found[name].cpu(), value.cpu()) for name, value in states[1].items())


def test_tensorboard_reads_the_logs(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    callbacks = [TensorBoard(tmp_path, every=2)]
    history = trainer_of().fit(loader(), 3, validation_data=loader(), callbacks=callbacks)
    events = EventAccumulator(str(tmp_path)).Reload()
    for name, values in history.items():
        found = events.Scalars(f"epoch/{name}")
        assert [each.step for each in found] == [4, 8, 12]
        assert [each.value for each in found] == pytest.approx(values)
    assert [each.step for each in events.Scalars("step/loss")] == [2, 4, 6, 8, 10, 12]


def test_the_plot_takes_any_class_names(tmp_path):
    trainer = trainer_of()
    trainer.fit(loader(), 2, validation_data=loader())
    with warnings.catch_warnings(action="error", category=UserWarning):
        trainer.plot(tmp_path / "run.png", loader(), ["$\\bad{$", "猫", "x" * 200])
    with Image.open(tmp_path / "run.png") as picture:
        assert picture.width > 2 * picture.height


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.fit(data.TensorDataset(*samples())), "DataLoader"),
        (lambda t: t.fit(iter(loader()), 2), "only one epoch"),
        (lambda t: t.fit([samples()[0]]), r"\(inputs, targets\)"),
        (lambda t: t.fit([]), "no samples"),
        (lambda t: t.fit(loader(), resume=True), "checkpoint="),
        (lambda t: t.fit(loader(), checkpoint="no/such/folder/x"), "there is no folder"),
        (lambda t: t.fit(loader(), callbacks=[EarlyStopping()]), "validation_data"),
        (lambda t: EarlyStopping("val_score"), "mode="),
        (lambda t: wg.Trainer(t.model, t.optimizer, nn.MSELoss), "must be like"),
        (lambda t: trainer_of(metrics=["f2"]), "accuracy"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call(trainer_of())


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's /proc")
@pytest.mark.parametrize("device", ["cpu"])
def test_memory_stays_flat_over_2000_steps():
    class Measure(Callback):
        def on_epoch_end(self, trainer, logs):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            resident.append(pages * resource.getpagesize())

    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.Dropout(), nn.Flatten())
    dataset = data.TensorDataset(wg.randn(400, 8, 12, 12), wg.randint(0, 10, (400,)))
    resident = []
    gc.collect()
    batches = data.DataLoader(dataset, batch_size=4, shuffle=True)
    trainer_of(model, lr=0.001).fit(batches, 22, callbacks=[Measure()], verbose=False)
    assert resident[-1] - resident[1] < 2 << 20  # one leaked batch a step would be 37 MB
