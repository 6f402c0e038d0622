// Sums in double precision, for inner loops. A WideVec would not stay in registers.
#pragma once

#include "kernels/simd.h"

namespace wingrad::WG_ISA {

// Half of a Vec.
typedef double Doubles __attribute__((vector_size(4 * kLanes), aligned(8)));

template <int... Lane>
WG_INLINE Doubles widened(Vec x, int half, std::integer_sequence<int, Lane...>) {
  const WideVec wide = widen(x);
  return half ? Doubles{wide[kLanes / 2 + Lane]...} : Doubles{wide[Lane]...};
}
WG_INLINE Doubles widened(Vec x, int half) {
  return widened(x, half, std::make_integer_sequence<int, kLanes / 2>());
}

// To one half of a vector's `count` totals.
WG_INLINE void add_to_half(double* totals, int half, Doubles values, Index count) {
  constexpr int kHalf = kLanes / 2;
  if (count >= kLanes)
    *reinterpret_cast<Doubles*>(totals + half * kHalf) += values;
  else
    for (int lane = 0; lane < kHalf && half * kHalf + lane < count; ++lane)
      totals[half * kHalf + lane] += values[lane];
}

WG_INLINE void add_widened(double* totals, Vec values, Index count = kLanes) {
  WG_UNROLL for (int half = 0; half < 2; ++half)
      add_to_half(totals, half, widened(values, half), count);
}

}  // namespace wingrad::WG_ISA
