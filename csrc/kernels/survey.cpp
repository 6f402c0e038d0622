#include "kernels/survey.h"

#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

constexpr std::int32_t kUpperHalf = -0x10000, kInfiniteBits = 0x7f800000;
constexpr float kDead = -1;  // in place of the inverse size of an output channel that is all zeros

WG_INLINE Vec largest_of(Vec extremes) { return Vec(IntVec(extremes) & kUpperHalf); }
WG_INLINE Vec smallest_of(Vec extremes) { return Vec((IntVec(extremes) & 0x7fff) << 16); }

// A float's bits, read as an integer, are a linear function of its logarithm to within 0.09.
WG_INLINE Vec rough_logarithm(Vec x) { return __builtin_convertvector(IntVec(x), Vec); }
WG_INLINE Vec rough_exponential(Vec x) { return Vec(__builtin_convertvector(x, IntVec)); }

}  // namespace

Surveyor::Surveyor(Index outputs, Index inputs, Pair kernel, Pair solid, float* scales,
                   float* trusted_scales)
    : outputs_(outputs),
      inputs_(inputs),
      kernel_(kernel),
      solid_(solid),
      stride_(scales ? unaliased(outputs_) : 0),
      scales_(scales),
      trusted_scales_(trusted_scales),
      memory_((inputs_ + 1) * stride_),
      by_output_(memory_.data + inputs_ * stride_) {}

void Surveyor::see(const float* block, Index tap_stride, Index width, Range outputs, Range inputs,
                   Pair solid) {
  const Index taps = kernel_.y * kernel_.x, size = inputs.size() * width;
  if (scales_ && !find_extremes(block, tap_stride, width, outputs, inputs, solid)) return;
  IntVec zeros{};
  IntVec largest{};
  for (Index tap = 0; tap < taps; ++tap)
    for (Index i = 0; i < size; i += kLanes) {
      const IntVec bits = IntVec(magnitude(load(block + tap * tap_stride + i)));
      zeros -= bits == 0;
      largest = bits > largest ? bits : largest;
    }
  if (nonzero_lanes(Vec(largest >= kInfiniteBits)))
    __atomic_store_n(&is_finite_, false, __ATOMIC_RELAXED);
  Index count = -(width - outputs.size()) * inputs.size() * taps;  // the panel's padding
  for (int lane = 0; lane < kLanes; ++lane) count += zeros[lane];
  if (count) __atomic_fetch_add(&zeros_, count, __ATOMIC_RELAXED);
}

// Returns whether the block may have zeros, or values that are not finite.
bool Surveyor::find_extremes(const float* block, Index tap_stride, Index width, Range outputs,
                             Range inputs, Pair solid) {
  const Pair kernel = kernel_;
  const Index stride = stride_, taps = kernel.y * kernel.x;
  const bool is_solid = solid.y * solid.x == taps;
  float* to = memory_.data + inputs.begin * stride + outputs.begin;
  IntVec zeros{};
  for (Index input = 0; input < inputs.size(); ++input)
    for (Index column = 0; column < width; column += kLanes) {
      // Magnitudes compare as integers do, and a NaN is the largest.
      const float* from = block + input * width + column;
      const auto size = [&](Index tap) { return IntVec(magnitude(load(from + tap * tap_stride))); };
      IntVec largest = size(0), smallest = largest;
      for (Index tap = 1; tap < taps; ++tap) {
        const IntVec next = size(tap);
        largest = next > largest ? next : largest;
        if (is_solid || (tap / kernel.x < solid.y && tap % kernel.x < solid.x))
          smallest = next < smallest ? next : smallest;
      }
      zeros |= (smallest == 0) | (largest >= kInfiniteBits);
      largest |= (largest > 0) & (largest < -kUpperHalf) & -kUpperHalf;  // a denormal is no zero
      store(to + input * stride + column, Vec((largest & kUpperHalf) | smallest >> 16));
    }
  return !is_solid || nonzero_lanes(Vec(zeros));
}

