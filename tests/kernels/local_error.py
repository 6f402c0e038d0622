"""Convolutions that tempt a tile to mix its inputs, and each output's error in its own window."""

from typing import Any, NamedTuple

import numpy as np
import torch

import wingrad as wg
from kernels.harness import normal as normal_array

TOLERANCE = 1e-4  # of the sum of |weight x input| over the window
_UNDERFLOW = float(np.finfo(np.float32).tiny)
_SAME = {"stride": 1, "padding": [1, 1]}

# Kernels and strides. Each has a tile, as a whole or for some of its phases.
LAYERS = [
    *[((3, 3), 1)] * 6,
    *[((taps,), 1) for taps in (3, 4, 5)] * 2,
    ((1, 3), 1),
    ((3, 3), 2),
    ((4, 4), 2),
    ((5, 5), 2),
    ((7, 7), 2),
    ((7,), 2),
]
# Those that only the CPU tiles, with their dilations and groups too.
FURTHER_LAYERS = [
    *[((3, 3), 1, dilation, groups) for dilation, groups in ((2, 1), (5, 1), (1, 3), (2, 2))],
    *[(kernel, 1, 1, 1) for kernel in ((5, 5), (7, 7), (1, 7), (7, 1), (3, 1), (2, 3))],
    *[((taps,), 1, dilation, 1) for taps, dilation in ((3, 4), (7, 1), (7, 3), (11, 2), (31, 1))],
    *[((3, 3, 3), stride, 1, 1) for stride in (1, 1, 1, 2)],
    ((3, 3), 2, 1, 2),
    ((16,), 1, 1, 2),
    ((3, 1, 1), 1, 1, 1),
    ((3, 3, 3), 1, 2, 2),
]
# For one output channel: whole kernels, and the taps that are left at the image's right edge.
TINY_WEIGHTS = [
    (np.s_[0, :3], 1e-10),
    (np.s_[0, :3], 3e-4),
    (np.s_[0, :10, :, :2], 1e-10),
    (np.s_[0, :10, :, :2], 3e-4),
]


class Case(NamedTuple):
    x: np.ndarray
    weight: np.ndarray
    bias: np.ndarray | None
    is_transposed: bool
    options: dict[str, Any]

    def layer(self, api, x, weight, bias=None):
        name = f"conv{'_transpose' * self.is_transposed}{self.x.ndim - 2}d"
        return getattr(api.nn.functional, name)(x, weight, bias, **self.options)

    def arrays(self):
        return [array for array in self[:3] if array is not None]


def eager(case):
    return case.layer(wg, *map(wg.tensor, case.arrays())).numpy()


def fused(case):
    """The sum with a residual makes a fused node, which may write over that residual."""
    function = wg.function(lambda added, *given: case.layer(wg, *given) + added * 2)
    zeros = wg.zeros(*_in_float64(case).shape)
    return function(zeros, *map(wg.tensor, case.arrays())).numpy()


def as_data_gradient(case):
    """A layer is the data gradient of its adjoint."""
    start = wg.zeros(*_in_float64(case).shape, requires_grad=True)
    adjoint = case._replace(is_transposed=not case.is_transposed)
    if adjoint.is_transposed:
        stride, padding = case.options["stride"], case.options["padding"]
        lengths = zip(case.x.shape[2:], padding, case.weight.shape[2:], strict=True)
        unread = [(length + 2 * pad - taps) % stride for length, pad, taps in lengths]
        adjoint = adjoint._replace(options={**case.options, "output_padding": unread})
    adjoint.layer(wg, start, wg.tensor(case.weight)).backward(wg.tensor(case.x))
    return start.grad.numpy()


WAYS = (eager, fused, as_data_gradient)


def _in_float64(case, prepare=np.asarray):
    arrays = (torch.tensor(prepare(array), dtype=torch.float64) for array in case.arrays())
    return case.layer(torch, *arrays).numpy()


