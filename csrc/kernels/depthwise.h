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

  // Whole groups of inputs must fill a vector, and a group's outputs be a whole number of such
  // runs.
  static Groups narrow(Index inputs, Index outputs, Index count) {
    require(inputs % count == 0 && outputs % count == 0, "groups must divide the channels");
    require(kLanes % (inputs / count) == 0 && outputs % inputs == 0, "the groups are not narrow");
    return {inputs / count, outputs / count};
  }

  // The input that lies in an output's lane. A group with more outputs has its inputs several
  // times.
  Index input_of(Index output) const { return output / outputs * inputs + output % inputs; }

  // Those of a vector of outputs, relative to the first.
  IntVec input_lanes(Index first) const {
    IntVec lanes;
    for (int lane = 0; lane < kLanes; ++lane)
      lanes[lane] = input_of(first + lane) - input_of(first);
    return lanes;
  }
};

// The channel that lies `steps` further on, in a run that wraps around. Its length is a power of
// two.
constexpr Index turned(Index channel, Index steps, Index run) {
  return (channel & -run) + ((channel + steps) & (run - 1));
}

// The inputs that some outputs meet along one axis, and their places in a line of scratch.
struct Footprint {
  Index start, dilation, span, tap_step, size;

  // Taps that are further apart than the outputs span each get a run of their own, without the gap.
  Footprint(Index kernel, Index stride, Index padding, Index dilation, Range outputs)
      : start(outputs.begin * stride - padding),
        dilation(dilation),
        span((outputs.size() - 1) * stride + 1),
        tap_step(min(dilation, span)),
        size(span + (kernel - 1) * tap_step) {}

  static Footprint down(const Window& window, Range rows) {
    return {window.kernel.y, window.stride.y, window.padding.y, window.dilation.y, rows};
  }
  static Footprint across(const Window& window, Range columns) {
    return {window.kernel.x, window.stride.x, window.padding.x, window.dilation.x, columns};
  }

  Range first_run() const { return {start, start + (tap_step == dilation ? size : span)}; }

  // Calls body(places in the line, the first one's input) for the runs that are inside the image.
  template <class Body>
  WG_INLINE void for_each_run(Index image_size, const Body& body) const {
    const Index length = first_run().size();
    for (Index at = 0, input = start; at < size; at += length, input += dilation)
      if (const Range inside = taps_inside(input, length, 1, image_size); inside.size())
        body(Range{at + inside.begin, at + inside.end}, input + inside.begin);
  }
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
