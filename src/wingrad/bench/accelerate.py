"""PyTorch's own training step, with and without `interop.accelerate`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from wingrad.bench import training
from wingrad.bench.frameworks import Framework, frameworks
from wingrad.bench.method import Answer, Case, Contender, Trial
from wingrad.bench.networks import NETWORKS, Network
from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.interop import accelerate


def cases(options: Options) -> Iterator[Case]:
    if Peer.PYTORCH in options.peers:
        for name in options.networks:
            yield case(name, NETWORKS[name], options)


def case(name: str, network: Network, options: Options) -> Case:
    step = training.case(name, network, options)
    return replace(step, group="accelerated PyTorch", prepare=partial(_prepare, network, options))


def _prepare(network: Network, options: Options) -> Trial:
    model = network.build()
    images, labels = training.batch_for(network, model)
    _, *layouts = frameworks(options)

    def contender(layout: Framework, is_accelerated: bool) -> Contender:
        twin = network.twin(model, layout).train()
        step = training.trainer(layout, twin, images, labels)
        if not is_accelerated:
            return step
        accelerate(twin)
        return replace(step, runtime=WINGRAD)

    def first_update(step: Contender) -> Answer:
        return step.read(step.run())

    expected = first_update(contender(layouts[0], False))
    return Trial(
        [contender(layout, ours) for ours in (True, False) for layout in layouts], expected
    )
