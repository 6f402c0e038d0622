"""Reading the small tensors that hold shapes, axes and other settings.

While a model is traced, most are constants and some follow from its inputs' sizes. A few depend on
data: those cut the program, and where an importer needs plain numbers they also take a guard.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wingrad.core.device import CPU
from wingrad.core.dim import Dim, deferred, is_count, known
from wingrad.core.dispatch import apply
from wingrad.core.dtype import Kind, int64
from wingrad.core.mode import Recorder, mode
from wingrad.core.tensor import Tensor, from_array, placed
from wingrad.errors import DTypeError
from wingrad.graph.ir import Value
from wingrad.onnx.folding import Folder, Unknown, is_small
from wingrad.ops.cast import reinterpret
from wingrad.ops.counting import SIZES, read_sizes
from wingrad.ops.creation import graph_of
from wingrad.ops.sizes import as_sizes

_folders: WeakKeyDictionary[Recorder, Folder] = WeakKeyDictionary()
_PLAIN = {Kind.BOOL: bool, Kind.INTEGER: int, Kind.FLOAT: float}


def _folder() -> Folder:
    if (recorder := mode.recorder) is None:
        return Folder()
    return _folders.get(recorder) or _folders.setdefault(recorder, Folder())


def _elements(tensor: Tensor) -> list[Any]:
    if isinstance(data := tensor._current()._data, Value):
        return _folder().elements(data)
    return tensor._host_array().ravel().tolist()


def folded(tensor: Tensor) -> tuple[Any, ...] | None:
    """The elements as numbers or Dims. None if any depends on the values of an input."""
    if not known(*tensor.shape):
        return None
    elements = _elements(tensor)
    return None if Unknown in map(type, elements) else tuple(elements)


def symbolic(tensor: Tensor) -> tuple[Any, ...]:
    """The elements as numbers or Dims, whatever they depend on. A Dim may stand for a float."""
    with graph_of(tensor):
        elements = _elements(tensor)
        return tuple(_read(x.value)[x.index] if type(x) is Unknown else x for x in elements)


def _read(value: Value) -> Sequence[Any]:
    folder = _folder()
    if value not in folder.reads:
        tensor = placed(value, value.spec).reshape(tuple(map(int, value.spec.shape)))
        if tensor.is_floating_point():
            patterns = read_sizes(reinterpret(tensor.double(), int64), is_signed=True)
            folder.reads[value] = [deferred(_from_bits, bits) for bits in patterns]
            folder.fractions.update(folder.reads[value])
        else:
            folder.reads[value] = read_sizes(tensor, is_signed=True)
    return folder.reads[value]


def _from_bits(bits: int) -> Any:
    return struct.unpack("d", struct.pack("q", bits))[0]


def is_whole(number: Any) -> bool:
    """Whether a number or a Dim that `symbolic` gave is certain to be an integer."""
    return number not in _folder().fractions if isinstance(number, Dim) else number % 1 == 0


def is_size(number: Any) -> bool:
    """Whether it is certain not to be negative."""
    return is_count(number, () if known(number) else _folder().sizes)


def sizes(tensor: Tensor | None, otherwise: Sequence[int] = ()) -> tuple[int, ...]:
    """A list of sizes or positions, which may be Dims."""
    if tensor is None:
        return as_sizes(otherwise)
    if tensor.is_floating_point() and tensor.shape != (0,):
        raise DTypeError(f"expected an integer dtype, not {tensor._spec}")
    return as_sizes(symbolic(tensor))


def numbers(tensor: Tensor) -> tuple[Any, ...]:
    """The elements as Python numbers. A trace then serves only the calls that have these."""
    elements = symbolic(tensor)
    return elements if known(*elements) else tuple(map(_PLAIN[tensor.dtype.kind], elements))


def number(tensor: Tensor) -> Any:
    """The one element of `tensor`."""
    return numbers(tensor.reshape(()))[0]


def integers(tensor: Tensor | None, otherwise: Sequence[int] = ()) -> tuple[int, ...]:
    """A list of axes, which may be optional, or an attribute in older opsets."""
    return as_sizes(otherwise if tensor is None else numbers(tensor))


def sizes_tensor(shape: Sequence[int]) -> Tensor:
    """The opposite of `sizes`."""
    if known(*shape):
        return from_array(np.array(shape, np.int64))
    return apply(SIZES, values=tuple(shape))


def settled(result: Any) -> Any:
    """A constant in place of a tensor that has come from Dims and no longer depends on them.

    An example is the width of a head, taken from a shape that also has the length.
    """
    value = result._data if isinstance(result, Tensor) else None
    if not (isinstance(value, Value) and value.node.is_constant and not value.node.is_stable):
        return result
    elements = folded(result) if is_small(value.spec) and result.device == CPU else None
    if elements is None or not known(*elements):
        return result
    return from_array(np.array(elements, result.dtype.numpy).reshape(result.shape))
