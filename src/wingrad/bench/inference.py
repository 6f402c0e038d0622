"""Whole networks at batch 1, from an NCHW array in to an array out."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from wingrad.bench.frameworks import OURS, Framework, frameworks, random_array, to_array
from wingrad.bench.method import Case, Contender, Trial
from wingrad.bench.networks import NETWORKS, Network, feed
from wingrad.bench.options import Options, Peer
from wingrad.core.op import Array
from wingrad.graph import function as traced


def cases(options: Options) -> Iterator[Case]:
    for name in options.networks:
        yield case(name, NETWORKS[name], options)


def case(name: str, network: Network, options: Options) -> Case:
    return Case("inference", name, partial(_prepare, network, options))


def _prepare(network: Network, options: Options) -> Trial:
    model, image = network.build().eval(), random_array(1, 3, network.side, network.side)
    expected = _predictor(OURS, deepcopy(model).double(), image.astype("float64"))()
    contenders = []
    for framework in frameworks(options):
        function = traced(model) if framework.is_ours else network.twin(model, framework).eval()
        predict = _predictor(framework, function, image)
        contenders.append(Contender(framework.runtime, predict, setting=framework.setting))
    if engines := [peer for peer in options.peers if peer is not Peer.PYTORCH]:
        from wingrad.bench.engines import load_engines

        twin = network.twin(model, Framework(Peer.PYTORCH, channels_last=False)).eval()
        contenders += load_engines(engines, twin, image)
    return Trial(contenders, expected)


def _predictor(framework: Framework, function: Any, image: Array) -> Callable[[], Array]:
    no_grad = framework.no_grad

    def predict() -> Array:
        with no_grad():
            return to_array(function(feed(framework, image)))

    return predict
