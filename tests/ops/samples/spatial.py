"""Padding, resizing and pooling."""

import numpy as np
from ops.samples import Sample, integers, normal

from wingrad.errors import ArgumentError, DTypeError, ShapeError

SIGNAL, IMAGE, VOLUME = normal(2, 3, 11), normal(2, 3, 7, 6), normal(2, 1, 3, 4, 2)
WIDE = normal(2, 19, 8, 6)  # more channels than a SIMD vector holds, and a remainder
TIES = normal(2, 19, 6, 5).round()
NON_FINITE = np.where(normal(2, 19, 6, 5) > 1.5, np.nan, np.where(TIES < 1, -np.inf, TIES))


def case(label, function, x, *arguments, checks=None, **options):
    def call(m, tensor):
        return getattr(m.nn.functional, function)(tensor, *arguments, **options)

    return Sample(f"{function}_{label}", call, x, **(checks or {}))


def refused(error, match, label, *arguments, **options):
    return case(label, *arguments, checks={"error": error, "match": match}, **options)


KINKED = {"smooth": False}

SAMPLES = [
    case("constant", "pad", IMAGE, (1, 2, 0, 3, 1, 0), value=1.5),
    case("crop", "pad", IMAGE, (-1, 2, 1, -3)),
    case("integers", "pad", integers(0, 9, 2, 3), (1, 1), value=-4),
    case("reflect", "pad", IMAGE, (5, 2, -1, 6), "reflect"),
    case("replicate", "pad", VOLUME, (3, 1, 0, 2, 1, -1), "replicate"),
    case("circular", "pad", IMAGE, (6, 1, 0, 2), "circular"),
    case("circular_crop", "pad", SIGNAL, (-2, 3), "circular"),
    refused(ArgumentError, "pairs", "odd", "pad", IMAGE, (1, 2, 3)),
    refused(ArgumentError, "mode", "mode", "pad", IMAGE, (1, 1), "wrap"),
    refused(ArgumentError, "constant", "value", "pad", IMAGE, (1, 1), "reflect", 2.0),
    refused(ShapeError, "at least 7", "far", "pad", IMAGE, (6, 0), "reflect"),
    refused(ShapeError, "takes more", "crop_all", "pad", IMAGE, (-4, -3)),
    case("nearest", "interpolate", IMAGE, scale_factor=2),
    case("nearest_exact", "interpolate", IMAGE, (4, 9), mode="nearest-exact"),
    case("bytes", "interpolate", integers(0, 256, 1, 2, 3, 3, dtype=np.uint8), 5),
    case("linear", "interpolate", SIGNAL, scale_factor=0.7, mode="linear"),
    case("bilinear", "interpolate", IMAGE, (9, 4), mode="bilinear", align_corners=True),
    case("trilinear", "interpolate", VOLUME, (4, 4, 5), mode="trilinear"),
    case("bicubic", "interpolate", IMAGE, scale_factor=(2, 0.5), mode="bicubic"),
    case("antialias", "interpolate", IMAGE, (3, 4), mode="bicubic", antialias=True),
    case("area", "interpolate", IMAGE, (3, 8), mode="area"),
    refused(ArgumentError, "either size", "no_size", "interpolate", IMAGE),
    refused(ArgumentError, "either size", "both", "interpolate", IMAGE, 3, 2),
    refused(ArgumentError, "mode", "mode", "interpolate", IMAGE, 3, mode="cubic"),
    refused(ArgumentError, "no meaning", "corners", "interpolate", IMAGE, 3, align_corners=True),
    refused(ShapeError, "1 further", "rank", "interpolate", IMAGE, 3, mode="linear"),
    refused(ShapeError, "each of the 2", "sizes", "interpolate", IMAGE, (3, 3, 3)),
    refused(ShapeError, "positive", "to_nothing", "interpolate", IMAGE, scale_factor=0.1),
    refused(
        DTypeError, "floating", "ints", "interpolate", integers(0, 9, 1, 1, 3), 2, mode="linear"
    ),
    case("plain", "max_pool1d", SIGNAL, 2),
    case("dilated", "max_pool1d", SIGNAL, 3, 2, 1, 2, ceil_mode=True, return_indices=True),
    case("plain", "max_pool3d", VOLUME, (2, 3, 1), (1, 2, 1), (1, 1, 0), return_indices=True),
    case("plain", "avg_pool3d", VOLUME, 2, (2, 1, 2), 1, count_include_pad=False),
    case("uneven", "adaptive_avg_pool3d", VOLUME, (2, 3, 1)),
    case("uneven", "adaptive_max_pool3d", VOLUME, (2, 3, 1)),
    case("stem", "max_pool2d", WIDE, 3, 2, 1),
    case("uneven", "max_pool2d", WIDE, (2, 3), (3, 2), (1, 0), (2, 1), True, return_indices=True),
    case("unbatched", "max_pool2d", IMAGE[0], 2, return_indices=True),
    case("ties", "max_pool2d", TIES, 3, 1, 1, checks=KINKED),
    case("non_finite", "max_pool2d", NON_FINITE, 3, 2, 1, checks=KINKED),
    case("integers", "max_pool2d", integers(-9, 0, 2, 2, 4, 4), 3, 1, 1),
    case("empty", "max_pool2d", IMAGE[:0], 2),
    case("overhang", "avg_pool1d", SIGNAL, 4, 3, 1, ceil_mode=True),
    case("plain", "avg_pool2d", WIDE, 2),
    case("padded", "avg_pool2d", WIDE, 3, 2, 1, ceil_mode=True),
    case("padding_left_out", "avg_pool2d", WIDE, (3, 2), 2, 1, True, count_include_pad=False),
    case("divisor", "avg_pool2d", IMAGE, 3, 2, 1, ceil_mode=True, divisor_override=2),
    case("empty", "avg_pool2d", IMAGE[:0], 2),
    case("uneven", "adaptive_avg_pool1d", SIGNAL, 4),
    case("global", "adaptive_avg_pool2d", WIDE, 1),
    case("even", "adaptive_avg_pool2d", WIDE, (None, 2)),
    case("uneven", "adaptive_max_pool1d", SIGNAL[0], 4, return_indices=True),
    case("global", "adaptive_max_pool2d", WIDE, 1, return_indices=True),
    case("uneven", "adaptive_max_pool2d", IMAGE, (3, 8), return_indices=True),
    refused(ShapeError, "does not fit", "large", "max_pool2d", IMAGE, 7),
    refused(ShapeError, "2-D pooling", "rank", "max_pool2d", VOLUME, 2),
    refused(ArgumentError, "half the kernel", "padding", "max_pool2d", IMAGE, 3, 1, 2),
    refused(ArgumentError, "positive", "stride", "avg_pool2d", IMAGE, 2, 0),
    refused(ArgumentError, "kernel_size", "kernel", "avg_pool2d", IMAGE, (2, 2, 2)),
    refused(ArgumentError, "cannot be 0", "zero", "avg_pool2d", IMAGE, 2, divisor_override=0),
    refused(DTypeError, "floating", "integers", "avg_pool1d", integers(0, 9, 1, 1, 4), 2),
    refused(ArgumentError, "output_size", "size", "adaptive_avg_pool2d", IMAGE, 0),
]
