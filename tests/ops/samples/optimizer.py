"""One step of each update op, against PyTorch's optimiser put in the same state."""

from math import sqrt

import numpy as np
from ops.samples import Sample, normal, uniform

import wingrad as wg
from wingrad.errors import DTypeError, ShapeError
from wingrad.ops.optimizer import adam_update, live_numbers, sgd_update

RATE, BETAS, EPS, STEP = 0.1, (0.8, 0.95), 1e-3, 3


def beside(parameter, numbers):
    return live_numbers(lambda: numbers).to(parameter.device)


def stepped(optimizer_type, parameter, gradient, state, **options):
    parameter.grad = gradient
    optimizer = optimizer_type([parameter], RATE, **options)
    optimizer.state[parameter] = state
    optimizer.step()
    return parameter


def sgd(momentum=0.0, dampening=0.0, weight_decay=0.0, nesterov=False):
    def call(m, parameter, gradient, velocity=None):
        if m is wg:
            coefficients = beside(parameter, [RATE, momentum, 1 - dampening, weight_decay])
            parameter, velocity = sgd_update(parameter, gradient, velocity, coefficients, nesterov)
        else:
            options = {"dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov}
            state = {"momentum_buffer": velocity}
            stepped(m.optim.SGD, parameter, gradient, state, momentum=momentum, **options)
        return parameter if velocity is None else (parameter, velocity)

    return call


def adam(decay=0.0, decoupled=False):
    def call(m, parameter, gradient, mean, square):
        if m is wg:
            first, second = (1 - beta**STEP for beta in BETAS)
            decays = (0.0, 1 - RATE * decay) if decoupled else (decay, 1.0)
            coefficients = beside(parameter, [RATE / first, *BETAS, EPS, sqrt(second), *decays])
            return adam_update(parameter, gradient, mean, square, coefficients)
        state = {"step": m.tensor(STEP - 1.0), "exp_avg": mean, "exp_avg_sq": square}
        kind = m.optim.AdamW if decoupled else m.optim.Adam
        stepped(kind, parameter, gradient, state, betas=BETAS, eps=EPS, weight_decay=decay)
        return parameter, mean, square

    return call


def inputs(count, *shape):
    """The parameter, its gradient, a signed state and a positive one."""
    return [normal(*shape), normal(*shape), normal(*shape), uniform(0.1, 2, *shape)][:count]


def update(*arguments, **checks):
    return Sample(*arguments, order=0, **checks)


SAMPLES = [
    update("sgd", sgd(), *inputs(2, 5, 7)),
    update("sgd_momentum", sgd(0.9, 0.2, 0.1), *inputs(3, 2, 5, 3, 3)),
    update("sgd_nesterov", sgd(0.9, nesterov=True), *inputs(3, 19)),
    update("sgd_nesterov_as_number", sgd(0.9, nesterov=1), *inputs(3, 3)),
    update("sgd_scalar", sgd(0.9), *inputs(3)),
    update("adam", adam(), *inputs(4, 5, 7)),
    update("adam_decay", adam(0.1), *inputs(4, 2, 5, 3, 3)),
    update("adamw", adam(0.1, decoupled=True), *inputs(4, 19)),
    update("adam_scalar", adam(), *inputs(4)),
    update("adam_empty", adam(), *inputs(4, 0, 3)),
    update("gradient_shape", sgd(), normal(3), normal(4), error=ShapeError, match="shape"),
    update("state_shape", adam(), *inputs(3, 3), normal(1), error=ShapeError, match="shape"),
    update("dtype", sgd(), normal(3), np.ones(3, np.float16), error=DTypeError, match="float16"),
]
