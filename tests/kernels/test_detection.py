"""Against the ops' references, which tests/exchange compares with ONNX Runtime."""

import numpy as np
import pytest

import wingrad as wg
from kernels.harness import assert_close, in_layouts, native, normal
from kernels.recorded import launched, scattered
from wingrad.ops.detection import NMS, ROI_ALIGN, BoxPooling

pytestmark = pytest.mark.usefixtures("each_build")


@pytest.mark.parametrize("count", [0, 1, 40, 300])
def test_suppression(count):
    rng = np.random.default_rng(count)
    for limit, overlap, is_centred in [
        (1000, 0.5, False),
        (7, 0.25, True),
        (0, 0, False),
        (99, 0, True),
    ]:
        # Whole numbers give ties, empty boxes, and overlaps that equal the threshold.
        boxes = rng.integers(9, size=(2, count, 4)).astype(np.float32)
        scores = rng.integers(30, size=(2, 3, count)).astype(np.float32)
        boxes[1, 20:21], scores[..., 5:6] = np.nan, np.nan
        attrs = {"limit": limit, "overlap": overlap, "least": 3.0, "is_centred": is_centred}
        results = launched(NMS, scattered(boxes, rng), scattered(scores, rng), **attrs)
        for actual, expected in zip(results, NMS.reference(boxes, scores, **attrs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("samples", "is_centred"), [(0, True), (0, False), (2, True)])
def test_pooling_in_boxes_that_leave_the_image_or_are_inside_out(mode, samples, is_centred):
    x, boxes = normal((2, 19, 9, 12), 0), 10 + 9 * normal((12, 4), 1)
    images, pooling = (
        np.arange(12, dtype="i4") % 2,
        BoxPooling((3, 2), samples, 0.6, is_centred, mode),
    )
    expected = ROI_ALIGN.reference(x.astype("f8"), boxes.astype("f8"), images, pooling=pooling)
    for arrays in in_layouts(x, boxes):
        assert_close(native(ROI_ALIGN, *arrays, images, pooling=pooling), expected, 1e-5)


@pytest.mark.parametrize(
    ("side", "image", "error"),
    [(3, 2, wg.IndexingError), (3, -1, wg.IndexingError), (1e7, 0, wg.ShapeError)],
)
def test_a_bad_box_is_refused(side, image, error):
    arrays = normal((2, 3, 5, 5), 0), np.array([[0, 0, side, side]], "f4"), np.array([image])
    with pytest.raises(error):
        native(ROI_ALIGN, *arrays, pooling=BoxPooling((2, 2), 0, 1.0, True, "avg"))
