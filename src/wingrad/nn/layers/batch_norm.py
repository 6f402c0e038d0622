"""Batch and instance normalisation, which can keep running statistics."""

from __future__ import annotations

from typing import Any, ClassVar

import wingrad.nn.functional as F
from wingrad.core.dtype import DType, int64
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, ShapeError
from wingrad.nn import init
from wingrad.nn.functional.normalization import batch_norm_over
from wingrad.nn.layers.normalization import _Norm
from wingrad.nn.layers.weights import DeviceLike
from wingrad.nn.module import Module
from wingrad.ops.collectives import Replicas
from wingrad.ops.creation import ones, zeros
from wingrad.ops.promotion import require_tensor


class _NormBase(_Norm):
    """A normalisation by channel that can keep running statistics for use outside training."""

    _shown_first = ("num_features",)
    _shown = ("eps", "momentum", "affine", "bias", "track_running_stats")
    _version = 2  # which brought `num_batches_tracked`
    _ranks: ClassVar[tuple[int, ...]] = ()  # of the inputs that the layer takes; none for any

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
        """Forget all batches: the mean is 0 again, and the variance 1."""
        for name, value in ("running_mean", 0), ("running_var", 1), ("num_batches_tracked", 0):
            if (buffer := getattr(self, name)) is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        """Forget the running statistics, and set the weight to 1 and the bias to 0."""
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
        if self._ranks and input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(
                f"{type(self).__name__} of {input._spec}: the input must have {ranks} dimensions"
            )


class _BatchNorm(_NormBase):
    """The base of the batch norms, by which programs find or extend them."""

    # A strategy sets these: its ranks, and whether it has every batch norm share its statistics.
    _replicas: Replicas | None = None
    _is_synchronized = False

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
        is_shared = self._is_synchronized or isinstance(self, SyncBatchNorm)
        if self._replicas is not None and is_shared and self.training:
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


class SyncBatchNorm(_BatchNorm):
    """A batch norm of (N, C, ...) that trains on the statistics of all ranks' samples.

    The ranks are those of the `wg.distribute` strategy that replicates the model, as `Trainer`
    does. In one process it is an ordinary batch norm.
    """

    _uncalled = ("_check_non_zero_input_channels",)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: None = None,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if process_group is not None:
            raise ArgumentError("SyncBatchNorm takes no process_group: it always spans all ranks")
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: None = None) -> Module:
        """`module`, with each batch norm replaced by a `SyncBatchNorm` on the same tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            result = SyncBatchNorm(module.num_features, *settings, process_group)
            for name in (*result._parameters, *result._buffers, "training", "_replicas"):
                setattr(result, name, getattr(module, name))
        for name, child in list(module._modules.items()):
            if child is not None:
                result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result


class _InstanceNorm(_NormBase):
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
