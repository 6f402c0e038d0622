"""Running a segment on PyTorch's tensors, which it reads where they are."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from wingrad.backends.cpu.kernels import in_order
from wingrad.backends.cpu.views import order_of_strides
from wingrad.core.collector import without_collections
from wingrad.core.dim import Sizes
from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.core.storage import Storage, storage_of
from wingrad.graph.running.compiling import optimized
from wingrad.graph.running.executor import Executable
from wingrad.interop.aten.nodes import example_of, is_operator, name_of
from wingrad.interop.aten.registry import aten
from wingrad.interop.aten.symbols import Symbols
from wingrad.interop.compiling.cutting import Pass, Region
from wingrad.interop.compiling.translation import (
    RefusedNodesError,
    Translation,
    is_operand,
    is_particular,
    translate,
)
from wingrad.interop.compiling.weights import Models, is_weight
from wingrad.interop.labels import Label
from wingrad.interop.tensors import Memory
from wingrad.interop.threads import pytorch_threads

_MOST_VARIANTS = 8
_MOST_SIZES = 128


class _Variant:
    """One translation, optimised."""

    def __init__(
        self, translation: Translation, strides: Sequence[Shape | None], fed: dict[int, int]
    ) -> None:
        self.fed = fed  # the inputs that are not kept, by their places among the program's
        with without_collections(), recording(None):
            self.program = optimized(translation.program)
        self.is_random, self.particular = translation.is_random, translation.particular
        self._assumptions, self._strides = translation.assumptions, strides
        self._sized: dict[Shape, Sequence[Shape | None] | None] = {}

    def strides_at(self, sizes: Sizes, key: Shape) -> Sequence[Shape | None] | None:
        """Those of the outputs, in bytes. None if it does not serve these sizes."""
        sized = self._sized
        if key not in sized:
            sized = self._sized = {} if len(sized) >= _MOST_SIZES else sized
            holds = self._assumptions.hold_for(sizes)
            sized[key] = [*map(sizes.of, self._strides)] if holds else None
        return sized[key]


class Segment:
    """It is translated at its first call, when the sizes and the weights are at hand."""

    def __init__(self, region: Region, outer: Symbols, written: Set[Node]) -> None:
        self.region, self._written = region, written
        examples = [*map(example_of, region.inputs)]
        self._symbols = Symbols(examples, outer)
        self._numbers = [at for at, node in enumerate(region.inputs) if is_particular(node)]
        self._tensors = [at for at, each in enumerate(examples) if isinstance(each, torch.Tensor)]
        self._operands = {at for at, node in enumerate(region.inputs) if is_operand(node)}
        self._fed = sorted({*self._tensors, *self._operands})
        self._models: Models | None = None
        self._variants: list[tuple[Any, _Variant]] = []
        self._views: list[tuple[Any, Any]] = [(None, None)] * len(examples)
        operators = [name_of(node) for node in region.nodes if is_operator(node)]
        self._label = Label.of_wingrad(region.kind.value, operators)

    def __call__(self, inputs: list[Any], outer: Sizes) -> list[Any]:
        with self._label.range(), pytorch_threads():
            sizes = self._symbols.bind(inputs, outer)
            if self._models is None:
                self._models = Models([at for at in self._tensors if self._may_keep(inputs, at)])
            model = self._models.find(inputs)
            weights = model.weights(inputs)
            variant, strides = self._variant_for(inputs, sizes, weights.positions)
            arrays: list[Any] = [*map(weights.arrays.get, self._fed)]
            for place, at in variant.fed.items():
                arrays[place] = self._view(inputs, at)
            if variant.is_random:
                arrays.append(torch.randint(2**62, (2,), device="cpu").numpy())
            model = model if weights.positions else self._models.without_weights
            run = model.executables.get(variant)
            if run is None:
                run = model.executables[variant] = Executable(variant.program)
            return _as_tensors(run(arrays, sizes), strides)

    def _may_keep(self, inputs: Sequence[Any], at: int) -> bool:
        """Whether to keep what follows from an input, as it is likely to stand for many calls."""
        node, tensor = self.region.inputs[at], inputs[at]
        is_trained = tensor.requires_grad and self.region.kind is not Pass.INFERENCE
        is_fixed = node.op == "get_attr" or is_weight(tensor)
        if all(user.target is aten.embedding.default for user in node.users):
            return False  # it is read where it is, so to watch it would gain nothing
        has_one_shape = all(type(size) is int for size in example_of(node).shape)
        return is_fixed and has_one_shape and not is_trained and node not in self._written

    def _variant_for(
        self, inputs: Sequence[Any], sizes: Sizes, weights: frozenset[int]
    ) -> tuple[_Variant, Sequence[Shape | None]]:
        particulars = weights, *[repr(inputs[at]) for at in self._numbers]  # -0.0 is not 0.0
        key = tuple([number for name, number in sizes.items() if type(name) is str])
        for each, variant in self._variants:
            if each == particulars and (strides := variant.strides_at(sizes, key)) is not None:
                return variant, strides
        if len(self._variants) >= _MOST_VARIANTS and (nodes := self._variants[0][1].particular):
            raise RefusedNodesError(dict.fromkeys(nodes, "its settings keep changing"))
        translation = translate(self.region, self._symbols, inputs, sizes, weights)
        fed = {place: at for place, at in enumerate(self._fed) if at not in weights}
        variant = _Variant(translation, [*map(self._traced_strides, self.region.outputs)], fed)
        self._variants = [(particulars, variant), *self._variants[: _MOST_VARIANTS - 1]]
        return variant, variant.strides_at(sizes, key) or []

    def _traced_strides(self, node: Node) -> Shape | None:
        if node in self.region.loose:
            return None
        example = example_of(node)
        return tuple(self._symbols.dim_of(n) * example.element_size() for n in example.stride())

    def _view(self, inputs: list[Any], at: int) -> Array:
        """The same memory comes again and again, so its array is kept. That does not own it."""
        tensor = inputs[at]
        if at in self._operands:
            return np.array(tensor, np.float32)
        place: Any = tensor.const_data_ptr(), tensor.shape, tensor.stride(), tensor.is_neg()
        if (known := self._views[at])[0] != place:
            if not place[0] or place[-1]:  # zeros without memory, or a lazy negation
                tensor = inputs[at] = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
                place = None
            known = self._views[at] = place, Storage(Memory(tensor), is_shared=True).lend()
        return known[1]  # type: ignore[no-any-return]


def _as_tensors(arrays: list[Array], strides: Sequence[Shape | None]) -> list[Any]:
    """One that PyTorch sees may be written to, so it shares its memory with no other."""
    tensors: list[Any] = [None] * len(arrays)
    taken = set()
    for at in sorted(range(len(arrays)), key=lambda at: strides[at] is not None):
        array, wanted = arrays[at], strides[at]
        is_ours = storage_of(array) is None and array.flags.writeable
        if not is_ours or (wanted is None and min(array.strides, default=0) < 0):
            array = array.copy("K")
        elif array.strides != wanted and wanted is not None:
            array = _with_strides(array, wanted)
        tensor = torch.from_numpy(array)
        if wanted is not None and (tensor.const_data_ptr() in taken or array.strides != wanted):
            tensor = torch.from_numpy(_with_strides(array.copy("K"), wanted))
        taken.add(tensor.const_data_ptr())
        tensors[at] = tensor
    return tensors


def _with_strides(array: Array, strides: Shape) -> Array:
    if not array.size:
        return np.ndarray(array.shape, array.dtype, np.empty(1, array.dtype), strides=strides)
    order = order_of_strides(array.shape, strides)
    array = in_order(array, order)
    if array.strides == strides:
        return array
    return np.ndarray(array.shape, array.dtype, array.transpose(order), strides=strides)
