"""Computing only the tokens that are read.

A classifier reads one token of a Transformer's result, and so does a language model that picks its
next word. All that follows the last attention is then needed for that token alone, and all its
gradients are zero at the others. That is three quarters of a block, forward and backward.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from wingrad.interop.aten.nodes import example_of, is_view, name_of
from wingrad.interop.aten.registry import aten
from wingrad.interop.compiling.tokens import PRODUCTS, RESHAPES, Span, is_spread, is_whole_slice


def narrow_to_read_tokens(graph: Graph) -> None:
    if any(name_of(node).startswith("as_strided") for node in graph.nodes):
        return  # it can read beyond a slice
    spans = defaultdict[Span, list[Node]](list)
    for node in graph.nodes:
        if span := Span.of(node):
            spans[span].append(node)
    if spans:
        graph.eliminate_dead_code()
    for span, seeds in spans.items():
        reach = _Reach(span, [node for node in seeds if not node._erased])
        has_products = any(node.target in PRODUCTS for node in reach.members)
        if has_products and (sizes := _sizes_for(span, before=min(reach.members))):
            _Twins(span, *sizes).replace(reach.members, reach.totals)


def _sizes_for(span: Span, before: Node) -> list[int | Node]:
    """The batch size and the length as arguments, or nothing if no node has one of them yet."""
    sizes: dict[str, int | Node] = {each: int(each) for each in span[:2] if each.isdigit()}
    for node in takewhile(lambda each: each is not before, before.graph.nodes):
        if isinstance(example_of(node), torch.SymInt):
            sizes.setdefault(str(example_of(node)), node)
    return [sizes[span.batch], sizes[span.length]] if sizes.keys() >= {*span[:2]} else []


class _Reach:
    """The nodes that can do with a span, found from the `seeds` that pick it or spread it.

    members: their other tokens are zero, or no one reads them.
    totals: sums over all tokens, of which only the span's are not zero.
    """

    def __init__(self, span: Span, seeds: list[Node]) -> None:
        self._span, self._seeds = span, {*seeds}
        self._zeros = self._zero_elsewhere(filter(is_spread, seeds))
        self.totals = {total for node in self._zeros for total in self._totals_of(node)}
        self.members = {*self._zeros}
        self._add_unread_elsewhere([*seeds, *self._zeros, *self.totals])

    def _zero_elsewhere(self, spreads: Iterable[Node]) -> set[Node]:
        waiting = [each for each in spreads if self._span.lies_in(each)]
        zeros = {*waiting}
        while waiting:
            for user in waiting.pop().users:
                if user not in zeros and self._span.keeps_zeros(user, zeros):
                    zeros.add(user)
                    waiting.append(user)
        return zeros

    def _totals_of(self, zero: Node) -> list[Node]:
        if isinstance(example_of(zero), list | tuple):  # a layer norm's gradients
            return [part for part in zero.users if part.args[1]]
        readers = [user for each in (zero, *_transposes_of(zero)) for user in each.users]
        products = [p for p in filter(self._span.is_outer_product, readers) if zero in _factors(p)]
        return [*filter(self._span.is_sum, zero.users), *products]

    def _add_unread_elsewhere(self, readers: list[Node]) -> None:
        waiting = [value for node in readers for value in self._tokens_read_by(node)]
        while waiting:
            node = waiting.pop()
            if node in self.members or node in self.totals or not self._span.operands(node):
                continue
            parts = [*node.users] if isinstance(example_of(node), list | tuple) else []
            if all(map(self._is_read_in_span, parts or [node])):
                # A part of a result can have a twin only together with the rest.
                self.members.update([] if node.target is operator.getitem else [node, *parts])
                waiting += self._tokens_read_by(node)

    def _tokens_read_by(self, node: Node) -> list[Node]:
        if node in self.totals and node.target is aten.mm.default:
            return _factors(node)
        if node in self._seeds or node in self.totals:
            return [] if is_spread(node) else [node.args[0]]
        return [node.args[at] for at in self._span.operands(node)]

    def _is_read_in_span(self, value: Node) -> bool:
        return all(self._reads_only_span(user, value) for user in value.users)

    def _reads_only_span(self, user: Node, value: Node) -> bool:
        if user.target is aten.t.default:
            return all(each in self.totals and each.args[1] is not user for each in user.users)
        if user in self.members or user in self._seeds or user in self.totals:
            return self._tokens_read_by(user).count(value) >= [*user.args].count(value)
        return False


def _transposes_of(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is aten.t.default]


def _factors(outer_product: Node) -> list[Node]:
    return [outer_product.args[0].args[0], outer_product.args[1]]


class _Twins:
    """Nodes that hold only the span. What else reads an original finds zeros around its twin."""

    def __init__(self, span: Span, batch: int | Node, length: int | Node) -> None:
        self._span, self._sizes, self._twins = span, [batch, length], dict[Node, Node]()

    def replace(self, members: set[Node], totals: set[Node]) -> None:
        for node in sorted(members | totals):
            self._original = node
            if node in members:
                self._twins[node] = self._twin(node)
            else:
                node.replace_all_uses_with(self._total(node))
        for node in sorted(members | totals, reverse=True):
            self._original = node
            for unused in [each for each in _transposes_of(node) if not each.users]:
                node.graph.erase_node(unused)
            if node.users and is_view(node):
                continue  # it stays an alias of its base
            if node.users:
                node.replace_all_uses_with(self._widened(node))
            node.graph.erase_node(node)

    def _twin(self, node: Node) -> Node:
        first = node.args[0]
        if is_whole_slice(node):
            return self._narrowed(first)
        if is_spread(node):
            is_one_token = example_of(first).ndim == 2
            return self._add(aten.unsqueeze.default, first, 1) if is_one_token else first
        if node.target in RESHAPES:
            return self._with_rank_of(node, self._narrowed(first))
        args = [*node.args]
        for at in self._span.operands(node):
            args[at] = self._narrowed(args[at])
        return self._add(node.target, *args, **node.kwargs)

    def _total(self, node: Node) -> Node:
        if node.target is aten.mm.default:
            left, right = map(self._narrowed, _factors(node))
            return self._add(node.target, self._add(aten.t.default, left), right)
        return self._add(node.target, self._narrowed(node.args[0]), *node.args[1:], **node.kwargs)

    def _narrowed(self, value: Node) -> Node:
        if value in self._twins:
            return self._twins[value]
        whole = self._add(aten.view.default, value, [*self._sizes, example_of(value).shape[-1]])
        part = self._add(aten.slice.Tensor, whole, 1, self._span.start, self._span.stop)
        return self._with_rank_of(value, part)

    def _widened(self, node: Node) -> Node:
        features, span = example_of(node).shape[-1], self._span
        part = self._add(aten.view.default, self._twins[node], [-1, span.width, features])
        shape = [*self._sizes, features]
        whole = self._add(aten.slice_backward.default, part, shape, 1, span.start, span.stop, 1)
        is_flat = example_of(node).ndim == 2
        return self._add(aten.view.default, whole, [-1, features]) if is_flat else whole

    def _with_rank_of(self, like: Node, part: Node) -> Node:
        *leading, features = example_of(like).shape
        shape = [-1, features] if len(leading) == 1 else [-1, self._span.width, features]
        dense = self._add(aten.clone.default, part, memory_format=torch.contiguous_format)
        return self._add(aten.view.default, dense, shape)

    def _add(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """A node in the place and in the pass of the original."""
        original = self._original
        with original.graph.inserting_before(original):
            node = original.graph.call_function(target, args, kwargs)
        node.meta = {key: each for key, each in original.meta.items() if key != "tensor_meta"}
        examples = map_arg(args, example_of)
        with detect_fake_mode(examples), enable_python_dispatcher():
            node.meta["val"] = target(*examples, **kwargs)
        return node
