"""Running a program on the CPU: one call into C++, whatever the sizes.

Its launches are recorded at the first call, on the program's Dims. A new size then only has those
evaluated and the arena laid out. They are recorded again for an input that lies differently in
memory, and for sizes at which a kernel would choose differently.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from wingrad.backends.cpu.kernels import pack_weight
from wingrad.backends.cpu.routine import Routine, Sized, laid_out
from wingrad.backends.cpu.views import Buffer, dense_strides, order_of_strides
from wingrad.core import observation
from wingrad.core.dim import Sizes, known, names_in
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.core.storage import private
from wingrad.errors import WingradError
from wingrad.graph.ir import Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.running.lowering import lower, require_fit, steps_and_inputs
from wingrad.graph.running.stable import StableValues, Version

_MOST_VARIANTS = 8
_MOST_SIZES = 128  # for each variant; to forget one costs microseconds


class _Variant:
    """One recording of a program's launches. No kernel checks the sizes of its `idle` nodes."""

    def __init__(
        self, routine: Routine, inputs: dict[Buffer, Value], idle: Sequence[Operation]
    ) -> None:
        self._idle = idle
        self.routine, self.sized = routine, dict[tuple[int, ...], Sized | None]()
        packings = {each.packed: each for each in routine.packings}
        self._kept = [
            (inputs[packings[each].weight if each in packings else each], packings.get(each))
            for each in routine.kept
        ]

    def at_sizes(self, key: tuple[int, ...], names: Sequence[str]) -> Sized | None:
        if len(self.sized) >= _MOST_SIZES:
            self.sized = {}
        sizes = Sizes(zip(names, key, strict=True))
        if (sized := self.routine.at_sizes(sizes)) is not None:
            require_fit(self._idle, sizes)
        return self.sized.setdefault(key, sized)

    def keep(self, version: Version, sized: Sized) -> tuple[Any, list[Array]]:
        """The native program with the weights of `version`, or None if they lie differently."""
        found = [packing and version.packed(value, packing.pack) for value, packing in self._kept]
        pairs = list(zip(self._kept, found, strict=True))
        plain = version.arrays(value for (value, _), packed in pairs if packed is None)
        arrays = []
        for (value, packing), packed in pairs:
            if packing and packed is None:
                packed = version.keep_packed(
                    value, packing.pack, pack_weight(plain[value], packing)
                )
            arrays.append(plain[value] if packed is None else packed)
        return self.routine.program.keeping(sized.native, arrays), arrays


