"""Pooling, padding and resizing on seeded random geometry, against PyTorch."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad.ops import padding, pooling, resize


def compare(function, array, *arguments, **options):
    """Values and gradient agree with PyTorch's function of that name, or both refuse."""
    case = f"{function.__name__} of {array.shape} with {arguments} {options}"
    ours, theirs = (library.tensor(array, requires_grad=True) for library in (wg, torch))
    try:
        expected = getattr(torch.nn.functional, function.__name__)(theirs, *arguments, **options)
    except RuntimeError:
        with pytest.raises(wg.WingradError):
            function(ours, *arguments, **options)
        return
    result = function(ours, *arguments, **options)
    if options.get("return_indices"):
        (result, indices), (expected, expected_indices) = result, expected
        np.testing.assert_array_equal(indices.numpy(), expected_indices.numpy(), case)
    weights = np.random.default_rng(0).standard_normal(result.shape)
    result.backward(wg.tensor(weights))
    expected.backward(torch.tensor(weights))
    for a, b in ((result, expected), (ours.grad, theirs.grad)):
        a, b = a.detach().numpy(), b.detach().numpy()
        np.testing.assert_allclose(a, b, atol=1e-12, strict=True, err_msg=case)


def numbers(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def flag(rng):
    return bool(rng.integers(2))


@pytest.mark.parametrize("rank", [1, 2])
def test_pooling(rank):
    rng = np.random.default_rng(rank)
    maximum, average = (getattr(pooling, f"{kind}_pool{rank}d") for kind in ("max", "avg"))
    for _ in range(120):
        # Rounding makes ties, which must go to the same entry as in PyTorch.
        x = rng.standard_normal((2,) * (1 + flag(rng)) + numbers(rng, 3, 10, rank)).round()
        kernel, stride = numbers(rng, 1, 5, rank), numbers(rng, 1, 4, rank)
        window = kernel, stride, tuple(int(rng.integers(k // 2 + 1)) for k in kernel)
        options = {"divisor_override": 3} if rank == 2 and flag(rng) else {}
        compare(average, x, *window, flag(rng), flag(rng), **options)
        x[rng.random(x.shape) < 0.1] = rng.choice([np.nan, -np.inf])
        compare(maximum, x, *window, numbers(rng, 1, 3, rank), flag(rng), return_indices=True)


@pytest.mark.parametrize("rank", [1, 2])
def test_adaptive_pooling(rank):
    rng = np.random.default_rng(rank)
    for _ in range(60):
        x = rng.standard_normal((2,) * (1 + flag(rng)) + numbers(rng, 1, 10, rank)).round()
        size = numbers(rng, 1, 6, rank)
        compare(getattr(pooling, f"adaptive_avg_pool{rank}d"), x, size)
        compare(getattr(pooling, f"adaptive_max_pool{rank}d"), x, size, return_indices=True)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(mode):
    rng = np.random.default_rng(0)
    for _ in range(80):
        rank = int(rng.integers(1, 4))
        x = rng.standard_normal((2, 1, *numbers(rng, 3, 6, rank)))
        low = 0 if mode == "circular" else -1
        compare(padding.pad, x, numbers(rng, low, 5, 2 * rank), mode)


@pytest.mark.parametrize(
    ("mode", "rank"),
    [(mode, rank) for mode in ("nearest", "nearest-exact", "area") for rank in (1, 2, 3)]
    + [("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)],
)
def test_resizing(mode, rank):
    rng = np.random.default_rng(rank)
    for _ in range(60):
        sizes, options = numbers(rng, 1, 10, rank), {"size": numbers(rng, 1, 12, rank)}
        if flag(rng):
            sizes = numbers(rng, 5, 10, rank)
            factors = tuple(rng.choice([0.4, 0.5, 0.75, 1, 1.5, 1.7, 2, 3], rank).tolist())
            options = {"scale_factor": factors, "recompute_scale_factor": flag(rng)}
        if "linear" in mode or "cubic" in mode:
            # PyTorch's antialiasing repeats the first row where the output is one column wide.
            can_antialias = rank == 2 and options.get("size", sizes)[-1] > 1
            options |= {"align_corners": flag(rng), "antialias": can_antialias and flag(rng)}
        x = rng.standard_normal((2, 2, *sizes))
        compare(resize.interpolate, x, mode=mode, **options)


def test_an_average_at_the_edge_leaves_out_what_overhangs():
    x = wg.tensor([[[2.0, 4.0, 6.0]]])
    result = pooling.avg_pool1d(x, 2, 2, ceil_mode=True, count_include_pad=True)
    assert result.tolist() == [[[3, 6]]]


def test_a_linear_resize_to_one_entry_samples_the_centre():
    x = wg.tensor([[[0.0, 2.0, 4.0, 6.0]]])
    assert resize.interpolate(x, 1, mode="linear").tolist() == [[[3]]]


def test_padded_zeros_take_part_in_a_maximum():
    x = padding.pad(wg.tensor([[[-1.0, -2.0]]]), (1, 0))
    assert pooling.max_pool1d(x, 2, 1).tolist() == [[[0, -1]]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: wg.cat([x, x], 1),
        lambda x: x[:, 1:, ::2].clone(),
        lambda x: padding.pad(x, (1, 2, 2, 1)),
        lambda x: padding.pad(x, (1, 2, 2, 1), "reflect"),
        lambda x: pooling.max_pool2d(x, 3, 2, 1),
        lambda x: pooling.avg_pool2d(x, 2),
        lambda x: pooling.adaptive_avg_pool2d(x, 4),
        lambda x: resize.interpolate(x, scale_factor=2),
        lambda x: resize.interpolate(x, (5, 9), mode="bilinear"),
    ],
)
def test_channels_stay_last_in_memory_and_an_empty_batch_passes(function):
    x = wg.ones(2, 6, 6, 3).permute(0, 3, 1, 2)
    result = function(x).numpy()
    assert result.strides[1] == result.itemsize
    empty = wg.ones(0, 3, 6, 6, requires_grad=True)
    assert function(empty).detach().numpy().shape == (0, *result.shape[1:])
    function(empty).sum().backward()
    assert empty.grad.numpy().shape == empty.shape


def test_a_long_float32_sum_to_size_does_not_drift():
    total = wg.full((1_000_000, 2), 0.1).sum_to_size(2)
    np.testing.assert_allclose(total.numpy(), 100_000, rtol=1e-7)
