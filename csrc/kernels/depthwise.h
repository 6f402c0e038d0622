// Convolutions in which an output channel reads only the input channels next to its own.
#pragma once

#include "kernels/epilogue.h"

namespace wingrad::WG_ISA {

// A 1x1 convolution whose result is read only by a depthwise one, and is never stored whole.
struct Expansion {
  const float* weights;  // from pack_weights
  Epilogue epilogue;     // a bias and an activation, which reads nothing else
  const float* surveys;  // from survey_panels, if its products may be paired
};

// Depthwise convolution has one input and one output in each group.
struct Groups {
  Index inputs = 1, outputs = 1;

  // Whole groups of inputs fill a vector, and a group's outputs are a whole number of such runs.
  bool are_narrow() const { return kLanes % inputs == 0 && outputs % inputs == 0; }
};

struct Depthwise {
  Input x;
  // [diagonal][tap][output channel]. Within each run of `groups.inputs` channels, diagonal d takes
  // input i to output i + d + 1, which wraps around.
  const float* weights;
  Output y;
  Window window;
  Groups groups;
  Epilogue epilogue;
  const Expansion* expansion = nullptr;  // comes first
  float* sums = nullptr;                 // of the result over its pixels: [batch][channel]
};

void depthwise_convolution(const Depthwise& conv);

}  // namespace wingrad::WG_ISA
