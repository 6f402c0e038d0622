"""Wingrad as a whole: it learns, repeats itself, keeps what it saves and gives memory back."""

from __future__ import annotations

import gc
import sys
from itertools import pairwise
from typing import Any

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import data, extras, nn, optim
from wingrad.check.options import Level
from wingrad.check.scenarios.registry import expect, expect_values, scenario

whole = scenario(Level.SYSTEM)

_SIDE, _WIDTH = 12, 16


def _stripes(count: int) -> tuple[wg.Tensor, wg.Tensor]:
    """Noisy waves of a random phase, which run across or down."""
    labels = wg.randint(0, 2, (count,))
    waves = (wg.arange(_SIDE) + 7 * wg.rand(count, 1, 1, 1)).sin().expand(-1, 1, _SIDE, -1)
    images = wg.where(labels.reshape(-1, 1, 1, 1) == 1, waves, waves.transpose(2, 3))
    return images + wg.randn(*images.shape), labels


class _Student:
    def __init__(self, backend: Any, seed: int = 0) -> None:
        wg.manual_seed(seed)
        self.device = backend.device
        self.model = nn.Sequential(
            nn.Conv2d(1, _WIDTH, 3),
            nn.ReLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1),
            nn.BatchNorm2d(_WIDTH),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(_WIDTH, 2),
        ).to(self.device)
        self.optimizer = optim.AdamW(self.model.parameters(), lr=0.01)
        self._step = backend.compile(self._descend)

    def _descend(self, images: wg.Tensor, labels: wg.Tensor) -> None:
        self.optimizer.zero_grad()
        F.cross_entropy(self.model(images), labels).backward()
        self.optimizer.step()

    def train(self, steps: int) -> _Student:
        for _ in range(steps):
            self._step(*(each.to(self.device) for each in _stripes(32)))
        return self

    def expect_same_as(self, other: _Student) -> None:
        theirs = other.model.state_dict()
        for name, weight in self.model.state_dict().items():
            expect_values(name, weight, theirs[name])


@whole
def convergence(backend: Any) -> None:
    model, (images, labels) = _Student(backend).train(60).model.eval(), _stripes(400)
    predicted = backend.compile(model)(images.to(backend.device)).argmax(1).cpu()
    accuracy = (predicted == labels).float().mean().item()
    expect(accuracy > 0.97, f"a small network tells only {accuracy:.0%} of the stripes apart")


@whole
def determinism(backend: Any) -> None:
    _Student(backend).train(8).expect_same_as(_Student(backend).train(8))


@whole
def save_and_load(backend: Any) -> None:
    trained, fresh = _Student(backend).train(3), _Student(backend, seed=1)
    wg.save(trained.model.state_dict(), "weights.safetensors")
    fresh.model.load_state_dict(wg.load("weights.safetensors"))
    fresh.expect_same_as(trained)


@whole
def export_and_import(backend: Any) -> None:
    model, images = _Student(backend).train(3).model.eval(), _stripes(5)[0].to(backend.device)
    wg.onnx.export(model, (images,), "student.onnx")
    imported = backend.compile(wg.onnx.load("student.onnx").to(backend.device))
    expect_values("the logits", imported(images), model(images), 1e-5)


@whole
def resuming_a_checkpoint(backend: Any) -> None:
    def fitted(epochs: int, checkpoint: str) -> _Student:
        student = _Student(backend)
        loader: data.DataLoader[Any] = data.DataLoader(
            data.TensorDataset(*_stripes(40)), batch_size=20, shuffle=True
        )
        trainer = wg.Trainer(student.model, student.optimizer, nn.CrossEntropyLoss())
        trainer.fit(loader, epochs, checkpoint=checkpoint, resume=True, verbose=False)
        return student

    fitted(1, "broken.safetensors")
    fitted(3, "broken.safetensors").expect_same_as(fitted(3, "unbroken.safetensors"))


@whole
def leaks(backend: Any) -> None:
    """A leak shows in every stretch of steps; a cache or a pool that fills does not."""
    process, steps = extras.require("psutil", "check", "the test lab").Process(), 40
    activation_bytes = 32 * _WIDTH * (_SIDE - 2) ** 2 * 4
    student, levels = _Student(backend), []
    for _ in range(4):
        student.train(steps)
        gc.collect()
        held = process.memory_info().rss
        held += wg.cuda.memory_allocated() if backend.device != "cpu" else 0
        levels.append((sys.getallocatedblocks(), held))
    growths = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(levels)]
    objects, size = (min(each) / steps for each in zip(*growths, strict=True))
    expect(objects < 0.9, f"each training step leaves {objects:.1f} objects behind")
    expect(size < activation_bytes / 4, f"each training step leaves {size:.0f} bytes behind")
