"""Products at the precision "medium": on the processor's own instructions, or on an emulation."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import wingrad as wg
import wingrad.nn.functional as F
from kernels.harness import LAYOUTS, assert_close, exact, norm, normal
from kernels.products import convolved, eager, packed
from kernels.switches import emulating_bfloat16
from wingrad import nn
from wingrad.backends.cpu import runtime
from wingrad.core.tensor import from_array


@contextmanager
def precision(name):
    before = wg.get_float32_matmul_precision()
    wg.set_float32_matmul_precision(name)
    try:
        yield
    finally:
        wg.set_float32_matmul_precision(before)


@pytest.fixture
def medium(each_build):
    if runtime.instruction_set() == "avx512" and not runtime.has_bfloat16_products():
        pytest.skip("this build has no emulation, and this processor no AVX-512 BF16")
    with emulating_bfloat16(), precision("medium"):
        yield


def rounded(array):
    return exact(array).float().bfloat16().double()


def as_weight_gradient(x, weight):
    images, grad = (wg.tensor(each[None, :, :, None].copy()) for each in (weight, x))
    filters = wg.zeros(len(x), len(weight), 1, 1, requires_grad=True)
    F.conv2d(images, filters).backward(grad)
    return filters.grad.numpy()[:, :, 0, 0]


each_product = pytest.mark.parametrize("product", [eager, packed, convolved, as_weight_gradient])


def assert_passes_round(function, x, weight, layout=np.copy):
    """The result and both gradients, each against the exact product of its rounded factors."""
    tensors = [from_array(layout(each)).requires_grad_() for each in (x, weight)]
    with wg.conv_algorithm("direct"):
        y = function(F, *tensors)
    y.backward(wg.tensor(grad := normal(tuple(y.shape), 9)))
    twins = [rounded(each).requires_grad_() for each in (x, weight)]
    expected = function(torch.nn.functional, *twins)
    expected.backward(rounded(grad))
    assert_close(y.detach().numpy(), expected.detach().numpy())
    for tensor, twin in zip(tensors, twins, strict=True):
        assert_close(tensor.grad.numpy(), twin.grad.numpy())


@pytest.mark.parametrize("seed", range(len(LAYOUTS)))
def test_linear_layers_and_their_gradients(medium, seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.permutation(rng.integers(32, [40, 100, 560]))
    x, weight = normal((rows, depth), seed), normal((columns, depth), seed + 1)
    assert_passes_round(lambda api, *each: api.linear(*each), x, weight, LAYOUTS[seed])


@pytest.mark.parametrize("batch", [(2, 3), (3,), (2, 1)])
def test_batched_products_and_their_gradients(medium, batch):
    a, b = normal((2, 3, 33, 37), 0), normal((*batch, 37, 35), 1)
    assert_passes_round(lambda _, a, b: a @ b, a, b)


@pytest.mark.parametrize(
    ("name", "x", "weight", "options"),
    [
        ("conv2d", (2, 33, 7, 9), (67, 33, 1, 1), {}),
        ("conv2d", (1, 291, 5, 7), (35, 291, 1, 1), {}),
        ("conv2d", (2, 35, 5, 7), (33, 35, 3, 3), {"padding": 1}),
        ("conv2d", (1, 33, 9, 8), (34, 33, 3, 3), {}),
        ("conv2d", (1, 33, 13, 15), (37, 33, 3, 2), {"stride": 2, "padding": 1}),
        ("conv2d", (1, 66, 7, 6), (70, 33, 2, 3), {"groups": 2, "dilation": 2, "padding": 2}),
        ("conv1d", (3, 37, 91), (33, 37, 2), {}),
        ("conv3d", (1, 33, 3, 4, 5), (32, 33, 3, 1, 2), {"padding": (1, 0, 1)}),
        ("conv_transpose2d", (1, 35, 6, 7), (35, 33, 2, 2), {"stride": 2}),
    ],
)
def test_direct_convolutions_and_their_gradients(medium, name, x, weight, options):
    def convolve(api, x, weight):
        return getattr(api, name)(x, weight, **options)

    assert_passes_round(convolve, normal(x, 0).clip(0), normal(weight, 1))


def test_a_first_layer_rounds_whole_rows_of_taps(medium):
    x, weight = normal((1, 3, 17, 19), 0), normal((33, 3, 7, 7), 1)
    with wg.conv_algorithm("direct"):
        y = F.conv2d(wg.tensor(x), wg.tensor(weight), None, 2, 3)
    assert_close(y.numpy(), torch.conv2d(rounded(x), rounded(weight), None, 2, 3).numpy())


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("name", ["linear", "conv1d"])
def test_only_the_factors_are_rounded_and_not_the_epilogue(medium, name, activation):
    def layer(api, weight, bias, x, residual):
        return getattr(api, activation)(getattr(api, name)(x, weight, bias) + residual)

    shapes = [(35, 301), (35,), (41, 301), (41, 35)]
    if name == "conv1d":
        shapes = [(35, 301, 1), (35,), (1, 301, 41), (1, 35, 41)]
    weight, bias, x, residual = map(normal, shapes, range(4))
    traced = wg.function(partial(layer, F, wg.tensor(weight), wg.tensor(bias)))
    expected = layer(torch.nn.functional, rounded(weight), exact(bias), rounded(x), exact(residual))
    assert_close(traced(wg.tensor(x), wg.tensor(residual)).numpy(), expected.numpy())


def test_a_gated_input_is_rounded_after_its_gate(medium):
    x, gate, weight = normal((2, 37, 5, 5), 0), normal((2, 37, 1, 1), 1), normal((33, 37, 1, 1), 2)
    kept = wg.tensor(weight)
    y = wg.function(lambda x, gate: F.conv2d(x * gate, kept))(wg.tensor(x), wg.tensor(gate))
    assert_close(y.numpy(), torch.conv2d(rounded(x * gate), rounded(weight)).numpy())


@each_product
def test_factors_round_to_nearest_even(medium, product):
    rng = np.random.default_rng(0)
    high = rng.integers(0x0080, 0x7F7F, (33, 35)) | rng.integers(2, size=(33, 35)) << 15
    low = rng.choice([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], high.shape)
    values, identity = (high << 16 | low).astype(np.uint32).view(np.float32), np.eye(35, dtype="f")
    np.testing.assert_array_equal(product(values, identity), rounded(values))
    np.testing.assert_array_equal(product(identity, values), rounded(values).T)


@each_product
def test_nan_and_infinities_keep_their_places(medium, product):
    x, weight = normal((37, 67), 0), normal((35, 67), 1)
    # Rounding these as numbers would give an infinity and a zero.
    nans = np.array([0x7F800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    for factor in (x, weight):
        factor[[1, 8], [0, 66]] = nans
        factor[[3, 4, 5, 34], [33, 34, 66, 2]] = np.inf, -np.inf, np.inf, -np.inf
    x[6] = 0
    with np.errstate(invalid="ignore"):
        expected = (rounded(x)[:, None] * rounded(weight)).sum(2)
    assert_close(product(x, weight), expected.numpy())


def test_subnormal_factors_and_sums_are_zeros(medium):
    x, weight = np.zeros((2, 32, 32), np.float32)
    x[:3, 0], weight[:2, 0] = (2.0**-127, 2.0**-126, 2.0**-125), (2.0**100, 0.5)
    assert eager(x, weight)[:3, :2].tolist() == [[0, 0], [2.0**-26, 0], [2.0**-25, 2.0**-126]]


def test_the_emulation_adds_the_high_half_first_and_rounds_each_sum(medium):
    if runtime.instruction_set() == "avx512":
        pytest.skip("this build has no emulation")
    x, weight = normal((32, 64), 0), normal((32, 64), 1)
    sums = torch.zeros(32, 32)
    for k in range(32):
        for term in (k + 32, k):
            sums = (sums + rounded(x)[:, term, None] * rounded(weight)[:, term]).float()
    np.testing.assert_array_equal(eager(x, weight), sums)


@each_product
@pytest.mark.parametrize("sizes", [(31, 64, 64), (64, 31, 64), (64, 64, 31)])
def test_thin_products_stay_float32(medium, product, sizes):
    x, weight = normal(sizes[:2], 0), normal(sizes[:0:-1], 1)
    found = product(x, weight)
    with precision("highest"):
        np.testing.assert_array_equal(found, product(x, weight))


def test_tiles_and_the_pixels_that_they_leave_out_stay_float32(medium):
    def passes():
        tensors = [wg.tensor(each, requires_grad=True) for each in (x, weight)]
        with wg.conv_algorithm("winograd"):
            y = F.conv2d(*tensors, None, 1, 1)
        y.backward(y.detach())
        return y.detach(), *(each.grad for each in tensors)

    x, weight = normal((2, 32, 16, 16), 0), normal((32, 32, 3, 3), 1)
    x[:, :, ::5, ::5] *= 1e6
    found = passes()
    with precision("highest"):
        assert all(map(wg.equal, found, passes()))


def test_it_has_an_effect_only_where_the_processor_has_the_instruction(each_instruction_set):
    x, weight = normal((64, 64), 0), normal((64, 64), 1)
    strict = eager(x, weight)
    with precision("medium"):
        assert np.array_equal(eager(x, weight), strict) != runtime.has_bfloat16_products()


def _in_eager_mode(layer, path):
    return layer


def _traced(layer, path):
    return wg.function(layer)


def _loaded(layer, path):
    wg.onnx.export(layer, wg.zeros(1, 256, 35), path)
    return wg.onnx.load(path)


@pytest.mark.parametrize("first", ["highest", "medium"])
@pytest.mark.parametrize("prepare", [_in_eager_mode, _traced, _loaded])
def test_a_change_takes_effect_at_once(medium, prepare, first, tmp_path):
    """The weight is large enough to be held only in packed form, which must lose no bits."""
    layer, x = nn.Conv1d(256, 256, 1, bias=False).requires_grad_(False), normal((1, 256, 35), 0)
    weight, model = layer.weight.numpy().copy(), prepare(layer, tmp_path / "layer.onnx")
    for name in (first, first, first, "medium", "high", "medium", "highest"):
        factor = rounded if name == "medium" else exact
        with precision(name):
            found = model(wg.tensor(x)).numpy()
        assert_close(found, torch.conv1d(factor(x), factor(weight)).numpy(), context=name)
    np.testing.assert_array_equal(layer.weight.numpy(), weight)


def test_what_a_graph_keeps_of_its_weights_is_never_rounded(medium):
    a, b, x = (wg.tensor(normal((40, 40), seed)) for seed in range(3))
    traced = wg.function(lambda x: x + a @ b)
    during = traced(x)
    assert not wg.allclose(x + a @ b, during, atol=1e-3)
    with precision("highest"):
        assert wg.equal(during, x + a @ b)
        assert wg.equal(traced(x), during)


def test_constants_are_folded_and_exported_in_float32(medium, tmp_path):
    def shifted(x):
        return x + wg.tensor(values) @ wg.tensor(values)

    values, x = normal((40, 40), 0), wg.zeros(40, 40)
    wg.onnx.export(shifted, x, tmp_path / "shifted.onnx")
    for function in (wg.function(shifted), wg.onnx.load(tmp_path / "shifted.onnx")):
        assert_close(function(x).numpy(), (exact(values) @ exact(values)).numpy())


def test_the_setting_holds_in_all_threads_and_its_suspension_in_one(medium):
    x, weight = normal((32, 32), 0), normal((32, 32), 1)
    with runtime.without_bfloat16(), ThreadPoolExecutor(1) as pool:
        assert_close(eager(x, weight), (exact(x) @ exact(weight).T).numpy())
        assert_close(
            pool.submit(eager, x, weight).result(), (rounded(x) @ rounded(weight).T).numpy()
        )


@pytest.mark.parametrize("wrap", [lambda step: step, wg.function], ids=["eager", "traced"])
def test_a_small_network_trains_as_in_float32(medium, wrap):
    def losses():
        wg.manual_seed(0)
        model = nn.Sequential(
            *(nn.Conv1d(32, 32, 1), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2)),
        )
        optimizer = wg.optim.Adam(model.parameters(), 0.01)

        @wrap
        def step(x, labels):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(x), labels)).backward()
            optimizer.step()
            return loss

        return np.array([step(x, labels).item() for _ in range(20)])

    x = wg.tensor(normal((48, 32, 2), 0))
    labels = (x[:, 0, 0] * x[:, 1, 1] > 0).long()
    found = losses()
    with precision("highest"):
        strict = losses()
    assert found[-1] < found[0] / 20
    assert 1e-6 < norm(found - strict) / norm(strict) < 0.02
