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

// ln 2 in two parts, the first so short that its multiples are exact.
constexpr float kLn2High = 0.693359375f, kLn2Low = float(0.6931471805599453 - 0.693359375);

// e^x = 2^exponent * (1 + fraction)
struct Exponential {
  IntVec exponent;
  Vec n, fraction;  // n is the exponent too

  WG_INLINE explicit Exponential(Vec x) {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    constexpr float kRound = 12582912.0f, kLog2E = 1.44269504f;
    const Vec shifted = x * kLog2E + kRound;
    n = shifted - kRound;
    const Vec r = (x - n * kLn2High) - n * kLn2Low;
    exponent = (IntVec(shifted) & 0x7fffff) - 0x400000;
    // Three short chains wait for each other less than the steps of one long one.
    const Vec square = r * r;
    const Vec tail = polynomial(r, 1. / 120, 1. / 24) + square * polynomial(r, 1. / 5040, 1. / 720);
    fraction = r + square * (polynomial(r, 1. / 6, 1. / 2) + square * tail);
  }
};

WG_INLINE Vec exp(Vec x) {
  const Exponential e(clamp(x, splat(-105), splat(89)));
#if defined(__AVX512F__)
  return _mm512_maskz_scalef_ps(0xffff, 1.0f + e.fraction, e.n);
#else
  // In two steps, so that results overflow and underflow where they should.
  const IntVec half = e.exponent >> 1;
  return (1.0f + e.fraction) * power_of_two(half) * power_of_two(e.exponent - half);
#endif
}

WG_INLINE Vec expm1(Vec x) {
  const Exponential e(clamp(x, splat(-20), splat(20)));
  const Vec scale = power_of_two(e.exponent), small = scale * e.fraction + (scale - 1.0f);
  return x == 0 ? x : x > 20 ? exp(x) : small;
}

// With x = 2^e * m and m near 1, log(m) = 2 artanh(s) for s = (m - 1) / (m + 1).
WG_INLINE Vec log(Vec x) {
  constexpr std::int32_t kRootOfHalf = 0x3f3504f3;
  const IntVec is_subnormal = x < 0x1p-126f;
  const IntVec shifted = IntVec(magnitude(is_subnormal ? x * 0x1p23f : x)) - kRootOfHalf;
  const Vec e = __builtin_convertvector((shifted >> 23) - (is_subnormal & 23), Vec);
  const Vec f = Vec((shifted & 0x7fffff) + kRootOfHalf) - 1.0f, s = f / (f + 2.0f), z = s * s;
  const Vec of_m = f - s * (f - z * polynomial(z, 2. / 9, 2. / 7, 2. / 5, 2. / 3));
  const Vec usual = e * kLn2High + (e * kLn2Low + of_m);
  return x == 0 ? splat(-kInfinity) : x < 0 ? splat(__builtin_nanf("")) : x < kInfinity ? usual : x;
}

// The second term gives back what 1 + x has lost to rounding.
WG_INLINE Vec log1p(Vec x) {
  const Vec sum = 1.0f + x, rough = log(sum);
  return sum == 1 ? x : magnitude(rough) < kInfinity ? rough + (x - (sum - 1.0f)) / sum : rough;
}

// Halves go to the even neighbour. From 2^23 on, every float is an integer.
WG_INLINE Vec nearest_integer(Vec x) {
  const Vec size = magnitude(x);
  return size < 0x1p23f ? with_sign_of(x, (size + 0x1p23f) - 0x1p23f) : x;
}

WG_INLINE Vec floor(Vec x) {
  const Vec nearest = nearest_integer(x);
  return nearest > x ? nearest - 1.0f : nearest;
}

// sin(x + Quarters * π/2). The multiple of π/2 comes off in double precision.
template <int Quarters>
WG_INLINE Vec sine(Vec x) {
  if (nonzero_lanes(Vec(~(magnitude(x) < 0x1p17f)))) {
    for (int lane = 0; lane < kLanes; ++lane)
      x[lane] = Quarters ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    return x;
  }
  const Vec n = nearest_integer(x * 0.636619772f);
  const WideVec rest = widen(x) - widen(n) * 1.57079632673412561417 - widen(n) * 6.0771005065e-11;
  const Vec r = __builtin_convertvector(rest, Vec), z = r * r;
  const Vec sin = r + r * z * polynomial(z, 1. / 362880, -1. / 5040, 1. / 120, -1. / 6);
  const Vec cos = polynomial(z, -1. / 3628800, 1. / 40320, -1. / 720, 1. / 24, -1. / 2, 1.);
  const IntVec quadrant = __builtin_convertvector(n, IntVec) + Quarters;
  const Vec size = (quadrant & 1) != 0 ? cos : x == 0 ? x : sin;
  return (quadrant & 2) != 0 ? -size : size;
}

