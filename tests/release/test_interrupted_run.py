"""A run that version 0.1 left in the middle of an epoch. Never write its checkpoint again.

0.1-interrupted.safetensors is of `run(seed=1, stop=8)` in that version.
"""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import wingrad as wg
from wingrad import data, nn, optim


class WithExtraState(nn.Linear):
    """Version 0.1 did not call these."""

    def get_extra_state(self):
        return {"calibrated": True}

    def set_extra_state(self, state):
        assert state == {"calibrated": True}


class Interrupt(wg.train.Callback):
    def __init__(self, step):
        self.step = step

    def on_batch_end(self, trainer, logs):
        if trainer.step == self.step:
            signal.raise_signal(signal.SIGINT)


def run(seed, stop=None, lr=0.05, **options):
    """Each seed stands for another process of a script that sets none."""
    wg.manual_seed(seed)
    points = wg.linspace(-9, 9, 60).reshape(30, 2).sin()
    parts = data.random_split(data.TensorDataset(points, (points[:, 0] > 0).long()), [20, 10])
    training, validation = (data.DataLoader(part, 4, shuffle=True) for part in parts)
    model = nn.Sequential(WithExtraState(2, 4), nn.Dropout(0.2), nn.Linear(4, 2))
    trainer = wg.Trainer(model, optim.Adam(model.parameters(), lr), nn.CrossEntropyLoss())
    callbacks = [wg.train.EarlyStopping(patience=9), Interrupt(stop)]
    history = trainer.fit(training, 4, validation_data=validation, callbacks=callbacks, **options)
    return history, parts[1].indices


def test_it_goes_on_with_the_split_that_it_began_with(tmp_path):
    path = shutil.copy(Path(__file__).with_name("0.1-interrupted.safetensors"), tmp_path / "run")
    with pytest.warns(UserWarning, match=r"lr=0\.5"), pytest.raises(KeyboardInterrupt):
        run(2, stop=12, lr=0.5, checkpoint=path, resume=True)
    history, held_out = run(3, checkpoint=path, resume=True)
    expected, first_held_out = run(1)
    assert held_out == first_held_out
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, 1e-4)
