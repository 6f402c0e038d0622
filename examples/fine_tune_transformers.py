"""Fine-tune a transformers model on the sentences of two text files, in a plain PyTorch loop.

One line makes Wingrad compute it. It needs `pip install torch transformers`.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import transformers
from rich.progress import track
from sentences import Example, read_sentences

BATCH_SIZE = 16


def batches(examples: Sequence[Example], tokenizer: Any) -> Iterator[dict[str, torch.Tensor]]:
    """Each is padded only to its own longest sentence."""
    for start in range(0, len(examples), BATCH_SIZE):
        texts, labels = zip(*examples[start : start + BATCH_SIZE], strict=True)
        inputs = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        yield {**inputs, "labels": torch.tensor(labels)}


def epochs(examples: Sequence[Example], tokenizer: Any) -> Iterator[dict[str, torch.Tensor]]:
    while True:
        yield from batches(random.sample(examples, len(examples)), tokenizer)


@torch.no_grad()
def accuracy(model: Any, examples: Sequence[Example], tokenizer: Any) -> float:
    model.eval()
    by_length = sorted(examples, key=lambda example: len(example[0]))  # for less padding
    hits = [model(**x).logits.argmax(1) == x["labels"] for x in batches(by_length, tokenizer)]
    return torch.cat(hits).sum().item() / len(examples)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, help="one for each class, a sentence a line")
    parser.add_argument("--encoding", default="utf-8", help="of the files (default: utf-8)")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=500, help=f"of {BATCH_SIZE} sentences")
    parser.add_argument("--lr", type=float, default=1e-4, help="the peak learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--eager", action="store_true", help="leave the work to PyTorch")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    classes = [read_sentences(path, options.encoding) for path in options.files]
    examples = [(text, label) for label, texts in enumerate(classes) for text in texts]
    random.Random(0).shuffle(examples)
    test, train = examples[: len(examples) // 5], examples[len(examples) // 5 :]
    print(f"Training on {len(train)} sentences, and testing on {len(test)} others")

    transformers.set_seed(options.seed)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model)
    except OSError as error:
        raise SystemExit(f"cannot load {options.model}: {error}") from None
    # Or the model would set this in its first call, and be compiled again for the second.
    model.config.problem_type = "single_label_classification"
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, fused=True)
    warmup = options.steps // 10
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, warmup, options.steps)
    if not options.eager:
        model = torch.compile(model, backend="wingrad", dynamic=True)

    model.train()
    start = perf_counter()
    for batch in track(islice(epochs(train, tokenizer), options.steps), total=options.steps):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
        schedule.step()
    print(f"{options.steps} steps took {perf_counter() - start:.0f} s")
    print(f"test accuracy {accuracy(model, test, tokenizer):.2%}")


if __name__ == "__main__":
    main()
