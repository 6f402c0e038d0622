"""The recorder of one call. It jumps over built-in layers that an earlier call has recorded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from wingrad.core.mode import mode
from wingrad.core.revision import Stamp
from wingrad.core.tensor import Tensor
from wingrad.errors import UntraceableError
from wingrad.graph.tracing.capturer import Capturer
from wingrad.graph.tracing.recording import Event, Recordings
from wingrad.graph.tracing.spans import Span, is_self_contained
from wingrad.graph.tracing.twins import Twin, TwinCell
from wingrad.ops.convolution import current_conv_algorithm


class Tracer(Capturer):
    def __init__(self, recordings: Recordings, repeats_python: bool = True) -> None:
        super().__init__(recordings, repeats_python)
        self.layers: list[Any] = []  # the outermost ones that were called, if Python is skipped
        self.run_so_far: Callable[[], None] | None = None  # after which ops run eagerly
        self._other_layers = 0  # calls of layers that are not Wingrad's

    def call_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not layer._is_built_in:
            self._other_layers += 1
        elif self.repeats_python and not (mode.grad_enabled or kwargs or self.changed_twins):
            key: list[Any] = [current_conv_algorithm()]
            for each in args:
                if not isinstance(each, Tensor):
                    return self._run_layer(layer, args, kwargs)
                twin = each if each._call is self._tag else self.twin(each)
                key += twin._data, twin._strides, twin is each and each._alias is None
            cursor = self.cursor
            span = cursor.spans.get(cursor.position)
            if span is None or (weights := span.weights_for(layer, key)) is None:
                return self._record_span(layer, args, key)
            if weights:
                self.feeds += weights
                self._skipped.update(span.positions)
            cursor.position = span.end
            if span.is_in_place:
                args[0]._data = span.result
                return args[0]
            return self._result_of(span)
        if not self.repeats_python and all(type(scope) is str for scope in self._scopes):
            self.layers.append(layer)
        return self._run_layer(layer, args, kwargs)

    def _run_layer(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._scopes.append(layer)
        try:
            return layer._call_impl(*args, **kwargs)
        except UntraceableError:
            if self.run_so_far is None:
                raise
        finally:
            self._scopes.pop()
        # To start the whole function again would repeat what its Python has done.
        self.run_so_far()
        return layer(*args, **kwargs)

    def _result_of(self, span: Span) -> Tensor:
        result = self._placeholder(span.result)
        if span.strides:
            result._strides = span.strides
        return result

    def _record_span(self, layer: Any, args: tuple[Tensor, ...], key: list[Any]) -> Any:
        start, fed, others = self.cursor.position, len(self.feeds), self._other_layers
        result = self._run_layer(layer, args, {})
        is_plain = others == self._other_layers and not (self.changed_twins or self.equal_counts)
        if not is_plain:
            return result
        is_in_place = len(args) == 1 and result is args[0] and key[3] and result._alias is None
        if not ((is_in_place or self._is_new(result, args, key)) and layer._is_wholly_built_in()):
            return result
        entries = self.cursor.entries[start : self.cursor.position]
        held = (e.outputs for e in self.cursor.entries[:start] if e.kind is Event.HELD)
        if not is_self_contained(entries, set(key[1::3]).union(*held)):
            return result
        span = Span(layer, key, Stamp([*layer.modules()]), entries, result)
        span.end, span.is_in_place = self.cursor.position, is_in_place
        span.positions = {id(each): at for at, each in enumerate(self.feeds[fed:], fed)}
        self.cursor.spans[start] = span
        return result if is_in_place else self._result_of(span)  # as a call that skips gets it

    def _is_new(self, result: object, args: tuple[Tensor, ...], key: list[Any]) -> bool:
        """Whether a layer has left its arguments as they were, and `result` shares with nothing."""
        if type(result) is not Tensor or result._call is not self._tag:
            return False
        twins = [self.twin(each) for each in args]
        if any(each is result for each in twins) or [each._data for each in twins] != key[1::3]:
            return False
        if (alias := result._alias) is None:
            return True
        owner = alias.cell.owner and alias.cell.owner()
        is_given = any(each._alias and each._alias.cell is alias.cell for each in twins)
        return not (is_given or isinstance(owner, Twin) or isinstance(alias.cell, TwinCell))
