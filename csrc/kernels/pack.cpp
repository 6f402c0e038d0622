// Weights in the order in which the micro-kernel reads them:
// [group][panel][tap, or Winograd point and piece][input channel][column of the panel].
#include "kernels/convolution.h"
#include "kernels/microkernel.h"
#include "kernels/survey.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

// Copies one tap of some input channels and of up to a panel of output channels into rows of
// `width`.
void gather_tap(const Filters& weights, Range outputs, Range inputs, Index z, Pair tap, float* to,
                Index width) {
  const Index stride[] = {weights.output_stride, weights.input_stride};
  const float* from = weights.data + outputs.begin * stride[0] + inputs.begin * stride[1] +
                      z * weights.depth_stride + tap.y * weights.tap_stride.y +
                      tap.x * weights.tap_stride.x;
  const bool has_adjacent_outputs = stride[0] == 1 || weights.outputs == 1;
  if (!has_adjacent_outputs && (stride[1] == 1 || weights.inputs == 1))
    return transpose_block(from, stride[0], to, width, outputs.size(), inputs.size(), width);
  if (!has_adjacent_outputs) {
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

// Calls body(outputs, piece, inputs, where the first input's row starts, row width) in parallel.
template <class Body>
void for_each_block(const Filters& weights, Index points, Index pieces, Index block, float* packed,
                    const Body& body) {
  const Index outputs = weights.outputs, inputs = weights.inputs;
  const Index panels = ceil_div(outputs, kPanel), blocks = ceil_div(inputs, block);
  parallel_ranges(
      panels * pieces * blocks, points * min(inputs, block) * min(outputs, kPanel), 1,
      [&](Range tasks) {
        for (Index task = tasks.begin; task < tasks.end; ++task) {
          const Index column = task / blocks / pieces * kPanel, piece = task / blocks % pieces,
                      input = task % blocks * block;
          const Index columns = min(kPanel, outputs - column), width = round_up(columns, kLanes);
          float* panel = packed + column * points * pieces * inputs;
          body(Range{column, column + columns}, piece, Range{input, min(inputs, input + block)},
               panel + (piece * inputs + input) * width, width);
        }
      });
}

Survey pack_direct(const Filters& weights, Pair solid, float* packed, float* scales,
                   float* trusted_scales) {
  const Pair kernel = weights.kernel;
  Surveyor surveyor(weights.outputs, weights.inputs, {weights.depth * kernel.y, kernel.x}, solid,
                    scales, trusted_scales);
  for_each_block(weights, weights.taps(), 1, 128, packed,
                 [&](Range outputs, Index, Range inputs, float* to, Index width) {
                   float* tap = to;
                   for (Index z = 0; z < weights.depth; ++z)
                     for (Index y = 0; y < kernel.y; ++y)
                       for (Index x = 0; x < kernel.x; ++x, tap += weights.inputs * width)
                         gather_tap(weights, outputs, inputs, z, {y, x}, tap, width);
                   surveyor.see(to, weights.inputs * width, width, outputs, inputs, solid);
                 });
  return surveyor.finish();
}

template <class T>
Survey pack_winograd(const Filters& weights, Pair solid, float* packed, float* scales,
                     float* trusted_scales) {
  using W = typename T::Width;
  constexpr Index kBlock = 64, kTap = unaliased(kBlock * kPanel);
  const Pieces pieces(weights.depth, weights.kernel, solid, T::kernel);
  const Index depth = pieces.count() * weights.inputs;
  Surveyor surveyor(weights.outputs, depth, T::kernel, pieces[0].solid, scales, trusted_scales);
  const auto pack = [&](Range outputs, Index index, Range inputs, float* to, Index width) {
    const Piece& piece = pieces[index];
    const Index size = inputs.size() * width, first = index * weights.inputs;
    float* taps = scratch(T::taps * kTap + T::points * kTap);
    float* points = taps + T::taps * kTap;
    for (int tap = 0; tap < T::taps; ++tap) {
      const Index y = tap / W::taps, x = tap % W::taps;
      if (y < piece.taps.y && x < piece.taps.x)
        gather_tap(weights, outputs, inputs, piece.depth_tap,
                   {piece.first.y + y, piece.first.x + x}, taps + tap * kTap, width);
      else
        zero_floats(taps + tap * kTap, size);
    }
    surveyor.see(taps, kTap, width, outputs, {first + inputs.begin, first + inputs.end},
                 piece.solid);
    transform_weights<T>(taps, kTap, size, points, kTap);
    // One point at a time: all at once would be dozens of streams into the same cache sets.
    for (int point = 0; point < T::points; ++point)
      std::memcpy(to + point * depth * width, points + point * kTap, size * sizeof(float));
  };
  for_each_block(weights, T::points, pieces.count(), kBlock, packed, pack);
  Survey survey = surveyor.finish();
  const Index filling = weights.outputs * (depth * T::taps - weights.inputs * weights.taps());
  survey.zeros = max(survey.zeros - filling, 0);
  return survey;
}

}  // namespace

// Each group is a convolution of its own, with a survey of its own.
Survey pack_weights(const Filters& weights, Index groups, int tile, Pair solid, float* to,
                    float* scales) {
  const Index pieces =
      tile == kDirect ? 1 : Pieces(weights.depth, weights.kernel, solid, kernel_of(tile)).count();
  const Index outputs = weights.outputs / groups, depth = pieces * weights.inputs;
  const Index size =
      round_up(outputs, kLanes) * depth * (tile == kDirect ? weights.taps() : points_of(tile));
  const Buffer memory(groups * ceil_div(sizeof(Survey), sizeof(float)));
  Survey* const surveys = reinterpret_cast<Survey*>(memory.data);
  const auto pack_group = [&](Index group) {
    Filters own = weights;
    own.data += group * outputs * weights.output_stride, own.outputs = outputs;
    const auto pack = tile == kDirect ? pack_direct : with_tile(tile, [](auto chosen) {
      return &pack_winograd<decltype(chosen)>;
    });
    surveys[group] = pack(own, solid, to + group * size, scales ? scales + group * depth : nullptr,
                          scales ? scales + (groups + group) * depth : nullptr);
  };
  if (groups < thread_count())
    for (Index group = 0; group < groups; ++group) pack_group(group);
  else
    parallel_for(groups, pack_group);
  Survey all{0, true, 0};
  for (Index group = 0; group < groups; ++group) {
    all.zeros += surveys[group].zeros, all.is_finite &= surveys[group].is_finite;
    if (surveys[group].contrast > all.contrast) all.contrast = surveys[group].contrast;
  }
  return all;
}

}  // namespace wingrad::WG_ISA