class CpuExecutable:
    def __init__(self, program: Program) -> None:
        self._outputs = program.outputs
        self._steps, self._inputs = steps_and_inputs(program)
        self._stable = StableValues(program)
        self._stable_outputs = [value for value in program.outputs if value.node.is_stable]
        self._positions = {value: position for position, value in enumerate(program.inputs)}
        self._given = [self._positions[v] for v in self._inputs if not v.node.is_stable]
        self._computed = [*dict.fromkeys(filter(_is_computed, program.outputs))]
        self._are_all_computed = self._computed == program.outputs
        shapes = [value.spec.shape for value in self._inputs]
        named = [*names_in((*shapes,)), *(name for node in self._steps for name in node.size_names)]
        self._names = tuple(dict.fromkeys(named))
        self._variants: tuple[_Variant, ...] = ()  # the latest first

    def __call__(self, arrays: Sequence[Any], sizes: Sizes | None) -> list[Array]:
        version = self._stable.version_for(arrays)
        key = tuple([sizes[name] for name in self._names]) if sizes else ()
        results = self._run(version, [arrays[at] for at in self._given], key) if self._steps else []
        if not self._are_all_computed:
            if None not in version.bound:
                version.bound[None] = version.arrays(self._stable_outputs)
            found = dict(zip(self._computed, results, strict=True)) | version.bound[None]
            results = [
                found[v] if v in found else arrays[self._positions[v]] for v in self._outputs
            ]
        return [*map(private, results)]

    def _run(self, version: Version, given: list[Array], key: tuple[int, ...]) -> list[Array]:
        for variant in self._variants:
            if (results := self._attempt(variant, version, given, key)) is not None:
                if variant is not self._variants[0]:
                    self._put_first(variant)
                return results
        values = [value for value in self._inputs if not value.node.is_stable]
        regular = [*map(_regular, given, values)]
        if any(new is not old for new, old in zip(regular, given, strict=True)):
            return self._run(version, regular, key)
        stable = [value for value in self._inputs if value.node.is_stable]
        new = version.arrays(value for value in stable if version.strides(value) is None)
        found = {value: version.strides(value) for value in stable}
        found |= {value: array.strides for value, array in zip(values, given, strict=True)}
        sizes = Sizes(zip(self._names, key, strict=True))
        strides = {value: _strides_for(value, found[value] or (), sizes) for value in self._inputs}
        require_fit(self._steps if key else (), sizes)
        idle = _on_empty_tensors(self._steps if key else (), sizes)
        variant = _Variant(*lower(self._steps, self._computed, strides, sizes), idle)
        self._put_first(variant)
        results = self._attempt(variant, version, given, key)
        version.bound = {
            each: kept for each, kept in version.bound.copy().items() if each in self._variants
        }
        del new  # the variant has taken what it needs of them
        assert results is not None, "an input does not have the shape of its spec"
        return results

    def _attempt(
        self, variant: _Variant, version: Version, given: list[Array], key: tuple[int, ...]
    ) -> list[Array] | None:
        if not variant.routine.is_current:
            return None  # before it packs weights, which would be in another order than it reads
        try:
            sized = variant.sized.get(key) or variant.at_sizes(key, self._names)
        except (ValueError, WingradError):
            return None  # recording anew finds the node that refuses these sizes
        if sized is None:
            return None
        program, kept = version.bound.get(variant) or version.bound.setdefault(
            variant, variant.keep(version, sized)
        )
        return program and variant.routine.run(program, sized, given, kept, observation.observer)

    def _put_first(self, variant: _Variant) -> None:
        others = [each for each in self._variants if each is not variant]
        self._variants = (variant, *others[: _MOST_VARIANTS - 1])


def _is_computed(value: Value) -> bool:
    return isinstance(value.node, Operation) and not value.node.is_stable


def _on_empty_tensors(steps: Sequence[Operation], sizes: Sizes) -> list[Operation]:
    """One of each kind, since a decoder's layers all join an empty cache in the same way."""
    shapes = {node: {v.spec.shape for v in (*node.inputs, *node.outputs)} for node in steps}
    empty = {shape for shape in set().union(*shapes.values()) if 0 in sizes.of(shape)}
    kinds: dict[Hashable, Operation] = {}
    for node in steps:
        if not empty.isdisjoint(shapes[node]):
            kinds.setdefault((node.meaning, *(value.spec for value in node.inputs)), node)
    return [*kinds.values()]


def _strides_for(value: Value, in_bytes: Shape, sizes: Sizes) -> Shape:
    shape, dtype, _ = value.spec
    if known(*shape):
        return tuple([stride // dtype.itemsize for stride in in_bytes])
    return dense_strides(shape, order_of_strides(sizes.of(shape), in_bytes))


def _regular(array: Array, value: Value) -> Array:
    """`array`, or a copy if no strides on the value's Dims describe it."""
    if array.flags.c_contiguous and array.flags.aligned:
        return array
    order = order_of_strides(array.shape, array.strides)
    is_dense = known(*value.spec.shape) or array.transpose(order).flags.c_contiguous
    return array if is_dense and array.flags.aligned else laid_out(array, order)


def arena_bytes(program: Program) -> int:
    """For a program without Dims, whose inputs lie row by row."""
    steps, inputs = steps_and_inputs(program)
    strides = {value: dense_strides(value.spec.shape) for value in inputs}
    outputs = [*filter(_is_computed, program.outputs)]
    sized = lower(steps, outputs, strides, Sizes())[0].at_sizes(Sizes())
    return sized.native.arena_bytes if sized else 0