Survey Surveyor::finish() {
  if (!scales_ || !find_sizes()) return {zeros_, is_finite_, kInfinity};
  if (!living_) {
    for (Index input = 0; input < inputs_; ++input)
      scales_[input] = trusted_scales_[input] = 1.0f / inputs_;
    return {0, is_finite_, 0};
  }
  const Index dead_taps = (outputs_ - living_) * inputs_ * kernel_.y * kernel_.x;
  zeros_ = ceil_div((zeros_ - dead_taps) * outputs_, living_);
  find_scales();
  float trusted = 0;
  for (Index input = 0; input < inputs_; ++input) trusted += trusted_scales_[input];
  return {zeros_, is_finite_, trusted < kLeastTrustedShare ? kInfinity : largest_contrast()};
}

// Leaves each size's inverse. False if the weights are too large, or not finite.
bool Surveyor::find_sizes() {
  parallel_ranges(outputs_, inputs_, kLine, [&](Range outputs) {
    for (Index output = outputs.begin; output < outputs.end; output += kLanes) {
      Vec sum{};
      IntVec any{};  // as bits, since the processor may be set to flush denormals
      for (Index input = 0; input < inputs_; ++input) {
        const Vec largest = largest_of(load(extremes(input, output)));
        sum += largest, any |= IntVec(largest);
      }
      store(by_output_ + output, any != 0 ? 1 / at_least(sum, splat(__FLT_MIN__)) : splat(kDead));
    }
  });
  for (Index output = 0; output < outputs_; ++output) {
    if (by_output_[output] == kDead) continue;
    if (!(by_output_[output] > 1 / kLargestSize)) return false;
    ++living_;
  }
  return true;
}

void Surveyor::find_scales() {
  const float tiny_tap = kChanceOfTinyTap / (living_ * solid_.y * solid_.x);
  parallel_ranges(inputs_, outputs_, 1, [&](Range inputs) {
    for (Index input = inputs.begin; input < inputs.end; ++input) {
      Vec sum{}, least = splat(kInfinity);  // the least scale at which something would be tiny
      for (Index output = 0; output < outputs_; output += kLanes) {
        const Vec both = load(extremes(input, output)), inverse = load(by_output_ + output);
        const Vec largest = largest_of(both) * inverse, smallest = smallest_of(both) * inverse;
        const Vec limit = at_most(largest * (1 / kTinyKernel), smallest * (1 / tiny_tap));
        sum += largest;
        least = lanes_below(outputs_ - output) & (inverse != kDead) ? at_most(least, limit) : least;
      }
      const float mean = quick_sum_of_lanes(sum) / living_;
      const float scale = scales_[input] = mean > kLeastScale ? mean : kLeastScale;
      trusted_scales_[input] = nonzero_lanes(Vec(least < scale)) ? 0 : scale;
    }
  });
}

float Surveyor::largest_contrast() {
  const Buffer inverses(inputs_);
  const float weak_tap = kWeakKernels / (inputs_ * solid_.y * solid_.x);
  float trusted = 0;
  for (Index input = 0; input < inputs_; ++input) {
    inverses.data[input] = 1 / scales_[input];
    trusted += trusted_scales_[input] > 0;
  }
  parallel_ranges(outputs_, inputs_, kLine, [&](Range outputs) {
    for (Index output = outputs.begin; output < outputs.end; output += kLanes) {
      const Vec inverse = load(by_output_ + output);
      Vec squares{}, logarithms{};
      IntVec weak{};
      for (Index input = 0; input < inputs_; ++input) {
        // Over the size and then the scale, since their product may underflow.
        const Vec both = load(extremes(input, output)), factor = splat(inverses.data[input]);
        const Vec largest = largest_of(both) * inverse * factor;
        squares += largest * largest;
        if (trusted_scales_[input] == 0) continue;
        const Vec smallest = smallest_of(both) * inverse * factor;
        logarithms += rough_logarithm(smallest);
        weak -= smallest < weak_tap;
      }
      const Vec contrast =
          square_root(squares / float(inputs_)) / rough_exponential(logarithms / trusted);
      const Vec judged = weak < std::int32_t(kLeastTerms) ? contrast : splat(kInfinity);
      store(by_output_ + output, inverse != kDead ? judged : Vec{});
    }
  });
  float largest = 0;
  for (Index output = 0; output < outputs_; ++output)
    if (by_output_[output] > largest) largest = by_output_[output];
  return largest;
}

}  // namespace wingrad::WG_ISA
