"""From sentences to the inputs of an ONNX model, by a tokenizer of ours or of transformers."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from wingrad.core.op import Array
from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import Source, locate
from wingrad.models.tokenizer import checked_texts, encoder_of
from wingrad.onnx.signature import Port

_MOST_TOKENS = 512
_ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}


def read_tokenizer(source: Source) -> str:
    """The text of a `tokenizer.json`: that file, or the one of a folder or a hub name."""
    try:
        if os.path.isfile(source):
            return Path(source).read_text("utf-8-sig")
        with suppress(FileError):
            return locate(source, "tokenizer.json").read_text("utf-8-sig")
        try:
            vocabulary = locate(source, "vocab.txt").read_text("utf-8-sig")
        except FileError:
            raise FileError(
                f"found no tokenizer.json or vocab.txt in {os.fspath(source)}; give --tokenizer "
                "a tokenizer.json, its folder, or the hub name of the model"
            ) from None
        settings = {}
        with suppress(FileError):
            settings = json.loads(locate(source, "tokenizer_config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the tokenizer {os.fspath(source)}: {error}") from None
    return _word_pieces(
        vocabulary.removesuffix("\n").split("\n"), settings.get("do_lower_case", True)
    )


def _word_pieces(tokens: list[str], lowercase: bool) -> str:
    """BERT's tokenizer, which older models publish as a bare vocabulary."""
    numbers = {token: number for number, token in enumerate(tokens)}
    if missing := [each for each in ("[CLS]", "[SEP]", "[UNK]") if each not in numbers]:
        raise FileError(f"the vocab.txt has no {missing[0]}, as BERT's has; give a tokenizer.json")
    cleaning = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    ends = {"cls": ["[CLS]", numbers["[CLS]"]], "sep": ["[SEP]", numbers["[SEP]"]]}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "BertNormalizer", "lowercase": lowercase, **cleaning},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", **ends},
            "decoder": None,
            "model": {"type": "WordPiece", "vocab": numbers, "max_input_chars_per_word": 100}
            | pieces,
        }
    )


def takes_tokens(ports: Sequence[Port]) -> bool:
    """Whether it has one matrix of tokens, and otherwise only such as a mask."""
    are_matrices = all(port.dtype and port.shape and len(port.shape) == 2 for port in ports)
    tokens = [port.dtype for port in ports if _role(port) == "tokens"]
    return are_matrices and [x is not None and x.numpy.kind in "iu" for x in tokens] == [True]


def _role(port: Port) -> str:
    return next((role for word, role in _ROLES.items() if word in port.name.lower()), "tokens")


class TextInput:
    """Each input's name says what it takes: a mask, token types, positions, or else the tokens."""

    def __init__(self, ports: Sequence[Port], tokenizer: str) -> None:
        if not takes_tokens(ports):
            raise ArgumentError(
                f"the model takes {', '.join(map(str, ports))}, which are not tokens and a mask; "
                "give photos, or its inputs as .npy or .npz files"
            )
        try:
            self._encoder = encoder_of(tokenizer)
        except ArgumentError as error:
            raise FileError(
                f"the tokenizer cannot be read ({error}); give a tokenizer.json"
            ) from None
        self._ports = ports
        lengths = [port.shape[1] for port in ports if port.shape]
        self._length = next((each for each in lengths if isinstance(each, int)), None)
        self._padding = (json.loads(tokenizer).get("padding") or {}).get("pad_id", 0)
        self.has_mask = "mask" in map(_role, ports)

    def __call__(self, texts: Sequence[str]) -> list[Array]:
        rows, most = [], self._length or _MOST_TOKENS
        for encoding in self._encoder.encode_batch(checked_texts(texts)):
            row = np.array(encoding.ids, np.int64)[np.array(encoding.attention_mask, bool)]
            rows.append(row if len(row) <= most else np.append(row[: most - 1], row[-1]))
        shape = len(rows), self._length or max(1, *map(len, rows))
        positions = np.broadcast_to(np.arange(shape[1]), shape)
        mask = positions < np.array([[len(row)] for row in rows])
        tokens = np.full(shape, self._padding)
        tokens[mask] = np.concatenate(rows)
        arrays = {"tokens": tokens, "mask": mask, "types": np.zeros(shape), "positions": positions}
        return [arrays[_role(x)].astype(x.dtype.numpy, "C") for x in self._ports if x.dtype]
