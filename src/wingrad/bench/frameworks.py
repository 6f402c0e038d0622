"""Wingrad and PyTorch behind one face. They share an API, so each workload is written once."""

from dataclasses import dataclass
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

    @property
    def api(self) -> Any:
        """The module `wingrad` or `torch`."""
        return import_module(WINGRAD if self.runtime == WINGRAD else "torch")

    @property
    def setting(self) -> str:
        return "channels-last" if self.channels_last else "NCHW"

    def tensor(self, nchw: Array) -> Any:
        """A copy of the array, in this framework's memory order."""
        if not self.channels_last:
            return self.api.tensor(nchw)
        nhwc = self.api.tensor(np.ascontiguousarray(nchw.transpose(0, 2, 3, 1)))
        return nhwc.permute(0, 3, 1, 2).detach()


OURS = Framework(WINGRAD, channels_last=True)


def frameworks(options: Options) -> list[Framework]:
    """Wingrad and, if it takes part, PyTorch in both of its memory orders."""
    if Peer.PYTORCH not in options.peers:
        return [OURS]
    import torch

    torch.set_num_threads(get_num_threads())
    return [OURS, Framework(Peer.PYTORCH, False), Framework(Peer.PYTORCH, True)]


def to_array(tensor: Any) -> Array:
    return np.asarray(tensor.detach().numpy())


def random_array(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
