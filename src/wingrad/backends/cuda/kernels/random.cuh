// Philox4x32-10 (Salmon et al., 2011): 128 random bits for each (seed, draw, place).
#include "common.cuh"

struct Bits {
  uint64 first, second;
};

WG_INLINE Bits random_bits(const int64* key, Index place) {
  uint32 a = place, b = uint64(place) >> 32, c = key[1], d = uint64(key[1]) >> 32;
  uint32 low = key[0], high = uint64(key[0]) >> 32;
  WG_UNROLL for (int round = 0; round < 10; ++round, low += 0x9E3779B9, high += 0xBB67AE85) {
    const uint64 left = uint64(0xD2511F53) * a, right = uint64(0xCD9E8D57) * c;
    a = uint32(right >> 32) ^ b ^ low;
    b = right;
    c = uint32(left >> 32) ^ d ^ high;
    d = left;
  }
  return {uint64(b) << 32 | a, uint64(d) << 32 | c};
}

// In [0, 1), from as many bits as T holds exactly.
template <class T>
WG_INLINE T fraction(uint64 bits) {
  constexpr int digits = sizeof(T) == 8 ? 53 : 24;
  return T(bits >> (64 - digits)) / T(uint64(1) << digits);
}

// Box-Muller. The radius takes all 64 bits, so that the tails are not cut short.
template <class T>
WG_INLINE T standard_normal(Bits bits) {
  const T uniform = (T(bits.first) + T(0.5)) * T(0x1p-64);
  return sqrt(-2 * log(uniform)) * cos(T(6.283185307179586) * fraction<T>(bits.second));
}

// Inversion, outwards from the mode, in about sqrt(rate) steps. For a large rate it is the normal
// distribution, corrected for skewness, whose error in probability falls as 1 / rate.
WG_INLINE double poisson(Bits bits, double rate) {
  if (rate > 1e6) {
    const double z = standard_normal<double>(bits);
    return rint(rate + sqrt(rate) * z + (z * z - 1) / 6);
  }
  const double mode = floor(rate);
  double up = exp((mode ? mode * log(rate) : 0) - rate - lgamma(mode + 1)), down = up;
  double rest = fraction<double>(bits.first) - up;
  for (double step = 1; rest >= 0 && up + down > 1e-20; ++step) {
    if ((rest -= up *= rate / (mode + step)) < 0) return mode + step;
    down = step <= mode ? down * (mode - step + 1) / rate : 0;
    if ((rest -= down) < 0) return mode - step;
  }
  return mode;
}

// The 128 bits as a fraction, times `count`, which is 0 for 2**64.
WG_INLINE uint64 below(Bits bits, uint64 count) {
  if (!count) return bits.first;
  const uint64 middle = bits.first * count;
  return __umul64hi(bits.first, count) + (middle + __umul64hi(bits.second, count) < middle);
}
