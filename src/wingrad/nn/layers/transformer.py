"""The Transformer's encoder."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from math import inf

from wingrad.core.dtype import DType, bool_
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.nn import functional as F
from wingrad.nn.containers import ModuleList
from wingrad.nn.layers.attention import MultiheadAttention
from wingrad.nn.layers.dense import Linear
from wingrad.nn.layers.dropout import Dropout
from wingrad.nn.layers.normalization import LayerNorm
from wingrad.nn.layers.weights import DeviceLike
from wingrad.nn.module import Module

Activation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Activation] = {"relu": F.relu, "gelu": F.gelu}


def _get_activation_fn(activation: str | Activation) -> Activation:
    function = _ACTIVATIONS.get(activation) if isinstance(activation, str) else activation
    if not callable(function):
        raise ArgumentError(
            f"the activation must be 'relu', 'gelu' or a function, not {activation!r}"
        )
    return function


def _get_clones(module: Module, count: int) -> ModuleList:
    if count < 0:
        raise ArgumentError(f"num_layers must not be negative, and is {count}")
    return ModuleList(deepcopy(module) for _ in range(count))


def _as_addend(mask: Tensor | None, like: Tensor) -> Tensor | None:
    if isinstance(mask, Tensor) and mask.dtype is bool_:
        return like.new_zeros(()).masked_fill(mask, -inf)
    return mask


class _SelfAttending(Module):
    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask}
        attended = self.self_attn(x, x, x, **masks, need_weights=False, is_causal=is_causal)[0]
        output: Tensor = self.dropout1(attended)
        return output


class TransformerEncoderLayer(_SelfAttending):
    """Self-attention, then a two-layer network, each with a residual and a layer norm.

    It keeps the shape (steps, batch, d_model). The masks are those of `MultiheadAttention`.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.norm_first, self.activation = norm_first, _get_activation_fn(activation)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        # An override of `_sa_block` gets masks to add to its scores, as in PyTorch.
        src_mask, src_key_padding_mask = (
            _as_addend(mask, src) for mask in (src_mask, src_key_padding_mask)
        )

        def attend(x: Tensor) -> Tensor:
            return self._sa_block(x, src_mask, src_key_padding_mask, is_causal=is_causal)

        x = src
        for block, norm in (attend, self.norm1), (self._ff_block, self.norm2):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x

    def _ff_block(self, x: Tensor) -> Tensor:
        output: Tensor = self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))
        return output


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer`, which all start from its weights, and then `norm`.

    `enable_nested_tensor` and `mask_check` steer a shortcut of PyTorch's, and change nothing here.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = _get_clones(encoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        # Once for all layers, each of which would keep a copy for its backward pass.
        x, mask = src, _as_addend(mask, src)
        for layer in self.layers:
            x = layer(
                x,
                src_mask=mask,
                src_key_padding_mask=src_key_padding_mask,
                is_causal=bool(is_causal),
            )
        return x if self.norm is None else self.norm(x)
