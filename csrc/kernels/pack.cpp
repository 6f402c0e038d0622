// Weights in the order in which the micro-kernel reads them:
// [group][panel][tap or Winograd point][input channel][column of the panel].
#include "kernels/convolution.h"
#include "kernels/microkernel.h"
#include "kernels/survey.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

using Weights = Strided;  // [output channel][input channel][y][x]

// Copies one tap of some input channels and of up to a panel of output channels into rows of
// `width`.
void gather_tap(const Weights& weights, Range outputs, Range inputs, Index y, Index x, float* to,
                Index width) {
  const Index* stride = weights.stride;
  const float* from = weights.data + outputs.begin * stride[0] + inputs.begin * stride[1] +
                      y * stride[2] + x * stride[3];
  if (!is_adjacent_along(weights, 0) && is_adjacent_along(weights, 1))
    return transpose_block(from, stride[0], to, width, outputs.size(), inputs.size(), width);
  if (!is_adjacent_along(weights, 0)) {
    zero_floats(to, inputs.size() * width);
    for (Index column = 0; column < outputs.size(); ++column)
      for (Index input = 0; input < inputs.size(); ++input)
        to[input * width + column] = from[column * stride[0] + input * stride[1]];
    return;
  }
  for (Index input = 0; input < inputs.size(); ++input)
    for (Index column = 0; column < width; column += kLanes)
      store(to + input * width + column,
            load(from + input * stride[1] + column, outputs.size() - column));
}

// Calls body(outputs, inputs, where the first input's row starts, row width) in parallel.
template <class Body>
void for_each_block(const Weights& weights, Index groups, Index points, Index block, float* packed,
                    const Body& body) {
  const Index outputs = weights.shape[0] / groups, inputs = weights.shape[1];
  const Index panels = ceil_div(outputs, kPanel), blocks = ceil_div(inputs, block);
  parallel_ranges(
      groups * panels * blocks, points * min(inputs, block) * min(outputs, kPanel), 1,
      [&](Range tasks) {
        for (Index task = tasks.begin; task < tasks.end; ++task) {
          const Index group = task / blocks / panels, column = task / blocks % panels * kPanel,
                      input = task % blocks * block;
          const Index columns = min(kPanel, outputs - column), width = round_up(columns, kLanes);
          const Index first = group * outputs + column;
          float* panel = packed + (group * round_up(outputs, kLanes) + column) * points * inputs;
          body(Range{first, first + columns}, Range{input, min(inputs, input + block)},
               panel + input * width, width);
        }
      });
}

void pack_direct(const Weights& weights, Index groups, float* packed, Surveyor& surveyor) {
  const Index kernel_width = weights.shape[3], taps = weights.shape[2] * kernel_width;
  for_each_block(weights, groups, taps, 128, packed,
                 [&](Range outputs, Range inputs, float* to, Index width) {
                   for (Index tap = 0; tap < taps; ++tap)
                     gather_tap(weights, outputs, inputs, tap / kernel_width, tap % kernel_width,
                                to + tap * weights.shape[1] * width, width);
                   surveyor.see(to, weights.shape[1] * width, width, outputs, inputs);
                 });
}

template <class T>
void pack_winograd(const Weights& weights, float* packed, Surveyor& surveyor) {
  using W = typename T::Width;
  constexpr Index kBlock = 64, kTap = unaliased(kBlock * kPanel);
  for_each_block(weights, 1, T::points, kBlock, packed,
                 [&](Range outputs, Range inputs, float* to, Index width) {
                   float* taps = scratch(T::taps * kTap + T::points * kTap);
                   float* points = taps + T::taps * kTap;
                   for (int tap = 0; tap < T::taps; ++tap)
                     gather_tap(weights, outputs, inputs, tap / W::taps, tap % W::taps,
                                taps + tap * kTap, width);
                   surveyor.see(taps, kTap, width, outputs, inputs);
                   const Index size = inputs.size() * width;
                   transform_weights<T>(taps, kTap, size, points, kTap);
                   // One point at a time: all at once would be dozens of streams into the same
                   // cache sets.
                   for (int point = 0; point < T::points; ++point)
                     std::memcpy(to + point * weights.shape[1] * width, points + point * kTap,
                                 size * sizeof(float));
                 });
}

}  // namespace

Survey pack_weights(const Weights& weights, Index groups, int tile, Pair solid, float* to,
                    float* scales) {
  Surveyor surveyor(weights, solid, scales);
  if (tile == kDirect)
    pack_direct(weights, groups, to, surveyor);
  else
    with_tile(tile, [&](auto chosen) { pack_winograd<decltype(chosen)>(weights, to, surveyor); });
  return surveyor.finish();
}

}  // namespace wingrad::WG_ISA
