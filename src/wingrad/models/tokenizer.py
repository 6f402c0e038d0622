"""Text to tokens, with a vocabulary of the most frequent words."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, Self

from wingrad.atomic import FileKind, atomic_write
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, FileError
from wingrad.models.text.inputs import TextInputs, checked_texts, encoder_of
from wingrad.ops.creation import tensor

# No text can spell these, since punctuation is split from words.
_PADDING, _UNKNOWN = "[PAD]", "[UNK]"
# Scripts that put no spaces between words, and symbols such as emoji: each character is a word.
_STANDS_ALONE = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}]"
_LONGEST_WORD = 100  # characters
_CHUNK = 1024  # texts whose letters are held at once
# A traced step is compiled once for each length that it meets.
_LENGTH_STEP, _MOST_LENGTHS = 16, 8

# Other programs write this format too, but with neither this layout nor this pattern.
TOKENIZER = FileKind.matching(
    "a tokenizer that Wingrad trained",
    rb'\{\n "version": "1\.0",\n.*?"Regex": ' + re.escape(json.dumps(_STANDS_ALONE).encode()),
)


class Tokenizer:
    """Turns texts into the int64 tokens (batch, length) that `TextCNN` takes.

    Make one with `train` or `load`. Token 0 is padding, and 1 any word outside the vocabulary.
    """

    def __init__(self, specification: str) -> None:
        self._inputs = TextInputs(specification, has_mask=False)
        self._padding: dict[str, Any] = json.loads(specification).get("padding") or {}

    @classmethod
    def train(
        cls, texts: Iterable[str], vocabulary_size: int = 20_000, max_length: int = 128
    ) -> Self:
        """Number the most frequent words of `texts`, in lower case.

        vocabulary_size: the most tokens that there may be, padding and the unknown word included.
        max_length: the words of a text that count. Later ones are dropped.
        """
        if vocabulary_size < 3 or max_length < 1:
            raise ArgumentError(
                "a tokenizer needs a vocabulary_size of at least 3 and a max_length of at least 1, "
                f"not {vocabulary_size} and {max_length}"
            )
        counts = _count_words(checked_texts(texts))
        if not counts:
            raise ArgumentError("the texts hold no words; give some that are not empty")
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        vocabulary = _numbered([_PADDING, _UNKNOWN, *ranked][:vocabulary_size])
        step = _LENGTH_STEP * -(-max_length // (_LENGTH_STEP * _MOST_LENGTHS))
        model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": _UNKNOWN}
        truncation = {"max_length": max_length, "strategy": "LongestFirst", "stride": 0}
        padding = {"strategy": "BatchLongest", "pad_to_multiple_of": step, "pad_token": _PADDING}
        return cls(
            _specification(
                model,
                truncation={**truncation, "direction": "Right"},
                padding={**padding, "pad_id": 0, "pad_type_id": 0, "direction": "Right"},
            )
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a `tokenizer.json` that pads with token 0, as those from `save` do."""
        remedy = "give a tokenizer.json that Tokenizer.save wrote"
        try:
            loaded = cls(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}; {remedy}") from None
        except ValueError as error:
            raise FileError(f"{path} is not a tokenizer ({error}); {remedy}") from None
        if loaded._padding.get("pad_id") != 0:
            raise FileError(f"the tokenizer in {path} does not pad with token 0; {remedy}")
        return loaded

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `tokenizer.json`, with the padding and the truncation.

        It replaces only a tokenizer that Wingrad trained, or a copy of this one.
        """
        content = self._inputs.specification.encode()
        kind = TOKENIZER._replace(
            recognises=lambda old: TOKENIZER.recognises(old) or old.read_bytes() == content
        )
        with atomic_write(path, kind) as temporary:
            temporary.write_bytes(content)

    @property
    def vocabulary_size(self) -> int:
        """How many tokens there are, with those for padding and for unknown words."""
        return self._inputs.vocabulary_size

    def __call__(self, texts: Iterable[str]) -> Tensor:
        """One row for each text, padded to one of at most eight lengths."""
        return tensor(self._inputs(texts)[0])


def _numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}


def _specification(model: dict[str, Any], **settings: dict[str, Any]) -> str:
    """A tokenizer.json that hands `model` each word and each punctuation mark, in lower case.

    It is in format 1.0, which every runtime reads. Since its 1.0, the library would write 2.0.
    """
    alone = {"pattern": {"Regex": _STANDS_ALONE}, "behavior": "Isolated", "invert": False}
    normalizers = [{"type": "NFKC"}, {"type": "Lowercase"}]
    splitters = [{"type": "BertPreTokenizer"}, {"type": "Split", **alone}]
    parts: dict[str, Any] = {
        "version": "1.0",
        **settings,
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "post_processor": None,
        "decoder": None,
        "model": model,
    }
    return json.dumps(parts, ensure_ascii=False, indent=1)


def _count_words(texts: list[str]) -> Counter[str]:
    """The words as the library will split them.

    Since 1.0 it has no trainer and shows no words, only tokens. So a model whose tokens are letters
    spells the texts out, with a space before the first letter of each word.
    """
    characters = set(chain.from_iterable(unicodedata.normalize("NFKC", text) for text in texts))
    letters = sorted({letter for character in characters for letter in character.lower()})
    model = {
        "type": "WordPiece",
        "vocab": _numbered([_UNKNOWN, *letters, *(f"##{letter}" for letter in letters)]),
        "unk_token": _UNKNOWN,
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": _LONGEST_WORD,
    }
    speller = encoder_of(_specification(model))
    spellings = ["", *(f" {letter}" for letter in letters), *letters]
    counts: Counter[str] = Counter()
    for start in range(0, len(texts), _CHUNK):
        for encoding in speller.encode_batch(texts[start : start + _CHUNK]):
            counts.update("".join(map(spellings.__getitem__, encoding.ids)).split(" ")[1:])
    return counts
