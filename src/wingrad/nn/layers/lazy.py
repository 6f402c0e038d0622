"""Layers that take their number of input features from the first input, or from a state dict."""

from __future__ import annotations

from inspect import signature
from typing import Any, ClassVar

from wingrad.core.mode import Symbol, mode
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, GraphError, ShapeError
from wingrad.nn.layers import batch_norm, convolution
from wingrad.nn.layers.dense import Linear
from wingrad.nn.module import Module
from wingrad.ops.promotion import require_tensor


class _Lazy(Module):
    """Starts as the plain layer for 0 features, whose tensors are empty, and later becomes it.

    The tensors stay the same objects, so an optimiser may be made before they have their sizes.
    Weights are drawn when the size arrives, so initialise them your own way only after that.
    """

    cls_to_become: ClassVar[type[Module] | None]
    _size_name: ClassVar[str]  # of the plain layer's first argument
    _uncalled: ClassVar[tuple[str, ...]] = (
        "initialize_parameters",
        "_get_in_channels",
        "_get_num_spatial_dims",
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if _Lazy not in cls.__bases__:  # a user's subclass keeps its methods
            cls.cls_to_become = None
            return
        cls.cls_to_become = cls.__bases__[1]
        cls._size_name, *_ = signature(cls.__bases__[1]).parameters

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]

    def has_uninitialized_params(self) -> bool:
        """Whether the layer is still waiting for its size."""
        return not getattr(self, self._size_name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.has_uninitialized_params():
            name = type(self).__name__
            input = require_tensor(args[0] if args else kwargs.get("input"), name)
            if mode.recorder is not None or isinstance(input._data, Symbol):
                raise GraphError(f"{name} has no size yet; call the model once before tracing it")
            if input.ndim < -(axis := self._axis_of_features(input)):
                raise ShapeError(f"{name} of {input._spec}: the input has too few dimensions")
            self._take_size(input.shape[axis])
        if self.cls_to_become is not None:
            self.__class__ = self.cls_to_become  # type: ignore[assignment]
        return Module.__call__(self, *args, **kwargs)

    def _axis_of_features(self, input: Tensor) -> int:
        """Counted from the end."""
        if isinstance(self, convolution._ConvNd):
            return -1 - len(self.kernel_size)
        return -1 if isinstance(self, Linear) else min(1 - input.ndim, -1)

    def _features_per_entry(self) -> int:
        """A convolution's weight holds the input channels of one group."""
        return self.groups if isinstance(self, convolution._ConvNd) and not self.transposed else 1

    def _take_size(self, size: int) -> None:
        if size < 1 or size % getattr(self, "groups", 1):
            raise ArgumentError(f"{self!r} cannot take {size} input features")
        for tensor in self._own_state().values():
            if 0 in tensor.shape:
                shape = [n or size // self._features_per_entry() for n in tensor.shape]
                tensor.data = tensor.new_zeros(shape)
        setattr(self, self._size_name, size)
        self.reset_parameters()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, own in self._own_state().items():
            given = state_dict.get(prefix + name)
            if (
                0 in own.shape
                and isinstance(given, Tensor)
                and given.ndim == own.ndim
                and given.numel()
            ):
                self._take_size(given.shape[own.shape.index(0)] * self._features_per_entry())
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LazyLinear(_Lazy, Linear):
    """`Linear` without the argument `in_features`."""


class LazyConv1d(_Lazy, convolution.Conv1d):
    """`Conv1d` without the argument `in_channels`."""


class LazyConv2d(_Lazy, convolution.Conv2d):
    """`Conv2d` without the argument `in_channels`."""


class LazyConv3d(_Lazy, convolution.Conv3d):
    """`Conv3d` without the argument `in_channels`."""


class LazyConvTranspose1d(_Lazy, convolution.ConvTranspose1d):
    """`ConvTranspose1d` without the argument `in_channels`."""


class LazyConvTranspose2d(_Lazy, convolution.ConvTranspose2d):
    """`ConvTranspose2d` without the argument `in_channels`."""


class LazyConvTranspose3d(_Lazy, convolution.ConvTranspose3d):
    """`ConvTranspose3d` without the argument `in_channels`."""


class LazyBatchNorm1d(_Lazy, batch_norm.BatchNorm1d):
    """`BatchNorm1d` without the argument `num_features`."""


class LazyBatchNorm2d(_Lazy, batch_norm.BatchNorm2d):
    """`BatchNorm2d` without the argument `num_features`."""


class LazyBatchNorm3d(_Lazy, batch_norm.BatchNorm3d):
    """`BatchNorm3d` without the argument `num_features`."""
