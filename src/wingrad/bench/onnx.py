"""ONNX files: the user's own, and PyTorch's exports of the networks beside Wingrad's versions."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from wingrad.bench import runtimes
from wingrad.bench.frameworks import Framework, random_array
from wingrad.bench.method import Case, Contender, Trial
from wingrad.bench.networks import NETWORKS, Network
from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.core.dtype import float16
from wingrad.core.mode import no_grad
from wingrad.core.op import Array
from wingrad.graph import function
from wingrad.graph.nested import flatten
from wingrad.onnx import load
from wingrad.onnx.arrays import inputs_for
from wingrad.ops.creation import tensor

OWN_VERSION = "own version"
FILE_GROUP = "ONNX file"
_FLOAT16_TOLERANCE = 1e-2


def cases(options: Options) -> Iterator[Case]:
    if Peer.PYTORCH in options.peers:
        for name in options.networks:
            yield exported_case(name, NETWORKS[name])


def exported_case(name: str, network: Network) -> Case:
    return Case("exported by PyTorch", name, partial(_prepare_exported, network))


def _prepare_exported(network: Network) -> Trial:
    from wingrad.bench.engines import onnx_file

    model, image = network.build().eval(), random_array(1, 3, network.side, network.side)
    twin = network.twin(model, Framework(Peer.PYTORCH, channels_last=False)).eval()
    with TemporaryDirectory(prefix="wingrad-bench-") as folder:
        imported = load(onnx_file(twin, image, Path(folder)))
    contenders = [
        Contender(runtime, _predictor(function(module), [image]), read=_outputs)
        for runtime, module in ((WINGRAD, imported), (OWN_VERSION, model))
    ]
    return Trial(contenders, _outputs(_predictor(model, [tensor(image)])()))


def file_case(path: str, options: Options) -> Case:
    """The file is read at once, so that a fault in it shows before anything is timed."""
    module = load(path)
    arrays = inputs_for(module.inputs, options.inputs, options.batch, options.size)
    ports = (*module.inputs, *module.outputs)
    tolerance = _FLOAT16_TOLERANCE if any(p.dtype is float16 for p in ports) else Case.tolerance
    shape = "x".join(map(str, arrays[0].shape)) if arrays else "no input"
    prepare = partial(_prepare_file, path, module, arrays, options)
    return Case(FILE_GROUP, f"{Path(path).name}, {shape}", prepare, tolerance)


def _prepare_file(path: str, module: Any, arrays: list[Array], options: Options) -> Trial:
    ours = Contender(WINGRAD, _predictor(function(module), arrays), read=_outputs)
    feeds = {
        port.name: array if port.dtype is None else array.astype(port.dtype.numpy)
        for port, array in zip(module.inputs, arrays, strict=True)
    }
    ours.run()  # Wingrad's message for inputs that do not fit names the cause
    peers = list(_peers(path, feeds, options.peers))
    return Trial([ours, *peers], _outputs(peers[0].run()) if peers else None)


def _peers(path: str, feeds: dict[str, Array], peers: Sequence[Peer]) -> Iterator[Contender]:
    """Those that can run the file, which they cannot with a larger batch than it declares."""
    for peer in filter(runtimes.LOADERS.__contains__, peers):
        try:
            predict = runtimes.LOADERS[peer](path, feeds)
            predict()
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            cause = " ".join(str(error).split())
            warnings.warn(f"{peer} cannot run {path}, and is left out: {cause}", stacklevel=1)
        else:
            yield Contender(peer, predict, read=_outputs)


def _predictor(model: Callable[..., Any], arrays: Sequence[Any]) -> Callable[[], list[Array]]:
    def predict() -> list[Array]:
        with no_grad():
            return [output.numpy() for output in flatten(model(*arrays))[0]]

    return predict


def _outputs(outputs: Any) -> list[Array]:
    return [np.array(each, np.float64, ndmin=1) for each in flatten(outputs)[0]]
