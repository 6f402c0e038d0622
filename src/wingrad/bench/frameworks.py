"""Wingrad and PyTorch behind one face. They share an API, so each workload is written once."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.core.op import Array


@dataclass(frozen=True)
class Framework:
    runtime: str
    channels_last: bool
    device: str = "cpu"

    @property
    def api(self) -> Any:
        """The module `wingrad` or `torch`."""
        return import_module(WINGRAD if self.is_ours else "torch")

    @property
    def is_ours(self) -> bool:
        return self.runtime == WINGRAD

    @property
    def no_grad(self) -> Any:
        """The framework's fastest way to run without gradients."""
        return self.api.no_grad if self.is_ours else self.api.inference_mode

    @property
    def setting(self) -> str:
        return "channels-last" if self.channels_last else "NCHW"

    def tensor(self, nchw: Array) -> Any:
        """A copy of the array, in this framework's memory order."""
        if not self.channels_last:
            return self.api.tensor(nchw, device=self.device)
        nhwc = self.api.tensor(np.ascontiguousarray(nchw.transpose(0, 2, 3, 1)), device=self.device)
        return nhwc.permute(0, 3, 1, 2).detach()


OURS = Framework(WINGRAD, channels_last=True)


def frameworks(options: Options) -> list[Framework]:
    """Wingrad and, if it takes part, PyTorch in both of its memory orders."""
    ours = replace(OURS, device=options.device)
    if Peer.PYTORCH not in options.peers:
        return [ours]
    import torch

    torch.set_num_threads(get_num_threads())
    return [ours, *(Framework(Peer.PYTORCH, last, options.device) for last in (False, True))]


def to_array(tensor: Any) -> Array:
    return np.asarray(tensor.detach().cpu().numpy())


def random_array(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
