from itertools import permutations

import numpy as np
import pytest

from kernels.harness import LAYOUTS, cropped, in_layouts, launch, native, normal, off_a_float
from wingrad.ops.joining import CAT

pytestmark = pytest.mark.usefixtures("each_build")


def copy_into(target, source):
    return launch(lambda launches, source, target: launches.copy(source, target), source, target)


def assert_copied(target, source):
    assert copy_into(target, source) is target
    assert np.array_equal(target, source), (source.shape, source.strides, target.strides)


@pytest.mark.parametrize(
    "shape",
    [(8193,), (8192,), (131, 67), (2, 3, 45, 47), (3, 35, 1, 67), (3, 4, 5, 7, 17)],
    ids=str,
)
def test_from_any_layout_to_any_other(shape):
    x = normal(shape, 0)
    for source in (layout(x) for layout in LAYOUTS):
        for target in (layout(np.zeros_like(x)) for layout in LAYOUTS if layout is not off_a_float):
            assert_copied(target, source)


def test_every_transposition_writes_only_its_target():
    x = normal((3, 17, 5, 70), 0)
    for order in permutations(range(4)):
        target = cropped(np.zeros(x.transpose(order).shape, np.float32))
        assert_copied(target, x.transpose(order))
        assert np.isnan(target.base).sum() == target.base.size - target.size


@pytest.mark.parametrize("planes", [2, 3, 4, 5])
@pytest.mark.parametrize(("matrices", "length"), [(1, 5001), (300, 58), (7, 3), (900, 2)])
def test_few_planes_are_interleaved_and_parted(planes, matrices, length, threads):
    threads(3)
    for shape in ((2, matrices, planes, length), (2, matrices, length, planes)):
        source = normal(shape, 0).swapaxes(2, 3)
        assert_copied(np.zeros(source.shape, np.float32), source)
        assert_copied(np.zeros((2, matrices + 1, *source.shape[2:]), np.float32)[:, 1:], source)


def test_every_broadcast():
    shape = (3, 19, 5, 67)
    for repeats in np.ndindex(2, 2, 2, 2):
        source = np.broadcast_to(normal(np.where(repeats, 1, shape), 0), shape)
        for layout in LAYOUTS[:3]:
            assert_copied(layout(np.zeros(shape, np.float32)), source)


def test_every_bit_is_kept():
    """Negative zero, subnormals and the payloads of NaNs among them."""
    bits = np.random.default_rng(0).integers(2**32, size=(131, 67), dtype=np.uint32)
    bits[:2] = [[0x80000000], [0x7F800001]]
    for source in (bits, bits.T, np.broadcast_to(bits[:, :1], bits.shape)):
        target = copy_into(np.empty(source.shape, np.float32), source.view(np.float32))
        assert np.array_equal(target.view(np.uint32), source)


@pytest.mark.parametrize("dtype", [bool, np.float16, np.int32, np.float64])
def test_any_width(dtype):
    x = (normal((3, 45, 70), 0) * 9).astype(dtype)
    for source in (x, x[:, ::-1, ::2], x.transpose(2, 0, 1), np.broadcast_to(x[..., :1], x.shape)):
        assert_copied(np.zeros(source.shape, dtype), source)


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("sizes", [(1, 19, 4), (1, 1)], ids=str)
def test_cat(axis, sizes):
    others = (19, 37, 29) if max(sizes) == 1 else (11, 19, 13)
    pieces = [normal((*others[:axis], size, *others[axis:]), i) for i, size in enumerate(sizes)]
    expected = np.concatenate(pieces, axis)
    for arrays in in_layouts(*pieces):
        assert np.array_equal(native(CAT, *arrays, axis=axis), expected)
