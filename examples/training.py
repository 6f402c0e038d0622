"""The network and the training loop that the digit and fashion examples share."""

from math import ceil

from rich.progress import track

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim

Examples = tuple[wg.Tensor, wg.Tensor]  # images (count, 1, side, side) and their labels (count,)


def conv_block(inputs: int, outputs: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def small_cnn(side: int, classes: int = 10) -> nn.Sequential:
    return nn.Sequential(
        conv_block(1, 32),
        nn.MaxPool2d(2),
        conv_block(32, 64),
        conv_block(64, 64),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * (side // 4) ** 2, 128),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Linear(128, classes),
    )


def fit(model: nn.Module, train: Examples, test: Examples, epochs: int, batch_size: int) -> None:
    images, labels = train
    steps = epochs * ceil(len(images) / batch_size)
    optimizer = optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=steps)
    for epoch in range(1, epochs + 1):
        model.train()
        title, total_loss = f"epoch {epoch}/{epochs}", 0.0
        for batch in track(wg.randperm(len(images)).split(batch_size), title):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            schedule.step()
            total_loss += loss.item() * len(batch)
        score = accuracy(model, test, batch_size)
        print(f"  loss {total_loss / len(images):.3f}, test accuracy {score:.2%}")


@wg.no_grad()
def accuracy(model: nn.Module, examples: Examples, batch_size: int) -> float:
    images, labels = examples
    model.eval()
    predicted = wg.cat([model(batch).argmax(1) for batch in images.split(batch_size)])
    return (predicted == labels).sum().item() / len(labels)
