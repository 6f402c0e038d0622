"""Session: runs the part of a graph that the fetches need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any, Self

from wingrad.core.device_array import on_host
from wingrad.core.mode import Symbol, recording
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import GraphError
from wingrad.graph.building.builder import value_of
from wingrad.graph.building.explicit import Graph
from wingrad.graph.building.state import Action, GraphBuilder, Needs
from wingrad.graph.ir import Input, Value
from wingrad.graph.nested import flatten, unflatten
from wingrad.graph.running.compiling import Compiled, Options
from wingrad.graph.running.feeds import as_feed, named_sizes
from wingrad.ops.writes import store

# A session keeps this many programs: one for each choice of fetches, feeds and their shapes.
_MOST_PROGRAMS = 32

Values = tuple[Value, ...]


class Session:
    """Runs a graph. Several threads may share one.

    optimize: False runs the nodes as they were built.
    check_nan: stop at the first node that makes a NaN, and name it and its source line.
    """

    def __init__(self, graph: Graph, *, optimize: bool = True, check_nan: bool = False) -> None:
        if not isinstance(graph, Graph):
            raise GraphError(f"a Session runs a wg.Graph, not a {type(graph).__name__}")
        self.graph = graph
        self._builder, self._is_closed = graph._builder, False
        self._compile = lru_cache(_MOST_PROGRAMS)(
            partial(_compile, self._builder, Options(optimize, check_nan))
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the compiled programs and their memory. Variables keep their values."""
        self._is_closed = True
        self._compile.cache_clear()

    def run(self, fetches: Any, feed_dict: Mapping[Tensor | str, Any] | None = None) -> Any:
        """Compute `fetches`, a tensor or a name, or lists, tuples and dicts of them.

        Returns NumPy arrays in the same containers. A variable is fetched as the run leaves it.
        `feed_dict` gives values to the placeholders that the fetches need, or to any other tensor.
        """
        leaves, structure = flatten(fetches)
        values = tuple(self._value(leaf, "fetch") for leaf in leaves)
        if self._is_closed:
            names = ", ".join(repr(value.name) for value in values)
            raise GraphError(f"cannot run {names}: this Session is closed; open a new one")
        with recording(None):
            feeds = self._feeds({} if feed_dict is None else feed_dict)
            shapes = tuple(array.shape for array in feeds.values())
            run, needs = self._compile(values, tuple(feeds), shapes, self._builder.revision)
            with self._builder.turns.lock if needs.updates else nullcontext():
                self._builder.check_optimizers(needs)
                arrays = run([*feeds.values(), *map(self._builder.supply, needs.inputs)])
                for update, array in zip(needs.updates, arrays[len(values) :], strict=True):
                    store(update.target, array)
        results = [
            None if isinstance(value.node, Action) else on_host(array).copy(order="C")
            for value, array in zip(values, arrays, strict=False)
        ]
        return unflatten(structure, results)

    def _value(self, given: Any, role: str) -> Value:
        tensor = self.graph[given] if isinstance(given, str) else given
        if not isinstance(tensor, Tensor):
            hint = "; wg.gradients gives None where nothing depends on it" if given is None else ""
            raise GraphError(f"cannot {role} {given!r}: give a tensor or its name{hint}")
        if not isinstance(tensor._data, Symbol) and not self._builder.has_twin(tensor):
            raise GraphError(
                f"cannot {role} {tensor.name or tensor._spec!s}: it is not in this graph; "
                "was it computed outside `with graph:`?"
            )
        return value_of(self._builder.twin(tensor))

    def _feeds(self, feed_dict: Mapping[Tensor | str, Any]) -> dict[Value, Array]:
        if not isinstance(feed_dict, Mapping):
            raise GraphError(f"the feeds must be a dict, not a {type(feed_dict).__name__}")
        feeds: dict[Value, Array] = {}
        for key, given in feed_dict.items():
            placeholder = self._builder.placeholders.get(id(key))
            value = placeholder[1] if placeholder else self._value(key, "feed")
            if value in feeds:
                raise GraphError(f"{value.node.origin} is fed twice")
            reads = self._builder.reads
            same = [v for v in reads if reads[v] is reads[value]] if value in reads else [value]
            feeds |= dict.fromkeys(same, as_feed(given, value))
        return feeds


def _compile(
    builder: GraphBuilder,
    options: Options,
    fetches: Values,
    fed: Values,
    shapes: Sequence[Shape],
    revision: int,
) -> tuple[Compiled, Needs]:
    needs = builder.needs(fetches, set(fed))
    if missing := [value for value in needs.inputs if value.node.kind == "placeholder"]:
        listed = "; ".join(f"{value.node.origin}, a {value.spec}" for value in missing)
        raise GraphError(f"the fetches need a feed for the placeholder {listed}")
    sizes = named_sizes(fed, shapes)
    inputs = {
        value: Input(value.node.origin, value.spec.with_shape(shape), "feed").output
        for value, shape in zip(fed, shapes, strict=True)
    }
    written = {id(update.target) for update in needs.updates}
    for value in needs.inputs:
        is_stable = value in builder.reads and id(builder.reads[value]) not in written
        inputs[value] = Input(value.node.origin, value.spec, value.node.kind, is_stable).output
    return options.compile(builder.program(inputs, fetches, needs, sizes)), needs
