// How one slice of the channels of some pixels comes into scratch, for a depthwise convolution.
#pragma once

#include "kernels/depthwise.h"
#include "kernels/paired.h"

namespace wingrad::WG_ISA {

constexpr Index kSlice = kPanel;  // so that one panel of an expansion makes one slice

// Pixels of the input, and where they go, but for an offset. Whole vectors are written there.
struct Arrivals {
  const float** from;
  float** to;
  Index count;
};

// `channels` are outputs.
void copy_slice(Arrivals pixels, Index offset, const Groups& groups, Index inputs, Range channels);

// Expands some pixels, with the bias and the clamp of the epilogue, but not the rest.
class Expander {
 public:
  static Index scratch_size(const Depthwise& conv, Index pixels) {
    const bool may_pair = conv.expansion && conv.expansion->surveys;
    return may_pair ? BalancedRows::scratch_size(min(pixels, BalancedRows::kMostRows)) : 0;
  }

  // It will be asked for `channels` channels in all.
  Expander(const Depthwise& conv, Arrivals pixels, Index channels, float* scratch);

  // `bias` is that of the slice, filled to whole vectors, from the same offset on.
  void expand_slice(Range channels, Index offset, const float* bias);

 private:
  Surveys<const float> surveys() const { return {expansion_.surveys, 0, depth_, outputs_}; }
  GatheredProduct product() const;

  const Expansion& expansion_;
  const Arrivals pixels_;
  const Index depth_, outputs_;
  const bool pairs_;
  union {
    BalancedRows balanced_;
  };
};

}  // namespace wingrad::WG_ISA
