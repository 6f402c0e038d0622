// What a 1x1 convolution does to its input as it reads it, so that the result is never stored
// whole.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

// x * scale, or with a center clamp((x - center) * scale + shift), each by channel.
struct Prologue {
  Rows scale;  // a row for each sample
  const float *center = nullptr, *shift = nullptr;
  float lower = -kInfinity, upper = kInfinity;

  Index scratch_size(Index pixels) const { return pixels * unaliased(scale.channels); }

  // Transforms `count` pixels, from `at` on, into scratch, and points `pixels` there.
  void apply(const float** pixels, Cursor at, Index count, float* scratch) const;
};

}  // namespace wingrad::WG_ISA
