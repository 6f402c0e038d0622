"""A small run with dropout, batch norm, augmentation and workers, for tests to interrupt.

python small_run.py FOLDER WORKERS STEPS_BETWEEN_CHECKPOINTS
"""

import sys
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


class Announce(wg.train.Callback):
    def on_batch_end(self, trainer, logs):
        print(trainer.step, flush=True)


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
    run(Path(sys.argv[1]), int(sys.argv[2]), [Announce()], checkpoint_steps=int(sys.argv[3]))
