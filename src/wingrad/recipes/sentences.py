"""The recipe for a table of labelled sentences: train a TextCNN, with a tokenizer of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from wingrad import onnx
from wingrad.core.tensor import Tensor
from wingrad.data import TextTable
from wingrad.data.fingerprints import fingerprint
from wingrad.data.labels import canonical, listing
from wingrad.errors import ArgumentError
from wingrad.models import TextCNN, Tokenizer
from wingrad.models.pretrained import Tuning, config_text
from wingrad.ops.creation import tensor
from wingrad.recipes.splitting import Split
from wingrad.recipes.task import Samples, Settings, Task, epochs_for, picked, require_classes


def read(path: Path, settings: Settings) -> Samples[TextTable]:
    settings.refuse("a table of sentences", "model", "size", "flip", "nested")
    columns = settings.text_column, settings.label_column, settings.encoding or "utf-8"
    literal = settings.literal_labels or []
    table, validation = TextTable(path, *columns, literal_labels=literal), None
    if absent := [label for label in literal if canonical(label) not in table.classes]:
        raise ArgumentError(
            f"--class names {listing(absent)}, but the labels of {path} are "
            f"{listing(table.classes)}; correct it, or leave it out"
        )
    require_classes(table.classes, path, "a classifier needs at least two labels")
    if len(table.classes) > max(20, len(table) // 2):
        raise ArgumentError(
            f"the {len(table):,} rows of {path} have {len(table.classes):,} different labels; "
            "name the column of the classes with --label-column"
        )
    if settings.validation is not None:
        validation = TextTable(settings.validation, *columns, classes=table.classes)
    digests = (each._fingerprint() for each in filter(None, (table, validation)))
    return Samples(table, validation, fingerprint(digests))


def identify(samples: Samples[TextTable]) -> list[str]:
    """Each text without what the tokenizer does not see: case, and the spaces around words."""
    texts = (normalize("NFKC", text).lower() for table in samples.sets for text in table.texts)
    return [" ".join(re.findall(r"\w+|\S", text)) for text in texts]


def prepare(samples: Samples[TextTable], split: Split, settings: Settings) -> Task:
    table, given = samples.data, samples.validation
    training = split.training(table)
    tokenizer = Tokenizer.train([table.texts[index] for index in training.indices])
    model = TextCNN(tokenizer.vocabulary_size, len(table.classes))

    def collate(rows: Sequence[tuple[str, int]]) -> tuple[Tensor, Tensor]:
        texts, labels = zip(*rows, strict=True)
        return tokenizer(list(texts)), tensor(labels)

    def export(path: Path) -> None:
        onnx.export(
            model,
            (tokenizer(table.texts[:2]),),
            path,
            dynamic_axes={"tokens": {0: "batch", 1: "length"}},
            input_names=["tokens"],
            output_names=["logits"],
        )

    validation, judged = split.validation(table, given), given or table
    config = {"architecture": "textcnn", "vocabulary_size": tokenizer.vocabulary_size}
    batch_size = settings.batch_size or min(50, max(4, len(training) // 8))
    return Task(
        summary=f"training a TextCNN on {len(training):,} sentences",
        classes=table.classes,
        training=training,
        validation=validation,
        model=model,
        epochs=settings.epochs or epochs_for(len(training), batch_size, usual=3),
        batch_size=batch_size,
        tuning=settings.tuning(Tuning(lr=1.5e-3, weight_decay=0.0)),
        files={
            "tokenizer.json": tokenizer._inputs.specification,
            "config.json": config_text(config, table.classes),
        },
        export=export,
        judged=validation
        and (picked(validation, judged.texts), picked(validation, judged.targets)),
        targets=picked(training, table.targets),
        collate=collate,
    )