def worst_error(case, ours):
    """The most that an output is off, as a share of its window's sum. Blank ones must be exact."""
    exact, sizes = _in_float64(case), _in_float64(case, np.abs)
    is_finite = np.isfinite(sizes)
    assert not np.isfinite(ours[~is_finite]).any()
    is_blank = _in_float64(case._replace(bias=None), np.abs) == 0
    np.testing.assert_array_equal(ours[is_blank], exact[is_blank])
    errors = np.abs(ours[is_finite] - exact[is_finite]) / (sizes[is_finite] + _UNDERFLOW)
    return errors.max(initial=0)


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _some(rng, count):
    """All of an axis, one place on it, a run or a scattering."""
    start = rng.integers(count)
    run = slice(start, rng.integers(start, count) + 1)
    return _pick(rng, slice(None), slice(start, start + 1), run, rng.random(count) < rng.random())


def _region(rng, shape):
    region = np.zeros(shape, bool)
    box = [slice(*sorted(rng.choice(length + 1, 2, replace=False))) for length in shape[2:]]
    pixel = [rng.integers(length) for length in shape[2:]]
    region[(slice(None), _some(rng, shape[1]), *_pick(rng, box, box, pixel))] = True
    return region


def _any_input(rng, shape):
    normal = rng.standard_normal(shape)
    x = _pick(
        rng,
        normal,
        np.maximum(normal, 0),
        np.ones(shape),
        normal + 100,
        normal * (rng.random(shape) < 10 ** rng.uniform(-3, 0)),
        normal * (rng.random((shape[0], 1, *shape[2:])) < 0.2),
        normal * np.exp(rng.uniform(0, 4) * rng.standard_normal(shape)),
        normal * rng.uniform(0.05, 1) ** np.arange(shape[-1]),
    )
    if rng.random() < 0.3:
        x *= 10 ** (rng.uniform(0, 6) * rng.uniform(-1, 1, (shape[1], *[1] * len(shape[2:]))))
    size = 10 ** _pick(rng, 0, rng.uniform(-20, 20))
    x *= size / max(np.abs(x).max(), 1e-30)
    for _ in range(rng.integers(4)):
        region = _region(rng, shape)
        blank = region.any(1, keepdims=True)
        # Values of a few hundred times the rest are the hardest to tell from ordinary ones.
        near, far = size * 10 ** rng.uniform(-5, 5), 10 ** rng.uniform(-20, 20)
        value = _pick(rng, 0, 0, near, near, -near, far, -far, _pick(rng, np.inf, np.nan))
        if value == 0:
            region = _pick(rng, region, blank)
        x = np.where(region, value * _pick(rng, 1, normal), x)
    return np.clip(x, -1e20, 1e20, where=np.isfinite(x), out=x)


def any_mask(rng, shape):
    """True at the taps that are hidden: the future, or any, for all channels or for some."""
    taps = np.arange(np.prod(shape[2:])).reshape(shape[2:])
    middle, one = taps.size // 2, taps == rng.integers(taps.size)
    hidden = _pick(rng, taps > middle, taps >= middle, one, ~one)
    channels = np.zeros((*shape[:2], *[1] * taps.ndim), bool)
    channels[_some(rng, shape[0])] = True
    if rng.random() < 0.5:
        channels[:, _some(rng, shape[1])] = False
    if not channels.any():
        channels[:, rng.integers(shape[1])] = True
    return channels & hidden


def _any_weight(rng, shape):
    normal = rng.standard_normal(shape)
    heavy = normal * np.exp(rng.standard_normal(shape))
    weight = _pick(rng, normal, normal, rng.uniform(-1, 1, shape), np.ones(shape), heavy)
    for axis in range(2):
        if rng.random() < 0.2:
            scales = 10 ** (rng.uniform(0, 4) * rng.uniform(-1, 0, shape[axis]))
            weight *= scales.reshape(-1, *[1] * (len(shape) - 1 - axis))
    if rng.random() < 0.35:
        tiny = _pick(rng, 0, 10 ** rng.uniform(-4, 0), 10 ** rng.uniform(-20, 0))
        weight[any_mask(rng, shape)] *= tiny
    return weight * 10 ** _pick(rng, 0, rng.uniform(-12, 12))


