"""The Trainer with schedules that watch a metric or hold others, and with a composed optimiser."""

import pytest

import wingrad as wg
from wingrad import nn, optim
from wingrad.optim import lr_scheduler

DATA = [(wg.ones(2, 1), wg.ones(2, 1))] * 2
OPPOSITE = [(wg.ones(2, 1), -wg.ones(2, 1))]  # its loss rises as training goes on


def trainer_with(schedule, **options):
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = optim.RMSprop(model.parameters(), lr=0.01, momentum=0.1)
    return wg.Trainer(model, optimizer, nn.MSELoss(), scheduler=schedule(optimizer), **options)


def plateau(optimizer):
    return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)


@pytest.mark.parametrize(("watched", "rate"), [(None, 0.0025), ("loss", 0.01)])
def test_a_plateau_is_judged_by_the_validation_loss_and_resumes(watched, rate, tmp_path):
    unbroken = trainer_with(plateau, schedule_on=watched)
    unbroken.fit(DATA, 5, validation_data=OPPOSITE, verbose=False)
    for epochs in (2, 5):
        resumed = trainer_with(plateau, schedule_on=watched)
        options = {"checkpoint": tmp_path / "run", "resume": True, "verbose": False}
        resumed.fit(DATA, epochs, validation_data=OPPOSITE, **options)
    assert resumed.scheduler.get_last_lr() == [rate]
    assert resumed.history == unbroken.history


def test_a_cycle_within_a_sequence_steps_with_each_batch():
    def schedule(optimizer):
        parts = [lr_scheduler.LinearLR(optimizer), lr_scheduler.CyclicLR(optimizer, 0.01, 0.02)]
        return lr_scheduler.SequentialLR(optimizer, parts, [1])

    trainer = trainer_with(schedule, trace=False)
    trainer.fit(DATA, verbose=False)
    assert trainer.scheduler.last_epoch == 2


def test_a_plateau_needs_a_metric_that_it_can_judge():
    with pytest.raises(wg.ArgumentError, match="schedule_on"):
        trainer_with(lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, "max"))
    with pytest.raises(wg.ArgumentError, match="none of loss"):
        trainer_with(plateau, schedule_on="f1", trace=False).fit(DATA, verbose=False)
