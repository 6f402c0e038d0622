"""The wrapper in which scripts put a model if there may be several GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wingrad import cuda, pytorch
from wingrad.core.device import DeviceLike
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError
from wingrad.graph.nested import flatten, unflatten
from wingrad.nn.module import Module

__all__ = ["DataParallel", "DistributedDataParallel"]


class DataParallel(Module):
    """Runs `module` on one device, with PyTorch's prefix `module.` in its state dict.

    Without `device_ids`, that is where the weights are. To use several GPUs, see `wg.distribute`.
    """

    _uncalled = ("gather", "parallel_apply", "replicate", "scatter")

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.device_ids = list(device_ids or ()) if cuda.is_available() else []
        if len({*self.device_ids, output_device} - {None}) > 1:
            raise ArgumentError(
                "DataParallel on several GPUs is not supported; start a process for each with "
                "`wingrad distribute`, and use wg.distribute"
            )
        self.module = module.cuda(*self.device_ids) if self.device_ids else module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if (weight := next(self.module.parameters(), None)) is not None and weight.is_cuda:
            leaves, structure = flatten((args, kwargs))
            moved = [x.to(weight.device) if isinstance(x, Tensor) else x for x in leaves]
            args, kwargs = unflatten(structure, moved)
        return self.module(*args, **kwargs)


class DistributedDataParallel(Module):
    """Cannot be made. Scripts import it, and test for it, even when they run as one process."""

    def __init__(self, module: Module, *args: Any, **options: Any) -> None:
        raise ArgumentError(pytorch.explanation("torch.nn.parallel", "DistributedDataParallel"))


pytorch.mirror(__name__)
