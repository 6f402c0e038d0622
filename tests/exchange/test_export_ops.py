"""Every op's samples, exported and run by ONNX Runtime."""

import re
from itertools import product

import numpy as np
import pytest
from exchange.exported import runner
from ops.recorders import assert_close
from ops.test_samples import VALID, arrays_of, flatten, for_each
from ops.test_symbolic_sizes import FUNCTIONS

import wingrad as wg
import wingrad.nn.functional as F

TOLERANCE = 1e-5

# Python reads their values, so they cannot be traced.
EAGER = r"elementwise\.allclose_and_equal"
NO_FORM = r"(bits|lapack|optimizer|random)\..*"
# ONNX leaves it to the runtime whether a NaN wins a comparison.
NAN_ORDER = r"reductions\.(a|arg)?(max|min)_nan|spatial\.max_pool2d_non_finite"
# Their first size must match one that is fixed.
TIED = r"elementwise\.logical_(and|or|xor)|linalg\.matmul_(\(4,\)_\((2,)?4,5\)|integers)"
SAME = [s for s in VALID if not re.fullmatch(f"{EAGER}|{NO_FORM}|{NAN_ORDER}", s.name)]
NO_DYNAMIC_FORM = f"{TIED}|reductions.cumprod_(first|bool)"


def named(pattern):
    return [sample for sample in VALID if re.fullmatch(pattern, sample.name)]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Exports a function from the first list of arrays, and compares on each list."""
    path = tmp_path_factory.mktemp("export") / "model.onnx"

    def check(function, *feeds, dynamic_axes=()):
        def call(*tensors):
            """The first input is an output too, as some results follow from its shape alone."""
            results = flatten(function(*(x.clone() for x in tensors)))
            return [*filter(wg.is_tensor, results), *tensors[:1]]

        names = [f"x{i}" for i in range(len(feeds[0]))]
        axes = {names[i]: dynamic_axes[i] for i in dynamic_axes}
        wg.onnx.export(call, tuple(feeds[0]), path, input_names=names, dynamic_axes=axes)
        run = runner(path)
        for arrays in feeds:
            for actual, expected in zip(run(*arrays), call(*map(wg.tensor, arrays)), strict=True):
                assert_close(actual, expected.detach().numpy(), TOLERANCE)

    return check


@pytest.fixture
def check_sample(check, sample):
    def check_sample(dynamic):
        axes = {i: {0: "batch"} for i in sample.symbolic if dynamic}
        check(lambda *x: sample.call(wg, *x), arrays_of(sample, np.float32), dynamic_axes=axes)

    return check_sample


@for_each(SAME)
def test_a_sample_gives_the_same(sample, check_sample):
    check_sample(dynamic=False)
    if sample.symbolic and not re.fullmatch(NO_DYNAMIC_FORM, sample.name):
        check_sample(dynamic=True)


@for_each(named(f"{EAGER}|{NO_FORM}|{NO_DYNAMIC_FORM}"))
def test_a_sample_without_an_onnx_form_is_refused(sample, check_sample):
    with pytest.raises(wg.GraphError, match=r"needs the values|no ONNX form|cannot be dynamic"):
        check_sample(dynamic=True)


def resizes():
    corners = [{}, {"align_corners": True}, {"antialias": True}]
    modes = [{"mode": mode} for mode in ("nearest", "nearest-exact", "area")]
    modes += [{"mode": mode, **how} for mode, how in product(("bilinear", "bicubic"), corners)]
    sizes = [{"size": (1, 11)}, {"scale_factor": (3, 2)}, {"scale_factor": (0.7, 1.1)}]
    return [mode | size for mode, size in product(modes, sizes)]


def with_options(function, options):
    return lambda x: function(x, **options)


KERNEL = np.random.default_rng(1).standard_normal((4, 2, 3, 3), np.float32)
AT_ANY_SIZE = {
    **{name: function for name, function in FUNCTIONS.items() if name != "random"},
    **{f"resize {options}": with_options(F.interpolate, options) for options in resizes()},
    "max_pool indices": lambda x: F.max_pool2d(x, 2, 2, 1, 2, True, return_indices=True),
    "global max": lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True),
    "strip pools": lambda x: [
        F.adaptive_avg_pool2d(x, (1, None)),
        F.max_pool2d(x, (2, x.shape[3])),
    ],
    "avg_pool with padding": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    "avg_pool without": lambda x: F.avg_pool2d(x, 3, 2, 1, True, count_include_pad=False),
    "conv": lambda x: F.conv2d(F.pad(x, (0, x.shape[3] % 2)), wg.tensor(KERNEL), groups=2),
    "conv_transpose": lambda x: F.conv_transpose2d(x, wg.tensor(KERNEL), None, 2, 1, 1),
    "circular": lambda x: F.pad(x, (1, 2, x.shape[2] % 2, 0), "circular"),
    "ranges": lambda x: [wg.arange(x.shape[3], -2, -2), wg.linspace(1, 2, x.shape[0])],
    "norms": lambda x: [F.group_norm(x, 2), F.instance_norm(x), F.layer_norm(x, x.shape[2:])],
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.5),
    "statistics": lambda x: [x.mean((0, 2)), x.var(3), x.logsumexp(2), x.cumsum(2), x.cumprod(1)],
}


@pytest.mark.parametrize("function", AT_ANY_SIZE.values(), ids=AT_ANY_SIZE)
def test_a_file_serves_other_sizes_than_its_example(function, check):
    random, shapes = np.random.default_rng(0), [(2, 4, 7, 6), (1, 4, 6, 3), (3, 4, 5, 8)]
    feeds = [[random.standard_normal(shape, np.float32)] for shape in shapes]
    check(function, *feeds, dynamic_axes={0: [0, 2, 3]})
    check(function, feeds[0])


def test_small_arguments_keep_their_precision(check):
    x = np.float32([1e-30, -1e-10, 1e-6, 1e-3])
    check(lambda x: [x.log1p() / x, x.expm1() / x], [x])


def test_large_integers_stay_exact(check):
    a, b = np.array([2**62 + 1, -(2**62) - 3, 2**31 + 5, 7]), np.array([3, 2**33, -7, 2**31])
    check(lambda a, b: [a // b, a % b, a.fmod(b), a.maximum(b), a.minimum(b), a >> 2], [a, b])
    check(lambda a, b: [a.amax(), a.amin(), a.relu(), a.abs(), a.cumsum(0)], [a, b])
