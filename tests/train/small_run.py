"""A small run with dropout, batch norm, augmentation and workers, for tests to interrupt.

python small_run.py FOLDER WORKERS STEPS_BETWEEN_CHECKPOINTS [STEPS step|write]

After STEPS it waits for a signal: at once, or in the middle of writing the next checkpoint.
"""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import wingrad as wg
from wingrad import data, nn, optim
from wingrad.data import transforms

EPOCHS = 12
AUGMENT = transforms.Compose(
    [
        transforms.RandomResizedCrop(12),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3),
        transforms.ToTensor(),
    ]
)


class Noise(data.Dataset):
    def __len__(self):
        return 70

    def __getitem__(self, index):
        pixels = np.random.default_rng(index).integers(0, 255, (16, 16, 3), np.uint8)
        return AUGMENT(Image.fromarray(pixels)), index % 3


def hold():
    handler = signal.getsignal(signal.SIGTERM)  # the trainer puts it back at the first signal
    print("held", flush=True)
    while signal.getsignal(signal.SIGTERM) is handler:
        time.sleep(0.01)


def hold_in_a_checkpoint(descriptor):
    if any(name.startswith(".checkpoint") for name in os.listdir(sys.argv[1])):
        hold()


class Announce(wg.train.Callback):
    def __init__(self, steps=-1, place=None):
        self.steps, self.place = int(steps), place

    def on_train_begin(self, trainer):
        self.last = trainer.step + self.steps

    def on_batch_end(self, trainer, logs):
        print(trainer.step, flush=True)
        if trainer.step == self.last and self.place == "step":
            hold()
        elif trainer.step == self.last:
            os.fsync = hold_in_a_checkpoint


def run(folder, workers=0, callbacks=(), **options):
    wg.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(1024, 3)),
    )
    loader = data.DataLoader(Noise(), batch_size=8, shuffle=True, num_workers=workers)
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * len(loader))
    trainer = wg.Trainer(model, optimizer, nn.CrossEntropyLoss(), scheduler=schedule)
    history = trainer.fit(
        loader,
        EPOCHS,
        validation_data=data.DataLoader(Noise(), batch_size=32),
        callbacks=[wg.train.SaveBest(folder / "best.safetensors"), *callbacks],
        checkpoint=folder / "checkpoint.safetensors",
        resume=True,
        verbose=False,
        **options,
    )
    wg.save({"weights": model.state_dict(), "history": history}, folder / "final.safetensors")


def outcome(folder):
    final, best = (wg.load(folder / f"{name}.safetensors") for name in ("final", "best"))
    tensors = [*final["weights"].values(), *best.values()]
    return final["history"], [tensor.numpy().tobytes() for tensor in tensors]


if __name__ == "__main__":
    folder, workers, every, *when = sys.argv[1:]
    run(Path(folder), int(workers), [Announce(*when)], checkpoint_steps=int(every))
