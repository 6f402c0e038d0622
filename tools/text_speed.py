"""Time a text encoder's fine-tuning against transformers, or its embedding against ONNX Runtime.

Both sides get the same batches and threads, and take turns, so that a busy machine slows both.
Loading a model does not count. In fine-tuning, Wingrad's tracing and compiling do.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import chain, islice, repeat
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import wingrad as wg
from wingrad.data.samplers import in_batches
from wingrad.distribute import Strategy
from wingrad.models.hub import locate
from wingrad.recipes.fitting import loaders_for, trainer_for
from wingrad.recipes.preparing import task_for
from wingrad.recipes.task import Settings, Task

_TURN = 10  # steps
_WINDOW = 2048  # texts, which `Encoder` sorts together


def fine_tuning(options: argparse.Namespace) -> tuple[float, float]:
    """The seconds of the first steps of `wingrad train`, and of the same steps in transformers."""
    settings = Settings(model=options.model, batch_size=options.batch_size)
    task, *_ = task_for(options.table, settings, Strategy())
    loader = loaders_for(task, 0)[0]
    steps = options.steps or task.epochs * len(loader)
    batches = list(islice(chain.from_iterable(repeat(loader)), steps))
    trainer, their_step = trainer_for(task, steps, Strategy()), _their_step(options.model, task)
    theirs = 0.0

    def in_turns() -> Iterator[Any]:
        nonlocal theirs
        for turn in in_batches(iter(batches), _TURN, drop_last=False):
            start = perf_counter()
            yield from turn
            middle = perf_counter()
            for batch in turn:
                their_step(*(each.numpy() for each in batch))
            theirs += (seconds := perf_counter() - middle)
            print(
                f"{len(turn)} steps: Wingrad {middle - start:.2f} s, transformers {seconds:.2f} s"
            )

    print(f"{steps} steps of {task.batch_size} texts")
    start = perf_counter()
    trainer.fit(in_turns(), verbose=False)
    return perf_counter() - start - theirs, theirs


def _their_step(name: str, task: Task) -> Callable[..., None]:
    torch, transformers = import_module("torch"), import_module("transformers")
    torch.set_num_threads(wg.get_num_threads())
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    model, tuning = load(name, num_labels=len(task.classes)).train(), task.tuning
    optimizer = torch.optim.AdamW(model.parameters(), tuning.lr, fused=True)

    def step(*batch: Any) -> None:
        input_ids, attention_mask, labels = map(torch.tensor, batch)
        model(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), tuning.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()

    return step


def embedding(options: argparse.Namespace) -> tuple[float, float]:
    """The seconds of `Encoder`, and of ONNX Runtime with mean pooling, from texts to vectors."""
    texts, batch_size = wg.data.TextTable(options.table).texts, options.batch_size or 32
    encoder, their_encoder = wg.models.Encoder(options.model), _their_encoder(options, batch_size)
    # ONNX Runtime packs its weights as it loads them, and Wingrad at its first call.
    encoder(texts[:2]), their_encoder(texts[:2])
    ours = theirs = difference = 0.0
    for window in in_batches(iter(texts), _WINDOW, drop_last=False):
        start = perf_counter()
        vectors = encoder(window, batch_size=batch_size)
        middle = perf_counter()
        expected = their_encoder(window)
        ours, theirs = ours + middle - start, theirs + perf_counter() - middle
        difference = max(difference, np.abs(vectors - expected).max())
    print(f"{len(texts)} texts in batches of {batch_size}; the vectors differ by {difference:.1e}")
    return ours, theirs


def _their_encoder(options: argparse.Namespace, batch_size: int) -> Callable[[list[str]], Any]:
    runtime = import_module("onnxruntime")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = wg.get_num_threads()
    session = runtime.InferenceSession(locate(options.onnx, "onnx/model.onnx"), settings)
    tokenizer = wg.models.Pretrained(options.model).tokenizer()

    def embed(texts: list[str]) -> Any:
        encoded, vectors = tokenizer.encode(texts), dict[int, Any]()
        order = sorted(range(len(texts)), key=lambda at: len(encoded[at].ids), reverse=True)
        for places in in_batches(iter(order), batch_size, drop_last=False):
            ids, mask = tokenizer.batch([encoded[at] for at in places])
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
            sums = np.einsum("bld,bl->bd", session.run(None, inputs)[0], mask.astype(np.float32))
            vectors |= dict(zip(places, sums / np.linalg.norm(sums, axis=1)[:, None], strict=True))
        return np.stack([vectors[at] for at in range(len(texts))])

    return embed


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["train", "embed"])
    parser.add_argument("table", type=Path, help="with the columns text and label")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--onnx", default="Xenova/all-MiniLM-L6-v2", help="the model's export")
    parser.add_argument("--batch-size", type=int, help="default: that of wingrad train, or 32")
    parser.add_argument("--steps", type=int, help="default: all of wingrad train's")
    options = parser.parse_args(arguments)
    is_training = options.work == "train"
    ours, theirs = (fine_tuning if is_training else embedding)(options)
    peer = "transformers" if is_training else "ONNX Runtime"
    print(f"Wingrad {ours:.1f} s, {peer} {theirs:.1f} s: {ours / theirs:.0%} of its time")


if __name__ == "__main__":
    main()