// Models raise to these few powers, and to hardly any others.
WG_INLINE Vec power(Vec x, Vec exponent) {
  Vec result = exponent == 2 ? x * x : exponent == 3 ? x * x * x : x;
  const IntVec is_done = (exponent == 1) | (exponent == 2) | (exponent == 3);
  for (std::uint32_t rest = nonzero_lanes(Vec(~is_done)); rest; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    result[lane] = __builtin_powf(x[lane], exponent[lane]);
  }
  return result;
}

// 1 + e^-x. The sum hides underflow, so one power of two is enough, and that is infinite from
// 2^128 on. The polynomial is a minimax fit of e^-r, with a relative error of 9e-8.
WG_INLINE Vec one_plus_exp_of_minus(Vec x) {
  constexpr float kRoundAndBias = 12582912.0f + 127, kLog2E = 1.44269504f;
  x = clamp(x, splat(-89), splat(64));
  const Vec shifted = x * -kLog2E + kRoundAndBias, n = shifted - kRoundAndBias;
  const Vec r = (x + n * kLn2High) + n * kLn2Low;
  using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
  return 1.0f + Vec(Bits(shifted) << 23) * polynomial(r, -0.00829030624, 0.0418979759, -0.166676366,
                                                      0.499991492, -0.999999707, 1.);
}

WG_INLINE Vec sigmoid(Vec x) { return 1.0f / one_plus_exp_of_minus(x); }
WG_INLINE Vec silu(Vec x) { return x / one_plus_exp_of_minus(x); }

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

// 2^p where `holds`, and else zero. It is for results that are normal floats.
WG_INLINE Vec exp2_where(IntVec holds, Vec p) {
  constexpr float kRound = 12582912.0f;
  const Vec shifted = p + kRound, f = p - (shifted - kRound), ff = f * f;
  const Vec power = polynomial(ff, 0.00967151798, 0.24022242, 1.) +
                    f * polynomial(ff, 0.00132647423, 0.0555073376, 0.693146978);
  using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
  return Vec((Bits(power) + (Bits(shifted) << 23)) & Bits(holds));
}

// The standard normal distribution function. Its tail is 2^p(|x|), for a minimax fit p whose error
// is 8e-8 of the tail up to 1, and about 1e-8 in all beyond. Even and odd powers make two short
// chains.
WG_INLINE Vec normal_cdf(Vec x) {
  constexpr float kEnd = 6.5f;
  const Vec size = at_most(magnitude(x), splat(kEnd)), square = size * size;
  const Vec p =
      polynomial(square, -4.0501212e-06, -0.00016406606, 0.007191654, -0.459172388, -0.99999989) +
      size * polynomial(square, 1.63093626e-07, 3.95463247e-05, -0.000218193034, -0.0525955738,
                        -1.15110998);
  const Vec tail = exp2_where(size < kEnd, p);
  return x < 0 ? tail : 1.0f - tail;
}

// The derivative of x times that function, which is the function plus x times its density. Both
// share the factor e^(-x²/2), and what is left of the tail is a minimax fit with an error of 2e-8.
WG_INLINE Vec gelu_slope(Vec x) {
  constexpr float kEnd = 12, kDensityAtZero = 0.39894228f, kHalfLog2E = 0.72134752f;
  const Vec size = at_most(magnitude(x), splat(kEnd)), t = 3.5f / (3.5f + size);
  const Vec fit = polynomial(t, -0.0931976232, 0.314756538, -0.126039281, 0.191061722, 0.0994892228,
                             0.113690364, 0.000239039848);
  const Vec bell = exp2_where(size < kEnd, size * size * -kHalfLog2E);
  // At an infinity, the product of x and the density is NaN.
  const Vec tail = bell * (fit - magnitude(x) * kDensityAtZero);
  return x < 0 ? tail : 1.0f - tail;
}

}  // namespace wingrad::WG_ISA
