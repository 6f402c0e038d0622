"""Batch, instance, group, layer and RMS normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import wingrad.nn.functional as F
from wingrad.core.dtype import DType, int64
from wingrad.core.spec import Shape
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn import init
from wingrad.nn.functional.normalization import batch_norm_over
from wingrad.nn.layers.weights import DeviceLike, blank
from wingrad.nn.module import Module
from wingrad.nn.parameter import Parameter
from wingrad.ops.collectives import Replicas
from wingrad.ops.creation import ones, zeros
from wingrad.ops.promotion import require_tensor


class _Norm(Module):
    """A normalisation with an optional scale and shift."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        shape: Shape,
        eps: float,
        affine: bool,
        bias: bool,
        device: DeviceLike,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.register_parameter("weight", blank(shape, device, dtype) if affine else None)
        self.register_parameter("bias", blank(shape, device, dtype) if affine and bias else None)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """Normalises over the last dimensions, whose sizes `normalized_shape` gives."""

    _shown_first = ("normalized_shape",)
    _shown = ("eps", "elementwise_affine", "bias")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, eps, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides by the root mean square over the last dimensions, which `normalized_shape` gives."""

    _shown_first = ("normalized_shape",)
    _shown = ("eps", "elementwise_affine")

    weight: Parameter | None

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        shape = _as_shape(normalized_shape)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        weight = blank(shape, device, dtype) if elementwise_affine else None
        self.register_parameter("weight", weight)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


def _as_shape(sizes: int | Sequence[int]) -> Shape:
    return tuple(map(int, sizes if isinstance(sizes, Sequence) else [sizes]))


class GroupNorm(_Norm):
    """Normalises each sample of (N, C, ...) over each of `num_groups` groups of channels."""

    _shown_first = ("num_groups", "num_channels")
    _shown = ("eps", "affine", "bias")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"num_groups {num_groups} must divide num_channels {num_channels}")
        super().__init__((num_channels,), eps, affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _TrackingNorm(_Norm):
    """A normalisation by channel that can keep running statistics for use outside training."""

    _shown_first = ("num_features",)
    _shown = ("eps", "momentum", "affine", "bias", "track_running_stats")
    _version = 2  # which brought `num_batches_tracked`
    _ranks: ClassVar[tuple[int, ...]]  # of the inputs that the layer takes

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), eps, affine, bias, device, dtype)
        self.num_features, self.momentum = num_features, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": zeros(num_features, dtype=dtype, device=device),
            "running_var": ones(num_features, dtype=dtype, device=device),
            "num_batches_tracked": zeros((), dtype=int64, device=device),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for name, value in ("running_mean", 0), ("running_var", 1), ("num_batches_tracked", 0):
            if (buffer := getattr(self, name)) is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if (local_metadata.get("version") or 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def _check_input_dim(self, input: Tensor) -> None:
        require_tensor(input, type(self).__name__)
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(
                f"{type(self).__name__} of {input._spec}: the input must have {ranks} dimensions"
            )


class _BatchNorm(_TrackingNorm):
    _replicas: Replicas | None = None  # with which a strategy has it share its statistics

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, weight, bias = self.running_mean, self.running_var, self.weight, self.bias
        if not self.training and mean is not None:
            return F.batch_norm(input, mean, variance, weight, bias, eps=self.eps)
        batches = self.num_batches_tracked
        if not (self.training and self.track_running_stats) or batches is None:
            return self._by_batch(input, None, None, 0)
        count = batches + 1
        momentum = 1 / count.double() if self.momentum is None else self.momentum
        output = self._by_batch(input, mean, variance, momentum)
        batches._assign(count)
        return output

    def _by_batch(
        self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float | Tensor
    ) -> Tensor:
        tensors = input, mean, variance, self.weight, self.bias
        if self._replicas is not None and self.training:
            return batch_norm_over(self._replicas, *tensors, momentum, self.eps)
        return F.batch_norm(*tensors, True, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L). momentum=None weights all batches alike."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W). momentum=None weights all batches alike."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W). momentum=None weights all batches alike."""

    _ranks = (5,)


class _InstanceNorm(_TrackingNorm):
    _uncalled = ("_apply_instance_norm", "_get_no_batch_dim", "_handle_no_batch_input")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        is_batch = input.ndim == self._ranks[-1]
        output = F.instance_norm(
            input if is_batch else input.unsqueeze(0),
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )
        return output if is_batch else output.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, L) or (C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, H, W) or (C, H, W)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of (N, C, D, H, W) or (C, D, H, W)."""

    _ranks = (4, 5)