def any_case(rng, most_channels=96, layers=LAYERS):
    """Its products stay within the range of float32."""
    kernel, stride, dilation, groups = (*_pick(rng, *layers), 1, 1)[:4]
    inputs, outputs = np.rint(most_channels ** rng.uniform(0.15, 1, 2)).astype(int).tolist()
    is_transposed = bool(rng.random() < 0.35)
    size = [taps * dilation + rng.integers(4, (40, 16, 7)[len(kernel) - 1]) for taps in kernel]
    x = _any_input(rng, (rng.integers(1, 3), groups * inputs, *size))
    channels = (inputs, outputs) if is_transposed else (outputs, inputs)
    weight = _any_weight(rng, (groups * channels[0], channels[1], *kernel))
    bias = _pick(rng, None, None, rng.standard_normal(groups * outputs).astype(np.float32))
    options = {"stride": stride, "padding": [int(rng.integers(taps)) for taps in kernel]}
    options |= {"dilation": dilation, "groups": groups}
    return Case(x.astype(np.float32), weight.astype(np.float32), bias, is_transposed, options)


def worst_error_of(seed, most_channels=96, layers=LAYERS):
    """In one of the ways to reach a kernel, mostly with tiles wherever there are any."""
    rng = np.random.default_rng(seed)
    case, run = any_case(rng, most_channels, layers), _pick(rng, eager, *WAYS)
    if run is as_data_gradient:
        case = case._replace(bias=None)
    with wg.conv_algorithm(_pick(rng, "winograd", "winograd", "winograd", "auto")):
        return worst_error(case, run(case))


def assert_blank_windows_are_zero(run):
    x = np.zeros((1, 64, 32, 32), np.float32)
    x[..., :13] = 1
    y = run(Case(x, np.ones((64, 64, 3, 3), np.float32), None, False, _SAME))
    assert (y == 0).sum() == 36_864
    assert y.min() == 0


def assert_a_sentinel_spares_its_neighbours(run):
    x = np.full((1, 64, 32, 32), -1e9, np.float32)
    x[..., 3:-3, 3:-3] = 1
    y = run(Case(x, np.ones((64, 64, 3, 3), np.float32), None, False, _SAME))
    np.testing.assert_allclose(y[..., 4:-4, 4:-4], 576, rtol=1e-5)


def assert_tiny_weights_are_accurate(where, factor, is_transposed):
    """The input channels of the tiny weights are alone in half of the image."""
    x, weight = normal_array((1, 32, 12, 12), 0), normal_array((32, 32, 3, 3), 1)
    weight = np.sign(weight) + weight / 4  # so that no tap is tiny by chance
    x[:, : where[1].stop] *= 4
    x[:, where[1].stop :, :, 5:] = 0
    weight[where] *= factor
    if is_transposed:
        weight = np.flip(weight.swapaxes(0, 1), (2, 3)).copy()
    case = Case(x, weight, None, is_transposed, _SAME)
    with wg.conv_algorithm("winograd"):
        assert worst_error(case, eager(case)) <= TOLERANCE


def assert_masked_inputs_change_nothing(seed, layers=LAYERS):
    """No bit of an output that meets the changed inputs only at taps of zero."""
    rng = np.random.default_rng(seed)
    case, run = any_case(rng, 40, layers), _pick(rng, *WAYS)
    x, weight = normal_array(case.x.shape, seed), normal_array(case.weight.shape, seed + 1)
    weight[any_mask(rng, weight.shape)] = 0
    case, region = case._replace(x=x, weight=weight, bias=None), _region(rng, x.shape)
    is_blind = _in_float64(case._replace(x=region), np.abs) == 0
    value = np.float32(_pick(rng, 0, 0.5, -1e9, 3e38))
    with wg.conv_algorithm("winograd"):
        before, after = run(case), run(case._replace(x=np.where(region, value, x)))
    np.testing.assert_array_equal(before[is_blind], after[is_blind], str(seed))
