"""Train on Fashion-MNIST in one process or many: `wingrad distribute -n 2 distributed.py`."""

import argparse
from pathlib import Path

from fashion_mnist import read_split
from training import small_cnn

import wingrad as wg
from wingrad import data, nn, optim


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the IDX files (default: download)")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", default="fashion.safetensors")
    parser.add_argument("--resume", action="store_true")
    options = parser.parse_args()

    strategy = wg.distribute.MultiWorkerMirroredStrategy(sync_batch_norm=True)
    wg.manual_seed(0)
    train, test = (
        data.DataLoader(data.TensorDataset(*read_split(options.data, each)), 128, shuffle=each)
        for each in (True, False)
    )
    model = small_cnn(side=28)
    optimizer = optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, options.epochs * len(train))
    trainer = wg.Trainer(
        model, optimizer, nn.CrossEntropyLoss(), scheduler=schedule, strategy=strategy
    )
    trainer.fit(train, options.epochs, checkpoint=options.checkpoint, resume=options.resume)
    accuracy = trainer.evaluate(test)["accuracy"]
    if strategy.is_chief:
        print(f"test accuracy {accuracy:.4f} on {strategy.num_replicas_in_sync} ranks")


if __name__ == "__main__":
    main()
