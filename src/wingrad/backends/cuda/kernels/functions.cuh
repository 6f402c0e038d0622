// Scalar functions that take more than an expression, with the results of the reference kernels.
#include "common.cuh"

// A float goes to a narrow integer by way of int64, so that it wraps around and does not saturate.
template <class To, class From>
WG_INLINE To convert(From value) {
  if constexpr (is_float<From> && !is_float<To> && sizeof(To) < 8 && To(2) == 2)
    return To(int64(value));
  else
    return To(value);
}

template <class T>
WG_INLINE T clamp(T value, double low, double high) {
  return smaller(larger(value, T(low)), T(high));
}

template <class T>
WG_INLINE T absolute(T x) {
  if constexpr (is_float<T>)
    return fabs(x);
  else
    return is_signed<T> && x < T(0) ? T(-x) : x;
}

template <class T>
WG_INLINE T logistic(T x) {
  return 1 / (1 + exp(-x));
}

// gelu(x) = x * cdf(x), where cdf is the normal distribution's or approximates it.
template <bool Approximate>
struct Gelu {
  static constexpr double kScale = 0.7978845608028654, kCubic = 0.044715;  // √(2/π)

  template <class T>
  static WG_INLINE T cdf(T x) {
    if constexpr (Approximate)
      return logistic(T(2 * kScale) * (x + T(kCubic) * x * x * x));
    else
      return erfc(T(-0.7071067811865476) * x) / 2;
  }

  template <class T>
  static WG_INLINE T slope(T x) {
    const T density = Approximate ? cdf(x) * cdf(-x) * (1 + T(3 * kCubic) * x * x) * T(2 * kScale)
                                  : exp(x * x / -2) * T(kScale / 2);
    return cdf(x) + x * density;
  }
};

template <class T>
struct Division {
  T quotient, remainder;
};

// Toward zero.
template <class T>
WG_INLINE Division<T> truncating(T a, T b, int64* fault) {
  if constexpr (is_float<T>) {
    return {trunc(a / b), fmod(a, b)};
  } else {
    if (b == 0) report(fault, 0);
    if (b == 0) return {0, 0};
    if (is_signed<T> && b == T(-1)) return {T(-a), 0};  // the least integer would overflow
    return {T(a / b), T(a % b)};
  }
}

// Toward minus infinity, as in Python.
template <class T>
WG_INLINE Division<T> flooring(T a, T b, int64* fault) {
  auto [quotient, remainder] = truncating(a, b, fault);
  if constexpr (is_float<T>) {
    if (b == 0) return {a / b, remainder};
    // a / b may round up to the next integer. The remainder is exact, so this does not.
    quotient = rint((a - remainder) / b);
  }
  if (remainder != 0 && (remainder < T(0)) != (b < T(0))) {
    remainder += b;
    quotient -= 1;
  }
  if constexpr (is_float<T>) {
    if (remainder == 0) remainder = copysign(T(0), b);
    if (quotient == 0) quotient = copysign(T(0), a / b);
  }
  return {quotient, remainder};
}

template <class T>
WG_INLINE T power(T base, T exponent) {
  if constexpr (is_float<T>) {
    return exponent == 2 ? base * base : pow(base, exponent);
  } else {
    // A negative power of an integer truncates to 0, but for those of 1 and -1.
    if (is_signed<T> && exponent < T(0)) return absolute(base) != 1 ? 0 : exponent & 1 ? base : 1;
    uint64 result = 1, square = base;
    for (; exponent; exponent >>= 1, square *= square)
      if (exponent & 1) result *= square;
    return T(result);
  }
}

template <class T>
WG_INLINE bool shifts_out(T count) {
  return uint64(count) >= 8 * sizeof(T);
}

template <class T>
WG_INLINE T probability(T value, int64* fault) {
  if (value < 0 || value > 1) report(fault, value);
  return value;
}

template <class T>
WG_INLINE T cross_entropy(T p, T target) {
  return (target - 1) * larger(log1p(-p), T(-100)) - target * larger(log(p), T(-100));
}
