"""Which operators treat each token of a `(batch, length, features)` tensor on its own."""

from __future__ import annotations

import operator
from collections.abc import Set
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from wingrad.interop.aten import stand_ins
from wingrad.interop.aten.nodes import arguments_of, example_of, tensors_in
from wingrad.interop.aten.registry import aten
from wingrad.interop.tensors import dense_order, hint, is_served

END = 2**63 - 1  # of a slice that has none
RESHAPES = (aten.view.default, aten._unsafe_view.default)
PRODUCTS = {aten.mm.default: 0, aten.addmm.default: 1}  # with the positions of their tokens

_COPIES = (aten.alias.default, aten.clone.default, aten.detach.default)
_PICKS = (aten.select.int, aten.slice.Tensor)
_SPREADS = (aten.select_backward.default, aten.slice_backward.default)
# Where the first operand is zero, so is the result.
_LINEAR = (
    *_COPIES,
    *RESHAPES,
    aten.div.Tensor,
    aten.gelu_backward.default,
    aten.mm.default,
    aten.native_dropout_backward.default,
    aten.neg.default,
    aten.silu_backward.default,
    aten.threshold_backward.default,
    operator.getitem,
    stand_ins.layer_norm_backward,
)


class Span(NamedTuple):
    """The same few tokens of every sequence. A tensor may have its first two axes as one."""

    batch: str  # these three are the texts of sizes, since to compare symbolic ones adds a guard
    length: str
    rows: str
    start: int
    stop: int
    width: int

    @classmethod
    def of(cls, node: Node) -> Span | None:
        """That which the node picks from a tensor, or spreads among zeros."""
        if node.target not in (*_PICKS, *_SPREADS):
            return None
        result, operand = example_of(node), example_of(node.args[0])
        whole, part = (result, operand) if is_spread(node) else (operand, result)
        if whole.ndim != 3 or free_unbacked_symbols(whole):
            return None
        given = arguments_of(node)
        start = given["index"] if "index" in given else given["start"] or 0
        if type(start) is not int or given["dim"] not in (1, -2) or given.get("step", 1) != 1:
            return None
        stop, width = (start + 1 or END, 1) if "index" in given else (given["end"], part.shape[1])
        batch, length, _ = whole.shape
        if isinstance(stop, Node) or type(width) is not int or not 0 < 2 * width <= hint(length):
            return None
        stop = END if stop is None else stop
        return cls(str(batch), str(length), str(batch * length), start, stop, width)

    def lies_in(self, value: Any) -> bool:
        example = example_of(value) if isinstance(value, Node) else None
        if not isinstance(example, torch.Tensor) or not is_served(example):
            return False
        *leading, features = example.shape or [None]
        has_tokens = [*map(str, leading)] in ([self.batch, self.length], [self.rows])
        return has_tokens and type(features) is int and features > 0

    def operands(self, node: Node) -> list[int]:
        """The positions of those that have tokens, if a result's token follows from theirs."""
        if node.target is operator.getitem:
            return [0] if self._is_plain(node) and self.operands(node.args[0]) else []
        results = tensors_in(example_of(node))
        if node.op != "call_function" or not results or not _is_contiguous(results[0]):
            return []
        positions = self._candidates(node, results[0])
        return positions if all(self.lies_in(node.args[at]) for at in positions) else []

    def _is_plain(self, node: Node) -> bool:
        is_total = node.args[0].target is stand_ins.layer_norm_backward and node.args[1]
        return not is_total and self.lies_in(node) and _is_contiguous(example_of(node))

    def _candidates(self, node: Node, result: torch.Tensor) -> list[int]:
        target, args = node.target, node.args
        if any(isinstance(each, Node) for each in node.kwargs.values()):
            return []
        if target in (*_COPIES, aten.native_dropout.default) or is_whole_slice(node):
            return [0]
        if target in RESHAPES:
            return [0] if self.lies_in(node) else []
        if target is aten.native_layer_norm.default:
            return [0] if len(args[1]) == 1 else []
        if target is stand_ins.layer_norm_backward:
            return [0, 1] if len(args[2]) == 1 and args[-1][0] else []
        if target is aten.mean.dim:
            return [0] if args[1:] in (([-1], True), ([result.ndim - 1], True)) else []
        if target in PRODUCTS:
            has_one_bias = target is aten.mm.default or example_of(args[0]).ndim < 2
            return [PRODUCTS[target]] if has_one_bias and self.lies_in(node) else []
        if not _is_pointwise(target) or not self.lies_in(node):
            return []
        positions = [at for at, each in enumerate(args) if _varies_by_token(each)]
        are_aligned = all(example_of(args[at]).ndim == result.ndim for at in positions)
        return positions if are_aligned else []

    def keeps_zeros(self, node: Node, zeros: Set[Node]) -> bool:
        """Whether its result is zero at the other tokens, given that the values in `zeros` are."""
        positions = self.operands(node)
        found = [at in positions and each in zeros for at, each in enumerate(node.args[:2])]
        if node.target in (aten.add.Tensor, aten.sub.Tensor):
            return all(found)
        if node.target is aten.mul.Tensor:
            return any(found)
        return (node.target in _LINEAR or is_whole_slice(node)) and found[0]

    def is_sum(self, node: Node) -> bool:
        """Whether it adds up all tokens, as for the gradient of a bias."""
        if node.target is not aten.sum.dim_IntList or not self.lies_in(node.args[0]):
            return False
        rank = example_of(node.args[0]).ndim
        return {axis % rank for axis in node.args[1] or ()} == {*range(rank - 1)}

    def is_outer_product(self, node: Node) -> bool:
        """Whether it is `a.T @ b`, which adds up all tokens for the gradient of a weight."""
        if node.target is not aten.mm.default or node.args[0].target is not aten.t.default:
            return False
        return self.lies_in(node.args[0].args[0]) and self.lies_in(node.args[1])


def is_spread(node: Node) -> bool:
    return node.target in _SPREADS


def is_whole_slice(node: Node) -> bool:
    """As the `:` of `x[:, 0]` leaves, and its gradient."""
    is_slice = node.target in (aten.slice.Tensor, aten.slice_backward.default)
    return is_slice and str(example_of(node).shape) == str(example_of(node.args[0]).shape)


def _is_contiguous(tensor: torch.Tensor) -> bool:
    return is_served(tensor) and dense_order(tensor) == tuple(range(tensor.ndim))


def _is_pointwise(target: Any) -> bool:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return False
    return torch.Tag.pointwise in target.tags or target in _LINEAR


def _varies_by_token(argument: Any) -> bool:
    example = example_of(argument) if isinstance(argument, Node) else None
    return isinstance(example, torch.Tensor) and example.ndim > 1 and str(example.shape[-2]) != "1"
