"""Graphs that are built by hand, from placeholders and constants."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from numbers import Integral
from typing import Any, Self

from wingrad.core.backward import grad
from wingrad.core.device import DeviceLike, as_device
from wingrad.core.dim import Dim, named_dim
from wingrad.core.dispatch import apply
from wingrad.core.dtype import DType, as_dtype, float32
from wingrad.core.mode import mode, recording
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor, wrap
from wingrad.errors import ArgumentError, GraphError
from wingrad.graph.building.builder import Builder, value_of
from wingrad.graph.building.state import GraphBuilder
from wingrad.graph.ir import Constant, Input
from wingrad.graph.program import Program
from wingrad.graph.showing.drawing import draw, inline_svg
from wingrad.graph.showing.listing import listing
from wingrad.ops.cast import CLONE
from wingrad.ops.creation import graph_of, tensor
from wingrad.ops.promotion import require_tensor


class Graph:
    """A dataflow graph. Inside `with graph:`, ops add nodes to it in place of computing.

    A `Session` runs it. `print(graph)` lists it, and `graph["name"]` is the tensor of that name.

    ```python
    with wg.Graph() as graph:
        x = wg.placeholder(("batch", 2), name="x")
        wg.identity(x.sum(1), name="sums")

    with wg.Session(graph) as session:
        assert session.run("sums", {"x": [[1, 2], [3, 4]]}).tolist() == [3, 7]
    ```
    """

    def __init__(self) -> None:
        self._builder = GraphBuilder()
        self._entered: list[ExitStack] = []

    def __enter__(self) -> Self:
        self._entered.append(ExitStack())
        self._entered[-1].enter_context(recording(self._builder))
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()

    def __getitem__(self, name: str) -> Tensor:
        return self._builder.tensor_named(name)

    def __str__(self) -> str:
        return listing(self._program())

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Write a picture: .svg, .png or .pdf with Graphviz, or .dot without."""
        draw(self._program(), path)

    def _repr_svg_(self) -> str | None:
        return inline_svg(self._program())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _program(self) -> Program:
        return self._builder.whole()


def _active_graph(needed_by: str) -> GraphBuilder:
    if not isinstance(mode.recorder, GraphBuilder):
        raise GraphError(f"{needed_by} belongs to a graph; make it inside `with wg.Graph():`")
    return mode.recorder


def _differentiable(source: Tensor) -> Tensor:
    """`source`, such that `gradients` can reach it. Unlike a leaf, it can be written to."""
    if not source.is_floating_point():
        return source
    result = wrap(source._data, source._spec)
    result._take_history(source.requires_grad_())
    return result


def checked_name(name: object, default: str) -> str:
    if name is not None and (not isinstance(name, str) or not name):
        raise ArgumentError(f"a name must be a string that is not empty, not {name!r}")
    return name or default


def placeholder(
    shape: Sequence[int | str | None],
    dtype: DType = float32,
    name: str | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """An input that each run feeds.

    A size is a number, None for any size, or a name such as "batch" for a size that must be the
    same wherever that name appears.
    """
    builder = _active_graph("a placeholder")
    origin = builder.origin(checked_name(name, "placeholder"))
    if not isinstance(shape, tuple | list):
        raise ArgumentError(
            f"the placeholder {origin} needs a shape such as (None, 3) first, not {shape!r}"
        )
    sizes = []
    for axis, size in enumerate(shape):
        if size is None or isinstance(size, str):
            sizes.append(named_dim(size or f"{origin.name}[{axis}]"))
        elif isinstance(size, Dim) or (isinstance(size, Integral) and int(size) >= 0):
            sizes.append(size if isinstance(size, Dim) else int(size))
        else:
            raise ArgumentError(
                f"the placeholder {origin} has the size {size!r}; give a whole number of at least "
                "0, None for any size, or a name"
            )
    spec = Spec(tuple(sizes), as_dtype(dtype), as_device(device))
    result = _differentiable(builder.add(Input(origin, spec, "placeholder"))[0])
    builder.placeholders[id(result)] = result, value_of(result)
    return result


def constant(
    value: Any, dtype: DType | None = None, name: str | None = None, *, device: DeviceLike = None
) -> Tensor:
    """A node that holds a copy of `value`. Outside a graph, an ordinary tensor."""
    builder = mode.recorder
    if not isinstance(builder, GraphBuilder):
        return tensor(value, dtype=dtype, device=device)
    with recording(None):
        array = tensor(value, dtype=dtype, device=device)._array()
    node = Constant(builder.origin(checked_name(name, "constant")), array)
    return _differentiable(builder.add(node)[0])


def identity(input: Tensor, name: str | None = None) -> Tensor:
    """`input` under a name, by which it can be fetched, fed and found in a drawing."""
    with graph_of(require_tensor(input, "identity")):
        result, builder = apply(CLONE, input), mode.recorder
        if isinstance(builder, Builder):
            builder.name_latest(value_of(result).node, checked_name(name, "identity"))
    return result


def name_scope(name: str) -> AbstractContextManager[None]:
    """Put `name/` before the names of the nodes that are made in this block.

    ```python
    with wg.Graph() as graph, wg.name_scope("encoder"):
        x = wg.placeholder((2,), name="x")

    assert graph["encoder/x"].shape == (2,)
    ```
    """
    builder, name = mode.recorder, checked_name(name, "scope")
    return builder.scope(name) if isinstance(builder, Builder) else nullcontext()


def gradients(
    ys: Tensor | Iterable[Tensor],
    xs: Tensor | Iterable[Tensor],
    grad_ys: Tensor | Iterable[Tensor] | None = None,
) -> list[Tensor | None]:
    """The gradient of the sum of `ys` for each of `xs`, or None where they do not depend on it.

    `grad_ys` weights the elements of `ys`. The results can be differentiated again.

    ```python
    with wg.Graph() as graph:
        x = wg.placeholder((2,))
        (slope,) = wg.gradients(x**2, [x])

    with wg.Session(graph) as session:
        assert session.run(slope, {x: [1, 3]}).tolist() == [2, 6]
    ```
    """
    outputs, inputs = _listed(ys), _listed(xs)
    with graph_of(outputs[0]) if outputs else nullcontext():
        seeds = [y.new_ones(y.shape) for y in outputs] if grad_ys is None else _listed(grad_ys)
        if len(seeds) != len(outputs):
            raise ArgumentError(f"{len(outputs)} ys need as many grad_ys, not {len(seeds)}")
        live = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
        found = grad(
            [y for y, _ in live],
            inputs,
            [seed for _, seed in live],
            create_graph=True,
            allow_unused=True,
        )
    return list(found)


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else tensors
    return [require_tensor(each, "gradients") for each in listed]
