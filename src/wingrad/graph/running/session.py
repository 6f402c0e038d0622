"""Session: runs the part of a graph that the fetches need."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any, Self

from wingrad.core.device_array import on_host
from wingrad.core.dim import name_of, named_dim
from wingrad.core.mode import Symbol, recording
from wingrad.core.op import Array
from wingrad.core.tensor import Tensor
from wingrad.errors import GraphError
from wingrad.graph.building.builder import value_of
from wingrad.graph.building.explicit import Graph
from wingrad.graph.building.state import Action, GraphBuilder, Needs
from wingrad.graph.ir import Input, Value, ancestors
from wingrad.graph.nested import flatten, unflatten
from wingrad.graph.running.compiling import Compiled, Options
from wingrad.graph.running.feeds import as_feed, fed_specs, named_sizes
from wingrad.ops.writes import store

# A session keeps this many programs: one for each choice of fetches and feeds.
_MOST_PROGRAMS = 32

Values = tuple[Value, ...]


class Session:
    """Runs a graph. Several threads may share one.

    optimize: False runs the nodes as they were built.
    check_nan: stop at the first node that makes a NaN, and name it and its source line.

    ```python
    with wg.Graph() as graph:
        x = wg.placeholder((None,))
        fetches = {"least": x.min(), "total": x.sum()}

    with wg.Session(graph) as session:
        assert session.run(fetches, {x: [3, 1, 2]}) == {"least": 1, "total": 6}
    ```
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
            sizes = named_sizes(feeds)
            run, needs, dims = self._compile(values, tuple(feeds), self._builder.revision)
            sizes.of(dims)  # which says if no feed gives one of them
            with self._builder.turns.lock if needs.updates else nullcontext():
                self._builder.check_optimizers(needs)
                arrays = run([*feeds.values(), *map(self._builder.supply, needs.inputs)], sizes)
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
    builder: GraphBuilder, options: Options, fetches: Values, fed: Values, revision: int
) -> tuple[Compiled, Needs, tuple[int, ...]]:
    """What runs at any sizes, what it needs of the graph's state, and the Dims that it reads."""
    needs = _needs(builder, fetches, fed)
    if missing := [value for value in needs.inputs if value.node.kind == "placeholder"]:
        listed = "; ".join(f"{value.node.origin}, a {value.spec}" for value in missing)
        raise GraphError(f"the fetches need a feed for the placeholder {listed}")
    pairs = zip(fed, fed_specs(fed), strict=True)
    inputs = {value: Input(value.node.origin, spec, "feed").output for value, spec in pairs}
    written = {id(update.target) for update in needs.updates}
    for value in needs.inputs:
        is_stable = value in builder.reads and id(builder.reads[value]) not in written
        inputs[value] = Input(value.node.origin, value.spec, value.node.kind, is_stable).output
    program = builder.program(inputs, fetches, needs, None)
    names = {name for node in program.nodes for name in node.size_names}
    names.difference_update(*(node.defines for node in program.nodes))
    return options.compile(program), needs, tuple(map(named_dim, sorted(names)))


def _needs(builder: GraphBuilder, fetches: Values, fed: Values) -> Needs:
    """Those of the fetches, and of the nodes that define their sizes."""
    given, needs = set(fed), builder.needs(fetches, set(fed))
    bound = {name_of(size) for value in fed for size in value.spec.shape}
    nodes = ancestors([*fetches, *needs.updated], given, bound) if builder.definers else []
    definers = [node.output for node in nodes if node.defines]
    return builder.needs([*fetches, *definers], given) if definers else needs
