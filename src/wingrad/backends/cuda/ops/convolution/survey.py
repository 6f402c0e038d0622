"""What the test of a tile's windows needs to know about weights. See winograd/locality.py.

It all stays on the GPU, so the host never waits to learn whether a weight is masked.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.arrays import GpuArray
from wingrad.backends.cuda.folds import Fold
from wingrad.backends.cuda.operands import Out
from wingrad.winograd import locality
from wingrad.winograd.tiles import Tile

_KERNELS = Fold(
    "struct { float largest, smallest, zeros; }",
    "{0, highest<float>(), 0}",
    "State{fabs(w), fabs(w), float(w == 0)}",
    "{larger(a.largest, b.largest), smaller(a.smallest, b.smallest), a.zeros + b.zeros}",
    "largest = total.largest; smallest = total.smallest; zeros = total.zeros;",
)
_SIZES = Fold(
    "Sums", "{}", "State{largest, zeros}", finish="size = total.first; all_zeros = total.second;"
)
_SCALES = Fold(
    "Sums",  # and the least scale at which a tap or a kernel would be tiny
    "{0, infinity()}",
    "State{largest / size, smaller(largest / size / tiny_kernel, smallest / size / tiny_tap)}",
    "{a.first + b.first, smaller(a.second, b.second)}",
    "scale = larger(total.first / outputs, least); trusted = total.second < scale ? 0 : scale;",
)
_CONTRASTS = Fold(
    "struct { float squares, logarithms, count, weak; }",
    "{}",
    "State{pow(largest / size / scale, 2.f), trusted > 0 ? log(smallest / size / scale) : 0, "
    "float(trusted > 0), float(trusted > 0 && smallest / size / scale < weak_tap)}",
    "{a.squares + b.squares, a.logarithms + b.logarithms, a.count + b.count, a.weak + b.weak}",
    "contrast = size < largest_size && total.weak < least_terms "
    "? sqrt(total.squares / inputs) / exp(total.logarithms / total.count) : infinity();",
)
_THRESHOLD = Fold(
    "Sums",
    "{}",
    "State{contrast, zeros}",
    "{larger(a.first, b.first), a.second + b.second}",
    "y = total.first <= most && total.second <= chance "
    "? least * larger(total.first / usual, 1.0) : infinity();",
)


class Survey(NamedTuple):
    scales: GpuArray  # of the input channels
    trusted_scales: GpuArray
    threshold: GpuArray  # one number, which is infinite for weights that are masked or uneven


def survey(weight: GpuArray, tile: Tile, results: Survey) -> None:
    (outputs, inputs, *kernel), constants = weight.shape, locality.CONSTANTS
    limits, ones = locality.limits_for(tile), (1,) * len(kernel)
    largest, smallest, zeros = (
        weight.new(layouts.dense((outputs, inputs, *ones))) for _ in range(3)
    )
    size, all_zeros, contrast = (weight.new(layouts.dense((outputs, 1, *ones))) for _ in range(3))
    scale, trusted, threshold = (array.reshape((1, array.size, *ones)) for array in results)

    taps = tuple(range(2, weight.ndim))
    _KERNELS(taps, w=weight, largest=Out(largest), smallest=Out(smallest), zeros=Out(zeros))
    _SIZES((1,), largest=largest, zeros=zeros, size=Out(size), all_zeros=Out(all_zeros))
    kernels = {"largest": largest, "smallest": smallest, "size": size}
    _SCALES(
        (0,),
        **kernels,
        scale=Out(scale),
        trusted=Out(trusted),
        outputs=outputs,
        least=constants["kLeastScale"],
        tiny_kernel=constants["kTinyKernel"],
        tiny_tap=constants["kChanceOfTinyTap"] / (outputs * prod(kernel)),
    )
    _CONTRASTS(
        (1,),
        **kernels,
        scale=scale,
        trusted=trusted,
        contrast=Out(contrast),
        inputs=inputs,
        largest_size=constants["kLargestSize"],
        least_terms=constants["kLeastTerms"],
        weak_tap=constants["kWeakKernels"] / (inputs * prod(kernel)),
    )
    _THRESHOLD(
        (0,),
        contrast=contrast,
        zeros=all_zeros,
        y=Out(threshold),
        least=limits.least_threshold,
        usual=limits.usual_contrast,
        most=limits.most_contrast,
        chance=locality.chance_zeros(weight.size),
    )
