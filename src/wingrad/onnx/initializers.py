"""Reading a file's large weights straight into arrays.

Protobuf would copy each into its message, and again out of it. That takes most of the time of
loading a model, and twice its size in memory. So they are cut out before the rest is parsed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

_LEAST_BYTES = 1 << 14
# The numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_PATH = (7, 5, 9)
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


class _Field(NamedTuple):
    number: int  # 0 unless it is a message or bytes
    start: int
    key_end: int
    content: range


def without_weights(file: memoryview) -> tuple[bytes, dict[int, range]]:
    """The rest of the model, and where the data of each initialiser lay, by its position.

    Raises a ValueError if the bytes are no message.
    """
    places: dict[int, range] = {}
    count = 0

    def rest_of(content: range, depth: int) -> bytes:
        nonlocal count
        pieces, done = list[bytes | memoryview](), content.start
        for field in _fields(file, content):
            if field.number != _PATH[depth]:
                continue
            count += depth == 1
            if depth == 1 and len(field.content) < _LEAST_BYTES:
                continue
            pieces.append(file[done : field.start])
            done = field.content.stop
            if depth == 2:
                places[count - 1] = field.content
            else:
                inner = rest_of(field.content, depth + 1)
                pieces += file[field.start : field.key_end], _encoded(len(inner)), inner
        return b"".join([*pieces, file[done : content.stop]])

    return rest_of(range(len(file)), 0), places


def _fields(file: memoryview, message: range) -> Iterator[_Field]:
    start = message.start
    while start < message.stop:
        key, key_end = _varint(file, start)
        number, kind, first = 0, key & 7, key_end
        if kind == _VARINT:
            end = _varint(file, key_end)[1]
        elif kind == _DELIMITED:
            (length, first), number = _varint(file, key_end), key >> 3
            end = first + length
        else:
            end = key_end + _FIXED_BYTES.get(kind, len(file))
        if end > message.stop:
            raise ValueError("a field is cut off")
        yield _Field(number, start, key_end, range(first, end))
        start = end


def _varint(file: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for shift, at in zip(range(0, 70, 7), range(start, len(file)), strict=False):
        value |= (file[at] & 0x7F) << shift
        if file[at] < 0x80:
            return value, at + 1
    raise ValueError("a number is cut off")


def _encoded(number: int) -> bytes:
    digits = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])
