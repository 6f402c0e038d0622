"""The inference engines, each given a converted PyTorch twin and its best float32 settings."""

import subprocess
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.bench import runtimes
from wingrad.bench.method import Contender
from wingrad.bench.options import Peer
from wingrad.core.op import Array
from wingrad.errors import MissingDependencyError

Predict = Callable[[], Array]

# PyTorch deprecates its tracing exporters, but their successor needs further packages.
_without_deprecations = partial(
    warnings.catch_warnings, action="ignore", category=DeprecationWarning
)


def load_engines(peers: Sequence[Peer], twin: torch.nn.Module, image: Array) -> list[Contender]:
    with TemporaryDirectory(prefix="wingrad-bench-") as folder, _without_deprecations():
        return [Contender(peer, _LOADERS[peer](twin, image, Path(folder))) for peer in peers]


def onnx_file(twin: torch.nn.Module, image: Array, folder: Path) -> str:
    path = folder / "twin.onnx"
    if not path.exists():
        with _without_deprecations():
            inputs = (torch.from_numpy(image),)
            torch.onnx.export(twin, inputs, path, input_names=["x"], dynamo=False)
    return str(path)


def from_onnx(peer: Peer, twin: torch.nn.Module, image: Array, folder: Path) -> Predict:
    predict = runtimes.LOADERS[peer](onnx_file(twin, image, folder), {"x": image})
    return lambda: predict()[0]


def _ncnn(twin: torch.nn.Module, image: Array, folder: Path) -> Predict:
    import ncnn
    import pnnx

    torch.jit.trace(twin, torch.from_numpy(image)).save(str(folder / "twin.pt"))
    command = [
        pnnx.EXEC_PATH,
        "twin.pt",
        f"inputshape={list(image.shape)}".replace(" ", ""),
        "fp16=0",
    ]
    converter = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if converter.returncode:
        raise MissingDependencyError(
            "pnnx could not convert the network for ncnn; choose the other peers, "
            f"or reinstall it. It said: {converter.stderr[-500:]}"
        )
    net = ncnn.Net()
    net.opt.num_threads = get_num_threads()
    net.opt.use_vulkan_compute = False
    for option in dir(net.opt):
        if option.startswith(("use_fp16", "use_bf16")):
            setattr(net.opt, option, False)
    net.load_param(str(folder / "twin.ncnn.param"))
    net.load_model(str(folder / "twin.ncnn.bin"))

    def predict() -> Array:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image[0]).clone())  # in-place layers would write to it
            return np.array(extractor.extract("out0")[1])[None]

    return predict


_LOADERS: dict[Peer, Callable[..., Predict]] = {Peer.NCNN: _ncnn}
_LOADERS |= {peer: partial(from_onnx, peer) for peer in runtimes.LOADERS}
