"""Attention, which PyTorch would spell out in products and a softmax whenever it has dropout.

While a graph is traced, `scaled_dot_product_attention` becomes an operator of Wingrad's own, with
a backward operator that needs no scores.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from wingrad.core.dispatch import apply, apply_multi
from wingrad.core.tensor import Tensor
from wingrad.graph.passes.rewrites.shapes import inverse
from wingrad.interop.aten.registry import aten, lowers
from wingrad.interop.aten.whole import eagerly, trace_as
from wingrad.interop.tensors import dense_order
from wingrad.ops.attention import ATTENTION, ATTENTION_GRAD, CAUSAL, EVERY_KEY, attributes_of

_ATTENTION = aten.scaled_dot_product_attention.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# After the mask come the random numbers for dropout, one for each query and one for each key.
_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? query_bits, Tensor? key_bits, "
    "float dropout, bool is_causal, float? scale"
)

_library = torch.library.Library("wingrad", "DEF")
_library.define(f"attention({_ARGUMENTS}) -> Tensor")
_library.define(f"attention_backward(Tensor grad, bool learns_mask, {_ARGUMENTS}) -> Tensor[]")
_forward, _backward = torch.ops.wingrad.attention, torch.ops.wingrad.attention_backward


def _call(*arguments: Any) -> tuple[list[Tensor], dict[str, Any]]:
    *tensors, dropout, is_causal, scale = arguments
    masks = [] if tensors[3] is None else tensors[3:4]
    attrs = attributes_of(tensors[0], masks, scale, CAUSAL if is_causal else EVERY_KEY)
    return [each for each in tensors if each is not None], attrs | {"dropout": float(dropout)}


@lowers(_forward.default)
def attention(*arguments: Any) -> Tensor:
    inputs, attrs = _call(*arguments)
    return apply(ATTENTION, *inputs, **attrs)


@lowers(_backward.default)
def attention_backward(grad: Tensor, learns_mask: bool, *arguments: Any) -> list[Tensor]:
    inputs, attrs = _call(*arguments)
    return apply_multi(ATTENTION_GRAD, grad, *inputs, learned=(3,) * learns_mask, **attrs)


def _fake_forward(query: Any, key: Any, value: Any, *_: Any) -> torch.Tensor:
    batch = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    return query.new_empty((*batch, query.shape[-2], value.shape[-1]))


def _fake_backward(grad: Any, learns_mask: bool, *arguments: Any) -> list[torch.Tensor]:
    return [grad.new_empty(each.shape) for each in arguments[: 3 + learns_mask]]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.settings = inputs[6:]


def _gradients(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    found = _backward(grad, ctx.needs_input_grad[3], *ctx.saved_tensors, *ctx.settings)
    return *found, *[None] * (9 - len(found))


_library.impl("attention", partial(eagerly, attention), "CPU")
_library.impl("attention_backward", partial(eagerly, attention_backward), "CPU")
torch.library.register_fake(_forward.default, _fake_forward, lib=_library)
torch.library.register_fake(_backward.default, _fake_backward, lib=_library)
torch.library.register_autograd(_forward.default, _gradients, setup_context=_keep, lib=_library)


def _as_one_operator(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    def original(*tensors: Any) -> Any:
        settings = {"scale": scale, "enable_gqa": enable_gqa}
        return _ATTENTION._op_dk(_COMPOSITE, *tensors, dropout_p, is_causal, **settings)

    tensors: list[Any] = [query, key, value, attn_mask]
    is_grouped = enable_gqa and query.shape[-3] != key.shape[-3]
    if enable_gqa and key.shape[-3] != value.shape[-3]:
        return NotImplemented
    order = _order_of_result(original, tensors)
    if is_grouped:
        tensors = [None if x is None else _grouped(x, key.shape[-3]) for x in tensors]
    bits: list[torch.Tensor | None] = [None, None]
    if dropout_p:
        batch = torch.broadcast_shapes(tensors[0].shape[:-2], tensors[1].shape[:-2])
        shapes = (*batch, query.shape[-2], 1), key.shape[-2:-1]
        bits = [torch.randint(-(2**31), 2**31, each, dtype=torch.int32) for each in shapes]
    result = _forward(*tensors, *bits, dropout_p, is_causal, scale)
    result = result.flatten(-4, -3) if is_grouped else result
    # The user's `view`s count on PyTorch's strides. None of this moves anything in a segment.
    return result.permute(order).contiguous().permute(inverse(order))


trace_as(_ATTENTION, _as_one_operator)


def _grouped(x: torch.Tensor, groups: int) -> torch.Tensor:
    if x.ndim < 3 or x.shape[-3] == 1:
        return x.unsqueeze(-3) if x.ndim >= 3 else x
    return x.unflatten(-3, (groups, -1))


def _order_of_result(original: Callable[..., Any], tensors: list[Any]) -> tuple[int, ...]:
    with disable_proxy_modes_tracing():
        likes = [
            None
            if x is None
            else x.new_empty_strided(x.shape, x.stride()).requires_grad_(x.requires_grad)
            for x in tensors
        ]
        result = original(*likes)
    return dense_order(result) or tuple(range(result.ndim))
