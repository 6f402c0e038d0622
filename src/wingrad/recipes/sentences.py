"""The recipe for a table of labelled sentences: train a TextCNN, with a tokenizer of its own."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wingrad import onnx
from wingrad.core.tensor import Tensor
from wingrad.data import Subset, TextTable
from wingrad.errors import ArgumentError
from wingrad.models import TextCNN, Tokenizer
from wingrad.ops.creation import tensor
from wingrad.recipes.task import Settings, Task, epochs_for, fingerprint, require_classes, split


def prepare(path: Path, settings: Settings) -> Task:
    settings.refuse("a table of sentences", "model", "size", "flip")
    columns = settings.text_column, settings.label_column, settings.encoding or "utf-8"
    table = TextTable(path, *columns)
    require_classes(table.classes, path, "a classifier needs at least two labels")
    if len(table.classes) > max(20, len(table) // 2):
        raise ArgumentError(
            f"the {len(table):,} rows of {path} have {len(table.classes):,} different labels; "
            "name the column of the classes with --label-column"
        )
    kept, held_out = split(table.targets, settings)
    validation: Any = Subset(table, held_out) if held_out else None
    rows = [*zip(table.texts, table.targets, strict=True)]
    if settings.validation is not None:
        validation = TextTable(settings.validation, *columns, classes=table.classes)
        rows += zip(validation.texts, validation.targets, strict=True)
    tokenizer = Tokenizer.train([table.texts[index] for index in kept])
    model = TextCNN(tokenizer.vocabulary_size, len(table.classes))

    def collate(rows: Sequence[tuple[str, int]]) -> tuple[Tensor, Tensor]:
        texts, labels = zip(*rows, strict=True)
        return tokenizer(list(texts)), tensor(labels)

    def export(out: Path) -> None:
        tokenizer.save(out / "tokenizer.json")
        onnx.export(
            model,
            (tokenizer(table.texts[:2]),),
            out / "model.onnx",
            dynamic_axes={"tokens": {0: "batch", 1: "length"}},
            input_names=["tokens"],
            output_names=["logits"],
        )

    batch_size = settings.batch_size or min(50, max(4, len(kept) // 8))
    return Task(
        summary=f"training a TextCNN on {len(kept):,} sentences",
        classes=table.classes,
        training=Subset(table, kept),
        validation=validation,
        fingerprint=fingerprint([table.classes, *rows]),
        model=model,
        epochs=settings.epochs or epochs_for(len(kept), batch_size, usual=3),
        batch_size=batch_size,
        lr=settings.lr or 1.5e-3,
        weight_decay=0.0,
        config={"architecture": "textcnn", "vocabulary_size": tokenizer.vocabulary_size},
        export=export,
        collate=collate,
    )
