// Transcendental functions on vectors, accurate to a few units in the last place.
#pragma once

#include "kernels/simd.h"

namespace wingrad::WG_ISA {

// Horner's rule; the highest power's coefficient comes first.
template <class... Rest>
WG_INLINE Vec polynomial(Vec x, double first, Rest... rest) {
  Vec sum = splat(float(first));
  ((sum = sum * x + float(rest)), ...);
  return sum;
}

WG_INLINE Vec with_sign_of(Vec sign, Vec size) {
  return Vec(IntVec(size) | (IntVec(sign) & ~0x7fffffff));
}
WG_INLINE Vec power_of_two(IntVec exponent) { return Vec(((exponent + 127) & 255) << 23); }

// e^x = 2^exponent * (1 + fraction)
struct Exponential {
  IntVec exponent;
  Vec fraction;

  WG_INLINE explicit Exponential(Vec x) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    constexpr float kRound = 12582912.0f, kLog2E = 1.44269504f;
    // ln 2 in two parts, the first so short that its multiples are exact.
    constexpr float kLn2High = 0.693359375f, kLn2Low = float(0.6931471805599453 - 0.693359375);
    const Vec shifted = x * kLog2E + kRound, n = shifted - kRound;
    const Vec r = (x - n * kLn2High) - n * kLn2Low;
    exponent = (IntVec(shifted) & 0x7fffff) - 0x400000;
    fraction = r + r * r * polynomial(r, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2);
  }
};

WG_INLINE Vec exp(Vec x) {
  const Exponential e(clamp(x, splat(-105), splat(89)));
  // In two steps, so that results overflow and underflow where they should.
  const IntVec half = e.exponent >> 1;
  return (1.0f + e.fraction) * power_of_two(half) * power_of_two(e.exponent - half);
}

WG_INLINE Vec sigmoid(Vec x) { return 1.0f / (1.0f + exp(-x)); }

// By way of e^2x - 1, which keeps small results accurate.
WG_INLINE Vec tanh(Vec x) {
  const Exponential e(at_most(2.0f * magnitude(x), splat(20)));
  const Vec scale = power_of_two(e.exponent), minus_one = scale * e.fraction + (scale - 1.0f);
  return with_sign_of(x, minus_one / (minus_one + 2.0f));
}

// For x >= 0. The polynomial is a least-squares fit of erfc(x) e^(x²) / t on 0 <= x <= 10, with a
// relative error of 5e-8.
WG_INLINE Vec erfc(Vec x) {
  const Vec t = 2.0f / (2.0f + x);
  return t * exp(-x * x) *
         polynomial(t, -0.0601079427, 0.289442897, -0.496823937, 0.288509756, -0.0333960056,
                    0.205359414, 0.242479578, 0.282453835, 0.282082349);
}

WG_INLINE Vec erf(Vec x) {
  constexpr float kTwoOverRootPi = 1.12837917f;
  // Taylor's series near zero, where 1 - erfc would cancel.
  const Vec series = polynomial(x * x, 1. / 685440, -1. / 75600, 1. / 9360, -1. / 1320, 1. / 216,
                                -1. / 42, 1. / 10, -1. / 3, 1.);
  const Vec size = magnitude(x);
  return size < 0.875f ? kTwoOverRootPi * x * series : with_sign_of(x, 1.0f - erfc(size));
}

// The standard normal distribution function.
WG_INLINE Vec normal_cdf(Vec x) {
  const Vec tail = 0.5f * erfc(magnitude(x) * 0.707106781f);
  return x < 0 ? tail : 1.0f - tail;
}

}  // namespace wingrad::WG_ISA
