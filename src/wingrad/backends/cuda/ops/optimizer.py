"""The optimisers' updates, each one pass. Coefficients lie on the GPU, where a graph finds them."""

from __future__ import annotations

from wingrad.backends.cuda import maps
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.operands import Out, Table
from wingrad.backends.cuda.ops.registry import implements
from wingrad.ops.optimizer import ADAM_UPDATE, SGD_UPDATE

_SGD = """
      const T rate = c[0], decay = c[3], g = decay ? grad + decay * parameter : grad;"""
_PLAIN_STEP = """
      new_parameter = parameter - rate * g;"""
_STEP_WITH_MOMENTUM = """
      const T momentum = c[1], moved = momentum * velocity + T(c[2]) * g;
      new_parameter = parameter - rate * ({direction});
      new_velocity = moved;"""
_ADAM = """
      const T rate = c[0], eps = c[3], correction = c[4], decay = c[5], shrink = c[6];
      const T g = decay ? grad + decay * parameter : grad;
      const T m = T(c[1]) * mean + T(1 - c[1]) * g, v = T(c[2]) * square + T(1 - c[2]) * g * g;
      new_parameter = shrink * parameter - rate * m / (sqrt(v) / correction + eps);
      new_mean = m, new_square = v;"""


def _update(body: str, coefficients: GpuArray, grad: GpuArray, **old: GpuArray) -> list[GpuArray]:
    # The results follow the gradient's memory order, so from the second step on all agree.
    new = {f"new_{name}": Out(grad.new_like()) for name in old}
    maps.run(body, **new, **old, grad=grad, c=Table(coefficients.contiguous()))
    return [each.array for each in new.values()]


@implements(SGD_UPDATE)
def _sgd(
    coefficients: GpuArray, parameter: GpuArray, grad: GpuArray, *state: GpuArray, nesterov: bool
) -> list[GpuArray]:
    if not state:
        return _update(_SGD + _PLAIN_STEP, coefficients, grad, parameter=parameter)
    step = _STEP_WITH_MOMENTUM.format(direction="g + momentum * moved" if nesterov else "moved")
    return _update(_SGD + step, coefficients, grad, parameter=parameter, velocity=state[0])


@implements(ADAM_UPDATE)
def _adam(
    coefficients: GpuArray, parameter: GpuArray, grad: GpuArray, mean: GpuArray, square: GpuArray
) -> list[GpuArray]:
    return _update(_ADAM, coefficients, grad, parameter=parameter, mean=mean, square=square)
