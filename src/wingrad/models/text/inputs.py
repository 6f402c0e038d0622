"""From texts to a network's inputs, by a tokenizer.json that says where to cut and how to pad."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wingrad.core.op import Array
from wingrad.data.samplers import in_batches
from wingrad.errors import ArgumentError
from wingrad.extras import require

if TYPE_CHECKING:
    from wingrad.onnx.signature import Port

USUAL_LIMIT = 512  # tokens, where a tokenizer states none
_ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}
_CHUNK = 256  # texts whose offsets and spellings the library holds at once
# Of a long text, only so many characters for each token are read at first.
_CHARACTERS_A_TOKEN = 12
_MARGIN = 16  # tokens beside a cut, whose spaces a tokenizer may group in another way


class Encoded(NamedTuple):
    ids: Array  # with the special tokens, and without padding
    is_cut: bool


class TextInputs:
    """Makes `(input_ids, attention_mask)`, or the ids alone without `has_mask`.

    With the `ports` of an ONNX model, it makes those instead. Each one's name says what it takes: a
    mask, token types, positions, or else the tokens. It may be used from several threads.
    """

    def __init__(
        self, specification: str, ports: Sequence[Port] | None = None, *, has_mask: bool = True
    ) -> None:
        if ports is not None and not takes_tokens(ports):
            raise ArgumentError(
                f"the model takes {', '.join(map(str, ports))}, which are not tokens and a mask; "
                "give photos, or its inputs as .npy or .npz files"
            )
        self.specification = specification
        try:
            parts = json.loads(specification)
            self.prompt: str = parts.pop("prompt", "")  # our addition: it precedes every text
            truncation, padding = parts.get("truncation") or {}, parts.get("padding") or {}
            self._encoder = encoder_of(json.dumps(parts | {"truncation": None, "padding": None}))
        except (AttributeError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"the tokenizer cannot be read ({error}); give a tokenizer.json"
            ) from None
        self._pad_id: int = padding.get("pad_id", 0)
        self._keeps_end = str(truncation.get("direction")).lower() == "left"

        self._inputs: list[tuple[str, Any]] = [("tokens", np.int64), ("mask", np.int64)]
        self._inputs = self._inputs[: 1 + has_mask]
        self._length_step: int = padding.get("pad_to_multiple_of") or 1
        self._fixed_length: int | None = None
        if ports is not None:
            self._inputs = [(role_of(port), port.dtype.numpy) for port in ports if port.dtype]
            self._fixed_length = fixed_length(ports)
            self._length_step = 1
        self.has_mask = any(role == "mask" for role, _ in self._inputs)
        limits = filter(None, (truncation.get("max_length"), self._fixed_length))
        self.max_length: int = min(limits, default=USUAL_LIMIT)

        ends, around_a_word = self._ids(["", "a"])
        pairs = enumerate(zip(ends, around_a_word, strict=False))
        self._opening = next((at for at, (one, other) in pairs if one != other), len(ends))
        self._closing = len(ends) - self._opening
        if self.max_length <= len(ends):
            raise ArgumentError(
                f"a length of {self.max_length} leaves no room for a text beside the tokenizer's "
                f"{len(ends)} special tokens; allow at least {len(ends) + 1}"
            )

    @property
    def vocabulary_size(self) -> int:
        return int(self._encoder.get_vocab_size())

    def __call__(self, texts: Iterable[str]) -> tuple[Array, ...]:
        return self.batch(self.encode(texts))

    def encode(self, texts: Iterable[str], prompt: str | None = None) -> list[Encoded]:
        """Each text's tokens, at most `max_length`. A `prompt` replaces the model's own."""
        prompt = self.prompt if prompt is None else prompt
        chunks = in_batches((prompt + text for text in checked_texts(texts)), _CHUNK, False)
        return [self._cut(ids) for chunk in chunks for ids in self._enough_ids(chunk)]

    def batch(self, encoded: Sequence[Encoded], length: int = 1) -> tuple[Array, ...]:
        """The network's inputs, each a row for a text, padded on the right to at least `length`."""
        lengths = np.array([len(each.ids) for each in encoded], np.int64)
        steps = -(-int(lengths.max(initial=length)) // self._length_step)
        shape = len(encoded), self._fixed_length or steps * self._length_step
        positions = np.broadcast_to(np.arange(shape[1]), shape)
        mask = positions < lengths[:, None]
        tokens = np.full(shape, self._pad_id)
        if encoded:
            tokens[mask] = np.concatenate([each.ids for each in encoded])
        arrays = {"tokens": tokens, "mask": mask, "types": np.zeros(shape), "positions": positions}
        return tuple(arrays[role].astype(dtype, "C") for role, dtype in self._inputs)

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._encoder.encode_batch(texts)]

    def _enough_ids(self, texts: list[str]) -> list[list[int]]:
        """All that will be kept of each text and some more, without reading all of a long one."""
        enough = self.max_length + _MARGIN
        parts = [self._words_within(text, enough * _CHARACTERS_A_TOKEN) for text in texts]
        return [
            row if len(part) == len(text) or len(row) > enough else self._ids([text])[0]
            for text, part, row in zip(texts, parts, self._ids(parts), strict=True)
        ]

    def _words_within(self, text: str, reach: int) -> str:
        if len(text) <= reach:
            return text
        return (
            text[-reach:].partition(" ")[2] if self._keeps_end else text[:reach].rpartition(" ")[0]
        )

    def _cut(self, ids: list[int]) -> Encoded:
        if (excess := len(ids) - self.max_length) > 0:
            start = self._opening if self._keeps_end else self.max_length - self._closing
            del ids[start : start + excess]
        return Encoded(np.array(ids, np.int32), excess > 0)


def encoder_of(specification: str) -> Any:
    """The library's tokenizer, before its version 1.0, which transformers needs, or after."""
    library = require("tokenizers", "train", "tokenising texts")
    try:
        parsed = library.Tokenizer.from_str(specification)
    except Exception as error:  # before 1.0 it raises this very class
        raise ArgumentError(str(error)) from None
    return parsed.compile() if hasattr(library, "CompiledTokenizer") else parsed


def checked_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise ArgumentError("a tokenizer takes a list of texts, not one text; write [text]")
    listed = list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise ArgumentError(f"text {index} is a {type(text).__name__}; give each as a str")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(
                f"text {index} holds {text[error.start]!a}, which is not a character; "
                "decode it with the encoding that it was written in"
            ) from None
    return listed


def takes_tokens(ports: Sequence[Port]) -> bool:
    """Whether it has one matrix of tokens, and otherwise only such as a mask."""
    are_matrices = all(port.dtype and port.shape and len(port.shape) == 2 for port in ports)
    tokens = [port.dtype for port in ports if role_of(port) == "tokens"]
    return are_matrices and [x is not None and x.numpy.kind in "iu" for x in tokens] == [True]


def fixed_length(ports: Sequence[Port]) -> int | None:
    lengths = (port.shape[1] for port in ports if port.shape)
    return next((each for each in lengths if isinstance(each, int)), None)


def role_of(port: Port) -> str:
    return next((role for word, role in _ROLES.items() if word in port.name.lower()), "tokens")
