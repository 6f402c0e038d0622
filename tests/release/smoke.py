"""Checks a build with nothing but NumPy, as under an emulator or after installing a wheel.

The native float32 kernels must agree with the NumPy references in float64.
"""

from copy import deepcopy
from itertools import product

import numpy as np

import wingrad as wg
from wingrad import nn, optim
from wingrad.backends.cpu import runtime


def network():
    """It meets every kind of kernel. Odd sizes leave vectors and tiles partly filled."""
    return nn.Sequential(
        *(nn.Conv2d(3, 21, 7, 2, 3), nn.BatchNorm2d(21), nn.ReLU(), nn.MaxPool2d(3, 1, 1)),
        *(nn.Conv2d(21, 37, 3, padding=1), nn.ReLU(), nn.Conv2d(37, 37, 3, groups=37), nn.GELU()),
        *(nn.Conv2d(37, 70, 3, 2), nn.SiLU(), nn.ConvTranspose2d(70, 19, 2, 2), nn.AvgPool2d(2)),
        *(
            nn.Flatten(2),
            nn.Conv1d(19, 18, 4),
            nn.Tanh(),
            nn.Conv1d(18, 17, 5),
            nn.Conv1d(17, 9, 3),
        ),
        *(nn.Flatten(), nn.Linear(99, 130), nn.LayerNorm(130), nn.Linear(130, 5)),
    )


def trained(model, images, kind, trace):
    """The change of all weights in two steps."""
    start, optimizer = deepcopy(model.state_dict()), kind(model.parameters())

    def step(images):
        optimizer.minimize(nn.functional.cross_entropy(model(images), wg.arange(len(images))))

    for run in [wg.function(step) if trace else step] * 2:
        run(images)
    return np.concatenate(
        [(p.detach() - start[n]).numpy().ravel() for n, p in model.named_parameters()]
    )


wg.manual_seed(0)
model, images = network(), wg.randn(3, 3, 25, 22)
for kind in (lambda p: optim.SGD(p, 0.01, 0.9), lambda p: optim.Adam(p, 0.01, eps=1.0)):
    expected = trained(deepcopy(model).double(), images.double(), kind, False)
    for name, algorithm, trace in product(
        runtime.instruction_sets(), ("direct", "winograd"), (0, 1)
    ):
        with runtime.use_instruction_set(name), wg.conv_algorithm(algorithm):
            found = trained(deepcopy(model), images, kind, trace)
        error = np.sqrt(np.square(found - expected).sum() / np.square(expected).sum())
        print(f"{name}, {algorithm}, {'traced' if trace else 'eager'}: off by {error:.1e}")
        assert error < 1e-4
