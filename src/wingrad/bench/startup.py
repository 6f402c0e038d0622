"""The wait for a first answer, beside ONNX Runtime's loading of the file and its first call."""

import gc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from wingrad.bench.frameworks import OURS, Framework, random_array
from wingrad.bench.method import Case, Contender, SelfTimed, Trial
from wingrad.bench.networks import NETWORKS, Network
from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.graph import function

_SMALLER_BY = 32


def cases(options: Options) -> Iterator[Case]:
    for is_new_size in (False, True):
        for name in options.networks:
            yield case(name, NETWORKS[name], is_new_size, options)


def case(name: str, network: Network, is_new_size: bool, options: Options) -> Case:
    group = "new input size" if is_new_size else "first call"
    return Case(group, name, partial(_prepare, network, is_new_size, options))


def _prepare(network: Network, is_new_size: bool, options: Options) -> Trial:
    model = network.build().eval()
    contenders: list[Contender] = [
        SelfTimed(WINGRAD, partial(_first_call_seconds, model, network.side, is_new_size))
    ]
    if Peer.ONNXRUNTIME in options.peers:
        from wingrad.bench import engines

        twin = network.twin(model, Framework(Peer.PYTORCH, channels_last=False)).eval()
        image = random_array(1, 3, network.side, network.side)
        folder = TemporaryDirectory(prefix="wingrad-bench-")  # it lasts as long as the contender
        engines.onnx_file(twin, image, Path(folder.name))

        def load_and_run() -> float:
            start = perf_counter()
            predict = engines.from_onnx(Peer.ONNXRUNTIME, twin, image, Path(folder.name))
            predict()
            return perf_counter() - start

        contenders.append(SelfTimed(Peer.ONNXRUNTIME, load_and_run))
    return Trial(contenders, expected=None)


def _first_call_seconds(model: Any, side: int, is_new_size: bool) -> float:
    # What is derived from a weight is shared while that array lives, so each turn gets new ones.
    model.load_state_dict({name: value * 1 for name, value in model.state_dict().items()})
    gc.collect()
    traced = function(model)
    with OURS.api.no_grad():
        if is_new_size:
            traced(OURS.api.zeros(1, 3, side - _SMALLER_BY, side - _SMALLER_BY))
        image, start = OURS.api.randn(1, 3, side, side), perf_counter()
        traced(image)
    return perf_counter() - start
