// How one slice of the channels of some pixels comes into scratch, for a depthwise convolution.
#pragma once

#include "kernels/depthwise.h"
#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

constexpr Index kSlice = kPanel;  // so that one panel of an expansion makes one slice

// Pixels of the input, and where they go, but for an offset. Whole vectors are written there.
struct Arrivals {
  const float** from;
  float** to;
  Index count;
};

// `channels` are outputs. A group with more of those than inputs gets its inputs several times.
void copy_slice(Arrivals pixels, Index offset, const Groups& groups, Index inputs, Range channels);

// With the bias and the clamp of its epilogue, but not the rest.
void expand_slice(Arrivals pixels, Index offset, const Expansion& expansion, Index depth,
                  Range channels);

}  // namespace wingrad::WG_ISA
