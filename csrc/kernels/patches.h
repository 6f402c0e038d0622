// A convolution's patches as the rows of a matrix that is never built.
#pragma once

#include "kernels/convolution.h"

namespace wingrad::WG_ISA {

// A patch is `count` runs of `length` adjacent floats. A run is normally one tap's channels. If no
// tap leaves the image sideways, it can be a whole row of taps, which matters with three channels.
struct Segments {
  Index across, plane, count, length;  // runs in a row of taps, in a slice, and in all

  Segments(const Input& x, Index output_width, const Window& window, Index groups,
           const Depth& depth, bool joins_taps = true) {
    const Index taps = window.kernel.x, channels = x.channels / groups;
    const bool whole_rows =
        joins_taps && groups == 1 && window.dilation.x == 1 && x.x_stride == channels &&
        window.padding.x <= 0 &&
        (output_width - 1) * window.stride.x - window.padding.x + taps <= x.width;
    across = whole_rows ? 1 : taps;
    plane = window.kernel.y * across, count = depth.kernel * plane;
    length = whole_rows ? taps * channels : channels;
  }

  Index depth_tap(Index segment) const { return segment / plane; }

  // Where a run lies in the input, relative to the output's position times the stride.
  Pair offset(Index segment, const Window& window) const {
    return {segment % plane / across * window.dilation.y - window.padding.y,
            segment % across * window.dilation.x - window.padding.x};
  }
};

}  // namespace wingrad::WG_ISA
