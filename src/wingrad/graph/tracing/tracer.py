"""The recorder of one call. It jumps over built-in layers that an earlier call has recorded."""

from __future__ import annotations

from typing import Any

from wingrad.core.dim import Sizes
from wingrad.core.mode import mode
from wingrad.core.precision import current_conv_algorithm
from wingrad.core.tape import Edge, edge_of, tick
from wingrad.core.tensor import Tensor
from wingrad.graph.tracing.built_in import BuiltInTest
from wingrad.graph.tracing.capturer import Capturer
from wingrad.graph.tracing.folds import LayerTape, Leaves
from wingrad.graph.tracing.recording import Event, Recordings
from wingrad.graph.tracing.spans import Span, earlier_reads
from wingrad.graph.tracing.twins import Twin, TwinCell


class Tracer(Capturer):
    def __init__(
        self, recordings: Recordings, repeats_python: bool = True, sizes: Sizes | None = None
    ) -> None:
        super().__init__(recordings, repeats_python, sizes)
        self.layers: list[Any] = []  # the outermost ones that were called, if Python is skipped
        self._tests = recordings.tests
        self._unskippable = 0  # layers that are not Wingrad's, and other Python that must run
        self._leaves = Leaves(lambda position: self.twin(self.feeds[position]))

    def unskippable(self) -> None:
        self._unskippable += 1

    def called_in_body(self, layer: Any) -> None:
        if not self.repeats_python:
            self.layers.append(layer)

    def call_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not layer._is_built_in:
            self._unskippable += 1
        elif self.repeats_python and not (kwargs or self.changed_twins or mode.journal):
            key: list[Any] = [current_conv_algorithm()]
            edges = []
            for each in args:
                if not isinstance(each, Tensor):
                    return self._run_layer(layer, args, kwargs)
                twin = each if each._call is self._tag else self.twin(each)
                key += twin._data, twin._strides, twin._requires_grad, twin._edge is None
                key.append(twin is each and each._alias is None)
                edges.append(edge_of(twin))
            cursor = self.cursor
            span = cursor.spans.get((cursor.position, mode.grad_enabled))
            if span is None or (weights := span.new_feeds(layer, key, self._twins)) is None:
                return self._record_span(layer, args, key, edges)
            if weights:
                self.feeds += weights
                self._jumped.append(span)
            cursor.position = span.end
            if span.fresh_count:
                self._take_sizes_of(span)
            result = args[0] if span.is_in_place else self._result_of(span)
            result._data = span.result
            if span.tape is not None:
                result._take_edge(span.tape.folded(edges, self._leaves))
            return result
        if not self.repeats_python and all(type(scope) is str for scope in self._scopes):
            self.layers.append(layer)
        return self._run_layer(layer, args, kwargs)

    def _run_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._scopes.append(layer)
        try:
            return layer._call_impl(*args, **kwargs)
        finally:
            self._scopes.pop()

    def _take_sizes_of(self, span: Span) -> None:
        self.fresh_names.count = span.fresh_count
        self.guards.update(span.guards)
        for node in span.definers:
            self.note_definitions(node)

    def _result_of(self, span: Span) -> Tensor:
        result = self._placeholder(span.result)
        if span.strides:
            result._strides = span.strides
        return result

    def _record_span(
        self, layer: Any, args: tuple[Tensor, ...], key: list[Any], edges: list[Edge | None]
    ) -> Any:
        cursor, twins = self.cursor, [self.twin(each) for each in args]
        start, fed, unskippable, since = cursor.position, len(self.feeds), self._unskippable, tick()
        values = [each._data for each in twins]
        result = self._run_layer(layer, args, {})
        if (
            self.has_measured
            or unskippable != self._unskippable
            or self.changed_twins
            or self.equal_counts
        ):
            return result
        is_in_place = len(args) == 1 and result is args[0] is twins[0] and result._alias is None
        if not (is_in_place or self._is_new(result, twins, values)):
            return result
        if (stamp := self._tests.setdefault(layer, BuiltInTest()).stamp_of(layer)) is None:
            return result
        earlier = earlier_reads(cursor.entries, start, cursor.position, set(values))
        if earlier is None:
            return result
        own = [each for each in cursor.entries[start : cursor.position] if each.kind is Event.HELD]
        span = Span(layer, stamp, key, own, earlier, result)
        span.end, span.is_in_place = cursor.position, is_in_place
        span.fresh_count, span.guards = self.fresh_names.count, self.guards.copy()
        span.definers = [value.node for value in self.definers.values()]
        span.feeds = {id(e.inputs()): (at, e.outputs[0]) for at, e in enumerate(own, fed)}
        if mode.grad_enabled and result._requires_grad:
            span.tape = LayerTape.behind(result, edges, [each._spec for each in twins], since)
            if span.tape is None:
                return result
        cursor.spans[start, mode.grad_enabled] = span
        if is_in_place:
            return result
        alone = self._result_of(span)  # as a call that skips gets it
        alone._take_history(result)
        return alone

    def _is_new(self, result: object, twins: list[Tensor], values: list[Any]) -> bool:
        """Whether a layer has left its arguments as they were, and `result` shares with nothing."""
        if type(result) is not Tensor or result._call is not self._tag:
            return False
        if any(each is result for each in twins) or [each._data for each in twins] != values:
            return False
        if (alias := result._alias) is None:
            return True
        if result._requires_grad and alias.base is not None:
            return False  # a later write would take its history from the base
        owner = alias.cell.owner and alias.cell.owner()
        is_given = any(each._alias and each._alias.cell is alias.cell for each in twins)
        return not (is_given or isinstance(owner, Twin) or isinstance(alias.cell, TwinCell))

    def close(self) -> None:
        self._leaves.close(self._twins.values())
        super().close()
