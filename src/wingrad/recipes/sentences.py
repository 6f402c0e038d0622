"""The recipe for a table of labelled texts: fine-tune an encoder, or else train a TextCNN."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

from wingrad import onnx
from wingrad.core.tensor import Tensor
from wingrad.data import Subset, TextTable
from wingrad.data.fingerprints import fingerprint
from wingrad.data.labels import canonical, listing
from wingrad.data.samplers import LengthBatchSampler
from wingrad.errors import ArgumentError
from wingrad.models import TextCNN, Tokenizer
from wingrad.models.pretrained import Tuning, config_text
from wingrad.models.text.inputs import Encoded, TextInputs
from wingrad.nn import Module
from wingrad.ops.creation import tensor
from wingrad.recipes.backbones import backbone_for
from wingrad.recipes.splitting import Split
from wingrad.recipes.task import (
    FOR_PHOTOS,
    Samples,
    Settings,
    Task,
    epochs_for,
    picked,
    require_classes,
)

_TEXTCNN_LENGTH = 128  # words
_MANY_TEXTS = 4000  # from which an encoder needs fewer passes, and larger batches serve
_MOST_TOKENS = 4096  # in an encoder's default batch, whose activations are kept for the gradient


def read(path: Path, settings: Settings) -> Samples[TextTable]:
    settings.refuse("a table of sentences", *FOR_PHOTOS)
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
    return [identity(text) for table in samples.sets for text in table.texts]


def identity(text: str) -> str:
    """The text without what most tokenizers do not see: case, and the spaces around words."""
    return " ".join(re.findall(r"\w+|\S", normalize("NFKC", text).lower()))


def prepare(samples: Samples[TextTable], split: Split, settings: Settings) -> Task:
    table, judged = samples.data, samples.sets[-1]
    training, validation = split.training(table), split.validation(table, samples.validation)
    task = partial(
        Task,
        classes=table.classes,
        targets=picked(training, table.targets),
        judged=None
        if validation is None
        else (picked(validation, judged.texts), picked(validation, judged.targets)),
    )
    recipe = _textcnn if settings.model is None else _encoder
    return recipe(task, samples, split, settings)


def _textcnn(
    task: partial[Task], samples: Samples[TextTable], split: Split, settings: Settings
) -> Task:
    settings.refuse("a TextCNN, which makes its own", "tokenizer")
    table = samples.data
    training = split.training(table)
    length = settings.max_length or _TEXTCNN_LENGTH
    tokenizer = Tokenizer.train(picked(training, table.texts), max_length=length)
    inputs, model = tokenizer._inputs, TextCNN(tokenizer.vocabulary_size, len(table.classes))

    def collate(rows: Sequence[tuple[str, int]]) -> tuple[Tensor, Tensor]:
        texts, labels = zip(*rows, strict=True)
        return tokenizer(list(texts)), tensor(labels)

    config = {"architecture": "textcnn", "vocabulary_size": tokenizer.vocabulary_size}
    batch_size = settings.batch_size or min(50, max(4, len(training) // 8))
    encoded = [each for part in samples.sets for each in inputs.encode(part.texts)]
    return task(
        summary=f"training a TextCNN on {len(training):,} sentences",
        training=training,
        validation=split.validation(table, samples.validation),
        model=model,
        epochs=settings.epochs or epochs_for(len(training), batch_size, usual=3),
        batch_size=batch_size,
        tuning=settings.tuning(Tuning(lr=1.5e-3, weight_decay=0.0)),
        files={
            "tokenizer.json": inputs.specification,
            "config.json": config_text(config, table.classes),
        },
        export=partial(_export, model, inputs, ["tokens"]),
        collate=collate,
        notes=_cut_short(encoded, length),
    )


def _encoder(
    task: partial[Task], samples: Samples[TextTable], split: Split, settings: Settings
) -> Task:
    pretrained, classes = backbone_for("texts", settings), samples.data.classes
    files = pretrained.tuned_files(classes)
    inputs = TextInputs(files["tokenizer.json"])  # the folder's, which has no encoder's prompt
    model = pretrained.model(num_classes=len(classes))

    sets = [list(zip(inputs.encode(x.texts), x.targets, strict=True)) for x in samples.sets]
    training = split.training(sets[0])
    longest = max(len(encoded.ids) for encoded, _ in sets[0])
    usual_size, usual_epochs = (16, 3) if len(training) < _MANY_TEXTS else (32, 2)
    usual_size = min(usual_size, len(training) // 8, _MOST_TOKENS // longest)
    batch_size = settings.batch_size or max(4, usual_size)

    def batches(part: Subset[Any], shuffle: bool) -> LengthBatchSampler:
        lengths = [len(part.dataset[index][0].ids) for index in part.indices]
        return LengthBatchSampler(lengths, batch_size, shuffle)

    def collate(rows: Sequence[tuple[Encoded, int]]) -> tuple[Tensor, ...]:
        encoded, labels = zip(*rows, strict=True)
        length = min(_rounded_up(max(len(each.ids) for each in encoded)), inputs.max_length)
        return *map(tensor, inputs.batch(encoded, length)), tensor(labels)

    return task(
        summary=f"fine-tuning {settings.model} on {len(training):,} texts",
        training=training,
        validation=split.validation(sets[0], sets[1] if samples.validation else None),
        model=model,
        epochs=settings.epochs or epochs_for(len(training), batch_size, usual_epochs),
        batch_size=batch_size,
        tuning=settings.tuning(pretrained.tuning),
        files=files,
        export=partial(_export, model, inputs, ["input_ids", "attention_mask"]),
        batches=batches,
        collate=collate,
        notes=_cut_short([encoded for rows in sets for encoded, _ in rows], inputs.max_length),
    )


def _rounded_up(length: int) -> int:
    """To one of a few lengths, since each gets a program and a plan for its memory."""
    step = max(2, 2 ** (length.bit_length() - 4))
    return -(-length // step) * step


def _cut_short(encoded: Sequence[Encoded], limit: int) -> list[str]:
    count = sum(each.is_cut for each in encoded)
    note = (
        f"{count:,} of the {len(encoded):,} texts {'was' if count == 1 else 'were'} cut short, "
        f"to {limit:,} tokens (--max-length)"
    )
    return [note] if count else []


def _export(model: Module, inputs: TextInputs, names: list[str], path: Path) -> None:
    onnx.export(
        model,
        tuple(map(tensor, inputs(["a", "a b c"]))),
        path,
        dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        input_names=names,
        output_names=["logits"],
    )
