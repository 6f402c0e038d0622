import numpy as np
from ops.samples import Sample, integers, normal

import wingrad as wg
from wingrad.errors import ArgumentError, DTypeError, ShapeError
from wingrad.ops.convolution import convolution

SIGNAL, IMAGE = normal(2, 4, 11), normal(2, 4, 7, 6)
KERNEL, TAPS = normal(3, 4, 3, 3), normal(3, 4, 3)
VOLUME = normal(2, 4, 3, 5, 4)


def case(label, function, *inputs, error=None, match=None, symbolic=(0,), **options):
    def call(m, *tensors):
        return getattr(m.nn.functional, function)(*tensors, **options)

    return Sample(f"{function}_{label}", call, *inputs, symbolic=symbolic, error=error, match=match)


def refused(error, match, *arguments, **options):
    return case(*arguments, error=error, match=match, **options)


def by_algorithm(name, x, weight):
    def call(m, x, weight):
        with wg.conv_algorithm(name):
            return getattr(m.nn.functional, f"conv{x.ndim - 2}d")(x, weight, padding=1)

    return Sample(f"{name}_{x.ndim - 2}d", call, x, weight)


def uneven_padding(m, x, weight):
    if m is wg:
        return convolution(x, weight, None, (2, 1), ((0, 3), (2, 1)), (1, 1), 1)
    return m.conv2d(m.nn.functional.pad(x, (2, 1, 0, 3)), weight, stride=(2, 1))


def unknown_algorithm(m):
    with m.conv_algorithm("fft"):
        pass


SAMPLES = [
    case("plain", "conv2d", IMAGE, KERNEL, normal(3), padding=1),
    case("pointwise", "conv2d", normal(2, 19, 3, 2), normal(17, 19, 1, 1)),
    case("strided", "conv2d", IMAGE, normal(5, 4, 3, 2), stride=(2, 3), padding=(2, 0)),
    case("dilated", "conv2d", IMAGE, KERNEL, dilation=(2, 1), padding="same"),
    case("grouped", "conv2d", IMAGE, normal(6, 2, 3, 3), normal(6), groups=2, padding=(0, 1)),
    case("depthwise", "conv2d", IMAGE, normal(4, 1, 3, 3), normal(4), groups=4, stride=2),
    case("multiplied", "conv2d", IMAGE, normal(8, 1, 2, 2), groups=4),
    case("mostly_padding", "conv2d", normal(2, 4, 1, 1), KERNEL, normal(3), padding=4),
    case("numpy_integers", "conv2d", IMAGE, KERNEL, stride=np.int64(2), groups=np.int64(1)),
    case("unbatched", "conv2d", IMAGE[0], KERNEL, symbolic=False),
    case("empty", "conv2d", IMAGE[:0], KERNEL, normal(3)),
    case("plain", "conv1d", SIGNAL, TAPS, normal(3), padding="valid"),
    case("grouped", "conv1d", SIGNAL, normal(6, 2, 4), stride=2, dilation=2, groups=2, padding=3),
    case("depthwise", "conv1d", SIGNAL, normal(4, 1, 5), groups=4, padding=2),
    case("plain", "conv3d", VOLUME, normal(3, 4, 3, 3, 3), normal(3), padding=1),
    case("grouped", "conv3d", VOLUME, normal(6, 2, 2, 1, 3), stride=(2, 3, 1), padding=1, groups=2),
    case("depthwise", "conv3d", VOLUME, normal(4, 1, 3, 2, 2), padding=2, dilation=2, groups=4),
    case("doubling", "conv_transpose3d", VOLUME, normal(4, 2, 3, 2, 1), normal(2), stride=2),
    case("plain", "conv_transpose2d", IMAGE, normal(4, 3, 3, 3), normal(3), padding=1),
    case("doubling", "conv_transpose2d", IMAGE, normal(4, 3, 4, 4), stride=2, padding=1),
    case("gaps", "conv_transpose2d", IMAGE, normal(4, 3, 2, 1), normal(3), stride=3),
    case("grouped", "conv_transpose2d", IMAGE, normal(4, 3, 3, 2), normal(6), groups=2, stride=2),
    case("depthwise", "conv_transpose2d", IMAGE, normal(4, 1, 3, 3), groups=4, stride=2),
    case("empty", "conv_transpose2d", IMAGE[:0], normal(4, 3, 3, 3), stride=2),
    case("extended", "conv_transpose1d", SIGNAL, normal(4, 2, 3), stride=2, output_padding=1),
    case("dilated", "conv_transpose1d", SIGNAL, normal(4, 2, 3), dilation=3, output_padding=2),
    Sample("uneven_padding", uneven_padding, IMAGE, KERNEL),
    by_algorithm("direct", IMAGE, KERNEL),
    by_algorithm("winograd", IMAGE, KERNEL),
    by_algorithm("winograd", SIGNAL, TAPS),
    Sample("unknown_algorithm", unknown_algorithm, error=ArgumentError, match="'winograd'"),
    refused(ShapeError, "4 dimensions", "rank", "conv2d", IMAGE, TAPS),
    refused(ShapeError, "has 4 channels", "channels", "conv2d", IMAGE, normal(3, 5, 3, 3)),
    refused(ShapeError, "must divide", "groups", "conv2d", IMAGE, normal(3, 2, 3, 3), groups=2),
    refused(ShapeError, "each of 3", "bias", "conv2d", IMAGE, KERNEL, normal(4)),
    refused(ShapeError, "must fit", "reach", "conv2d", IMAGE, KERNEL, dilation=3),
    refused(ShapeError, "not be empty", "no_weight", "conv2d", IMAGE, KERNEL[:0]),
    refused(ArgumentError, "stride", "stride", "conv2d", IMAGE, KERNEL, stride=0),
    refused(ArgumentError, "padding", "padding", "conv2d", IMAGE, KERNEL, padding=-1),
    refused(ArgumentError, "groups", "no_groups", "conv2d", IMAGE, KERNEL, groups=0),
    refused(ArgumentError, "groups", "real_groups", "conv2d", IMAGE, KERNEL, groups=1.0),
    refused(ArgumentError, "stride 1", "same", "conv1d", SIGNAL, TAPS, stride=2, padding="same"),
    refused(DTypeError, "int64", "integers", "conv1d", integers(0, 9, 1, 4, 5), TAPS),
    refused(DTypeError, "float16", "mixed", "conv1d", SIGNAL, TAPS.astype(np.float16)),
    refused(ShapeError, "has 4 channels", "channels", "conv_transpose1d", SIGNAL, TAPS),
    refused(ShapeError, "use less", "cut", "conv_transpose1d", SIGNAL, normal(4, 2, 3), padding=7),
    refused(ArgumentError, "smaller", "extra", "conv_transpose1d", SIGNAL, TAPS, output_padding=1),
]
