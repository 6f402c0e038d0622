"""A training step: forward, backward, and SGD with momentum."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from wingrad.bench.frameworks import OURS, Framework, frameworks, random_array, to_array
from wingrad.bench.method import Case, Contender, Trial
from wingrad.bench.networks import NETWORKS, UNET_3D, Network, feed
from wingrad.bench.options import NetworkName, Options
from wingrad.core.op import Array
from wingrad.graph import function

# Rounding flips the few ReLUs that sit at zero, and batch-norm amplifies that through a deep,
# untrained network: PyTorch's own two memory orders disagree by up to a hundredth.
TOLERANCE = 0.05
_SAMPLE = 1024  # values of each parameter whose update is checked
# The second step is the first with momentum, and the third still takes new pages from the system.
SETTLING_STEPS = 2

Backward = Callable[[Any], object]


def cases(options: Options) -> Iterator[Case]:
    for name in options.networks:
        yield case(name, NETWORKS[name], options)
    if NetworkName.UNET in options.networks:
        yield case("3-D U-Net", UNET_3D, options)


def case(name: str, network: Network, options: Options) -> Case:
    title = f"{name}, batch {network.training_batch}"
    prepare = partial(_prepare, network, options)
    return Case("training step", title, prepare, TOLERANCE, settling_runs=SETTLING_STEPS)


def _prepare(network: Network, options: Options) -> Trial:
    model = network.build()
    images, labels = batch_for(network, model)

    def contender(framework: Framework) -> Contender:
        own = model if framework.is_ours else network.twin(model, framework)
        return trainer(framework, own.train(), images, labels)

    # A step in float64 would take minutes, so the first update is checked against PyTorch's.
    _, *peers = everyone = frameworks(options)
    expected = None
    if peers:
        oracle = contender(peers[0])
        expected = oracle.read(oracle.run())
    return Trial([contender(framework) for framework in everyone], expected)


def batch_for(network: Network, model: Any) -> tuple[Array, Array]:
    """Random images, and labels of the shape that Wingrad's `model` predicts."""
    images = random_array(network.training_batch, *network.leading, network.side, network.side)
    with OURS.api.no_grad():
        _, classes, *pixels = model.eval()(OURS.api.tensor(images[:1])).shape
    return images, np.random.default_rng(0).integers(classes, size=(len(images), *pixels))


def _backward(loss: Any) -> None:
    loss.backward()


def trainer(
    framework: Framework, model: Any, images: Array, labels: Array, backward: Backward = _backward
) -> Contender:
    run, initial = step_of(framework, model, labels, backward), sample_of_weights(model)
    return Contender(
        framework.runtime,
        lambda: run(feed(framework, images)).item(),
        setting=framework.setting,
        read=lambda _: sample_of_weights(model) - initial,
    )


def step_of(
    framework: Framework, model: Any, labels: Array, backward: Backward = _backward
) -> Callable[[Any], Any]:
    """Takes a batch of images, trains on it and returns the loss."""
    api = framework.api
    optimizer = api.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    targets = api.tensor(labels, device=framework.device)

    def step(batch: Any) -> Any:
        optimizer.zero_grad()
        loss = api.nn.functional.cross_entropy(model(batch), targets)
        backward(loss)
        optimizer.step()
        return loss

    return function(step) if framework.is_ours else step


def sample_of_weights(model: Any) -> Array:
    return np.concatenate([to_array(parameter).flat[:_SAMPLE] for parameter in model.parameters()])
