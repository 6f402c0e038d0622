"""PyTorch's ONNX exports of the networks, beside Wingrad's own versions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from wingrad.bench.files import outputs, predictor
from wingrad.bench.frameworks import Framework, random_array
from wingrad.bench.method import Case, Contender, Trial
from wingrad.bench.networks import NETWORKS, Network
from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.graph import function
from wingrad.onnx import load
from wingrad.ops.creation import tensor

OWN_VERSION = "own version"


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
        Contender(runtime, predictor(function(module), [image]), read=outputs)
        for runtime, module in ((WINGRAD, imported), (OWN_VERSION, model))
    ]
    return Trial(contenders, outputs(predictor(model, [tensor(image)])()))
