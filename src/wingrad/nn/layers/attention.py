"""Multi-head attention."""

from __future__ import annotations

from wingrad.core.dtype import DType
from wingrad.core.tensor import Tensor
from wingrad.nn import init
from wingrad.nn.functional import attention as heads
from wingrad.nn.functional.dropping import check_probability
from wingrad.nn.layers.dense import Linear
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.module import Module


class MultiheadAttention(Module):
    """Queries (L, batch, embed_dim) attend to keys (S, batch, kdim) with values (S, batch, vdim).

    `attn_mask` is (L, S) or (batch * num_heads, L, S), and `key_padding_mask` (batch, S). A bool
    mask is True where a key is hidden; any other is added to the scores. A query that sees no key
    has weights of zero, so its output is `out_proj.bias`. With `need_weights=False` no scores are
    stored, and memory grows linearly with the length.
    """

    _shown_first = ("embed_dim", "num_heads")
    _shown = ("dropout", "batch_first")
    _uncalled = ("merge_masks",)

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        check_probability(dropout)
        heads.check_heads(embed_dim, num_heads)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self._qkv_same_embed_dim = is_joined = self.kdim == self.vdim == embed_dim
        for name, shape, exists in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_joined),
            ("q_proj_weight", (embed_dim, embed_dim), not is_joined),
            ("k_proj_weight", (embed_dim, self.kdim), not is_joined),
            ("v_proj_weight", (embed_dim, self.vdim), not is_joined),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, blank(shape, device, dtype) if exists else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)
            elif name in ("in_proj_bias", "out_proj.bias"):
                init.zeros_(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, shaped as `query`, and weights (batch, L, S) or (batch, num_heads, L, S)."""
        inputs, widths = (query, key, value), (self.embed_dim, self.kdim, self.vdim)
        heads.check_inputs("MultiheadAttention", inputs, widths, self.batch_first)
        is_time_first = query.ndim == 3 and not self.batch_first
        weights = [self.in_proj_weight]
        if weights[0] is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        queries, keys, values = heads.in_heads(
            inputs, weights, self.in_proj_bias, self.num_heads, is_time_first
        )
        mixed, shares = heads.attend(
            *(queries, keys, values),
            heads.extra_keys(queries, self.bias_k, self.bias_v, self.add_zero_attn),
            heads.masks_for(queries, keys, attn_mask, key_padding_mask),
            is_causal=is_causal,
            dropout_p=self.dropout if self.training else 0.0,
            need_weights=need_weights,
            average=average_attn_weights,
        )
        return self.out_proj(heads.joined_heads(mixed, is_time_first)), shares
