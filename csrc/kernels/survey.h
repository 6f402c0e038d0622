// What packing learns about weights: their zeros, and what the test in windows.h needs.
// src/wingrad/winograd/locality.py defines the sizes, scales and contrasts.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

// Tiles compute an output channel whose weights are all zeros exactly, so it is no mask. Their
// survey is that of the living channels, with the zeros scaled up to all.
struct Survey {
  Index zeros;
  bool is_finite;
  float contrast;  // the largest; infinite for weights that are unfit for tiles
};

class Surveyor {
 public:
  // `scales` and `trusted_scales` get those of the input channels. If they are null, this only
  // counts zeros and looks for what is not finite. At most the first `solid` taps are real.
  Surveyor(Index outputs, Index inputs, Pair kernel, Pair solid, float* scales,
           float* trusted_scales);

  // Takes in a block of [tap][input][width] whose first `solid` taps are real, from any thread.
  void see(const float* block, Index tap_stride, Index width, Range outputs, Range inputs,
           Pair solid);

  Survey finish();

 private:
  const float* extremes(Index input, Index output) const {
    return memory_.data + input * stride_ + output;
  }
  bool find_extremes(const float* block, Index tap_stride, Index width, Range outputs, Range inputs,
                     Pair solid);
  bool find_sizes();
  void find_scales();
  float largest_contrast();

  const Index outputs_, inputs_;
  const Pair kernel_, solid_;
  const Index stride_;
  float* const scales_;
  float* const trusted_scales_;
  // [input][output]: a kernel's largest magnitude, with the upper half of its smallest in place of
  // its own lower half. One more row follows.
  const Buffer memory_;
  float* const by_output_;
  Index zeros_ = 0, living_ = 0;
  bool is_finite_ = true;
};

}  // namespace wingrad::WG_ISA
