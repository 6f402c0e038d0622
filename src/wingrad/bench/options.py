"""What there is to benchmark, and what a caller has chosen of it."""

from dataclasses import dataclass, field
from enum import StrEnum
from importlib.util import find_spec

from wingrad.core.device import CPU, Device
from wingrad.errors import ArgumentError, MissingDependencyError
from wingrad.extras import pip_command

WINGRAD = "wingrad"
FILE_GROUP = "ONNX file"


class Suite(StrEnum):
    LAYERS = "layers"
    INFERENCE = "inference"
    TRAINING = "training"
    TEXT = "text"
    ACCELERATE = "accelerate"
    STARTUP = "startup"
    ONNX = "onnx"
    OVERHEAD = "overhead"


GPU_SUITES = (Suite.LAYERS, Suite.INFERENCE, Suite.TRAINING)


class NetworkName(StrEnum):
    RESNET18 = "resnet18"
    RESNET50 = "resnet50"
    VGG16 = "vgg16"
    UNET = "unet"


class Peer(StrEnum):
    PYTORCH = "pytorch"
    ONNXRUNTIME = "onnxruntime"
    OPENVINO = "openvino"
    NCNN = "ncnn"

    @property
    def packages(self) -> tuple[str, ...]:
        """The peer's own package, then those that convert a network for it."""
        return _PACKAGES[self]

    def missing_packages(self, converts: bool = True) -> list[str]:
        """converts: whether it is to run Wingrad's networks, and not only ONNX files."""
        needed = self.packages if converts else self.packages[:1]
        return [package for package in needed if find_spec(package) is None]


_PACKAGES = {
    Peer.PYTORCH: ("torch",),
    Peer.ONNXRUNTIME: ("onnxruntime", "torch"),
    Peer.OPENVINO: ("openvino", "torch"),
    Peer.NCNN: ("ncnn", "torch", "pnnx"),
}


def installed_peers(converts: bool = True) -> tuple[Peer, ...]:
    return tuple(peer for peer in Peer if not peer.missing_packages(converts))


@dataclass(frozen=True)
class Options:
    suites: tuple[Suite, ...] = tuple(Suite)
    networks: tuple[NetworkName, ...] = tuple(NetworkName)
    peers: tuple[Peer, ...] = field(default_factory=installed_peers)
    inputs: tuple[str, ...] = ()  # files of arrays or photos, for ONNX files
    batch: int | None = None
    size: tuple[int, int] | None = None
    device: str = "cpu"
    filter: str = ""  # words that the title of a case must all contain
    seconds: float = 0.5  # of timing, for each runtime in each case
    rounds: int = 3
    pause: float = 0.2  # between runtimes, whose thread pools spin for a while after their work

    @property
    def is_on_gpu(self) -> bool:
        return Device(self.device) != CPU

    def selects(self, title: str) -> bool:
        return all(word in title.lower() for word in self.filter.lower().split())

    def __post_init__(self) -> None:
        if not 0 <= self.seconds < float("inf") or self.rounds < 1:
            raise ArgumentError(
                f"a measurement needs a finite time and at least one round, "
                f"not {self.seconds} s and {self.rounds}"
            )
        for peer in self.peers:
            if missing := peer.missing_packages(converts=bool(self.suites)):
                raise MissingDependencyError(
                    f"timing {peer} needs {' and '.join(missing)}; "
                    f"run `{pip_command(*missing)}`, or leave this one out"
                )
