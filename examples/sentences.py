"""Train a TextCNN to tell the sentences of two text files apart."""

import argparse
from collections.abc import Sequence
from math import ceil
from pathlib import Path

from rich.progress import track

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import optim
from wingrad.models import TextCNN, Tokenizer

BATCH_SIZE = 50

Example = tuple[str, int]  # a sentence and its class


def read_sentences(path: Path, encoding: str) -> list[str]:
    try:
        text = path.read_bytes().decode(encoding)
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, LookupError) as error:
        raise SystemExit(f"cannot read {path} ({error}); give its --encoding") from None
    # Not `splitlines`, which also breaks at characters that a sentence may hold.
    sentences = [line for line in text.split("\n") if line.strip()]
    if len(sentences) < 5:
        raise SystemExit(f"{path} has {len(sentences)} sentences; give at least 5, one on a line")
    return sentences


def shuffled(examples: Sequence[Example]) -> list[Example]:
    return [examples[index] for index in wg.randperm(len(examples)).tolist()]


def batches(examples: Sequence[Example], tokenizer: Tokenizer) -> list[tuple[wg.Tensor, wg.Tensor]]:
    parts = [examples[start : start + BATCH_SIZE] for start in range(0, len(examples), BATCH_SIZE)]
    columns = (zip(*part, strict=True) for part in parts)
    return [(tokenizer(texts), wg.tensor(labels)) for texts, labels in columns]


@wg.no_grad()
def accuracy(model: TextCNN, examples: Sequence[Example], tokenizer: Tokenizer) -> float:
    model.eval()
    hits = [model(tokens).argmax(1) == labels for tokens, labels in batches(examples, tokenizer)]
    return wg.cat(hits).sum().item() / len(examples)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, help="one for each class, a sentence a line")
    parser.add_argument("--encoding", default="utf-8", help="of the files (default: utf-8)")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args(arguments)

    wg.manual_seed(0)
    classes = [read_sentences(path, options.encoding) for path in options.files]
    examples = shuffled([(text, label) for label, texts in enumerate(classes) for text in texts])
    test, train = examples[: len(examples) // 10], examples[len(examples) // 10 :]
    print(f"Training on {len(train)} sentences, and testing on {len(test)} others")

    tokenizer = Tokenizer.train(text for text, _ in train)
    model = TextCNN(tokenizer.vocabulary_size, num_classes=2)
    optimizer = optim.Adam(model.parameters())
    steps = options.epochs * ceil(len(train) / BATCH_SIZE)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @wg.function
    def step(tokens: wg.Tensor, labels: wg.Tensor) -> wg.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        return loss

    for epoch in range(1, options.epochs + 1):
        model.train()
        title, total_loss = f"epoch {epoch}/{options.epochs}", 0.0
        for tokens, labels in track(batches(shuffled(train), tokenizer), title):
            total_loss += step(tokens, labels).item() * len(labels)
            schedule.step()
        score = accuracy(model, test, tokenizer)
        print(f"  loss {total_loss / len(train):.3f}, test accuracy {score:.2%}")


if __name__ == "__main__":
    main()
