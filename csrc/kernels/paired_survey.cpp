// Which panels of B may be multiplied in pairs, and the terms of their columns.
#include "kernels/paired.h"
#include "runtime/instruction_sets.h"

namespace wingrad::WG_ISA {
namespace {

// Within these, no square of a balanced value and no scale leaves the normal floats.
constexpr float kLeastSize = 0x1p-20f, kLargestSize = 0x1p20f;
// Between the typical size and a column's root mean square.
constexpr float kMostMismatch = 3;
// (Σ|y|)² / Σy² tells how many entries of equal size a column amounts to. This is of its depth.
constexpr float kLeastSupport = 1.0f / 6;
// Of the typical size. Chance explains a few tiny entries, but none as small as a mask's.
constexpr float kTiny = 0x1p-8f, kMasked = 0x1p-30f;
constexpr int kMostTiny = 7;
// Of the size that a balanced row's results would have with random signs.
constexpr float kLeastPeak = 0.4f;

}  // namespace

// The geometric mean of the columns' sizes. A float's bits are nearly linear in its logarithm.
float typical_size(const float* b, Index depth, Index panels, Index stride) {
  constexpr Index kSamples = 32;
  constexpr float kRootMeanSquareOverMean = 1.3f;
  if (depth < kLeastPairedDepth) return 0;
  Vec logarithms{}, counts{};
  for (Index column = 0; column < panels * kPanel; column += kLanes) {
    const float* from = b + column / kPanel * stride + column % kPanel;
    Vec sum{};
    for (Index i = 0; i < kSamples; ++i)
      sum += magnitude(load(from + i * depth / kSamples * kPanel));
    const Vec size = sum * (kRootMeanSquareOverMean / kSamples);
    const IntVec is_usual = (size > kLeastSize) & (size < kLargestSize);
    logarithms += is_usual ? __builtin_convertvector(IntVec(size), Vec) : Vec{};
    counts += is_usual ? splat(1) : Vec{};
  }
  const float count = quick_sum_of_lanes(counts);
  if (!count) return 0;
  return Vec(__builtin_convertvector(splat(quick_sum_of_lanes(logarithms) / count), IntVec))[0];
}

PanelSurvey survey_panel(const float* b, Index depth, float size) {
  PanelSurvey survey{};
  if (!size) return survey;
  const Index whole = depth / kPeriod * kPeriod;
  const float usual_squares = depth * size * size;
  float all_squares = 0;
  for (Index column = 0; column < kPanel; column += kLanes) {
    Vec pairs[2] = {}, sums[2] = {}, squares[4] = {},
        least[2] = {splat(kInfinity), splat(kInfinity)};
    IntVec tiny{};
    const auto take = [&](Index k, int turn) WG_LAMBDA {
      const Vec value = load(b + k * kPanel + column), absolute = magnitude(value);
      sums[turn % 2] += absolute, squares[turn] += value * value;
      tiny -= absolute < kTiny * size;
      least[turn % 2] = at_most(least[turn % 2], absolute);
      return value;
    };
    for (Index k = 0; k < whole; k += 8) WG_UNROLL for (int four = 0; four < 2; ++four) {
        Vec y[4];
        WG_UNROLL for (int i = 0; i < 4; ++i) y[i] = take(k + 4 * four + i, i);
        pairs[is_negated(four)] += y[0] * y[1];
      }
    for (Index k = whole; k < depth; ++k) take(k, 0);

    const Vec sum = sums[0] + sums[1],
              square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    constexpr float kFactor = kMostMismatch * kMostMismatch;
    const IntVec is_alike = (square > usual_squares / kFactor) & (square < usual_squares * kFactor);
    const IntVec is_even = (sum * sum >= square * (kLeastSupport * depth)) & (tiny <= kMostTiny);
    if (any(~(is_alike & is_even & (at_most(least[0], least[1]) > kMasked * size)))) return survey;
    store(survey.terms + column, pairs[1] - pairs[0]);
    all_squares += quick_sum_of_lanes(square);
  }
  survey.least_peak = kLeastPeak * size * square_root(splat(all_squares / kPanel))[0];
  return survey;
}

// Of weights that pack_directly has packed.
WG_KERNEL(survey_panels) {
  const Index groups = arguments.integer(1, INT32_MAX), columns = arguments.integer(1, INT32_MAX);
  const Index taps = arguments.integer(1, INT32_MAX), channels = arguments.integer(1, INT32_MAX);
  const Index depth = taps * channels, panels = columns / kPanel;
  const Index group_size = checked_product(round_up(columns, kLanes), depth);
  const float* weights = arguments.floats(checked_product(groups, group_size));
  const Index size = checked_product(groups, Surveys<float>::size(depth, columns));
  float* const all = arguments.result().floats(size);
  const Chunks chunks(taps, channels);
  require(panels > 0 && chunks.size() <= ceil_div(depth, kChunkDepth / 2),
          "the surveys do not fit");

  constexpr Index kSampledPanels = 8;
  const Index sampled = min(panels, kSampledPanels), apart = panels / sampled * kPanel * depth;
  parallel_ranges(groups * chunks.size(), sampled * 64 * kPanel, 1, [&](Range tasks) {
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index group = task / chunks.size();
      const Chunk chunk = chunks[task % chunks.size()];
      const float* b = weights + group * group_size + chunk.start * kPanel;
      Surveys<float>(all, group, depth, columns).typical_size(chunk.number) =
          pairs_products() ? typical_size(b, chunk.depth(), sampled, apart) : 0;
    }
  });
  if (!pairs_products()) return;
  parallel_ranges(groups * panels, depth * kPanel, 1, [&](Range tasks) {
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index group = task / panels, panel = task % panels;
      const Surveys<float> surveys(all, group, depth, columns);
      for (Index i = 0; i < chunks.size(); ++i) {
        const float* b = weights + group * group_size + (panel * depth + chunks[i].start) * kPanel;
        *surveys.at(i, panel) = survey_panel(b, chunks[i].depth(), surveys.typical_size(i));
      }
    }
  });
}

}  // namespace wingrad::WG_ISA
