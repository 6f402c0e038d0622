"""What a converted model takes and returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wingrad.core.device import Device
from wingrad.core.dim import Sizes, named_dim
from wingrad.core.dtype import DType
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError
from wingrad.graph.nested import flatten, unflatten
from wingrad.interop.converting.body import Slot
from wingrad.ops.creation import tensor


class Port(NamedTuple):
    """A tensor among the inputs. A size that may vary has a name, which equal ones share."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]

    def take(self, given: Any, device: Device, casts: Mapping[DType, DType]) -> Tensor:
        """`casts` has the dtype that the weights now have, by the one that they had."""
        if not isinstance(given, Tensor):
            if not hasattr(given, "__array__"):
                kind = type(given).__name__
                raise ArgumentError(f"the input {self.name} must be a tensor, not {kind}")
            given = given.detach() if hasattr(given, "detach") else given  # PyTorch's
            given = tensor(np.asarray(given), device=device)
        # A mask of bools means something else than one of floats.
        if given.dtype.kind is not self.dtype.kind:
            raise DTypeError(
                f"the input {self.name} is {given.dtype.name}, but its example was "
                f"{self.dtype.name}; cast it, or convert the model with such an example"
            )
        return given.to(casts.get(self.dtype, self.dtype))  # type: ignore[no-any-return]

    def free_shape(self, shape: Shape, sizes: Sizes) -> Shape:
        """`shape` with a Dim for each size that may vary, which `sizes` then holds.

        A first size of 0 or 1 stays a number: it is most often a batch that never changes.
        """
        result = list(shape)
        for axis, (name, size) in enumerate(zip(self.shape, shape, strict=False)):
            is_free = isinstance(name, str) and (size > 1 or axis > 0)
            if is_free and sizes.setdefault(str(name), size) == size:
                result[axis] = named_dim(name)
        return tuple(result)


def tensors_of(name: str, example: Any, given: Any) -> Iterator[Any]:
    """What an argument has in the places of its example's slots. The rest must be the same."""
    if isinstance(example, Slot):
        yield given
    elif isinstance(example, Mapping):
        if not isinstance(given, Mapping) or given.keys() != example.keys():
            raise ArgumentError(f"{name} must be a dict with the keys {list(example)}")
        for key, each in example.items():
            yield from tensors_of(f"{name}[{key!r}]", each, given[key])
    elif isinstance(example, list | tuple):
        if not isinstance(given, list | tuple) or len(given) != len(example):
            raise ArgumentError(f"{name} must be a list or a tuple of {len(example)}")
        for index, each in enumerate(example):
            yield from tensors_of(f"{name}[{index}]", each, given[index])
    elif hasattr(given, "shape") or given != example:
        raise ArgumentError(
            f"the model was converted for {name}={example!r}, not {given!r:.40}; convert it again "
            "with such an example"
        )


def has_slots(tree: Any) -> bool:
    if isinstance(tree, Mapping | list | tuple):
        return any(map(has_slots, tree.values() if isinstance(tree, Mapping) else tree))
    return isinstance(tree, Slot)


def filled(outputs: Any, values: Mapping[Any, Any]) -> Any:
    """`outputs` with a value in the place of each slot."""
    leaves, structure = flatten(outputs)
    return unflatten(structure, [values[x.key] if isinstance(x, Slot) else x for x in leaves])


@dataclass(init=False, repr=False, eq=False)  # so that traces and exports look inside
class Outputs(Mapping[str, Any]):
    """For a dataclass of results, such as transformers': `y.logits`, `y["logits"]`, `y[0]`."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the model gives {list(vars(self))}, and no {name!r}")

    def __getitem__(self, key: str | int | slice) -> Any:
        return vars(self)[key] if isinstance(key, str) else tuple(self.values())[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"Outputs({', '.join(f'{name}={value!r}' for name, value in self.items())})"
