// One vector type for every instruction set, on the compilers' vector extensions.
// Intrinsics appear only where those have no equivalent.
#pragma once

#include <cstdint>
#include <utility>

#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#define WG_UNROLL _Pragma("GCC unroll 64")
#define WG_LAMBDA __attribute__((always_inline))

namespace wingrad::WG_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__x86_64__)
constexpr int kLanes = 4, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 32;
#endif

constexpr Index kLine = 16;  // floats in a cache line
constexpr float kInfinity = __builtin_inff();

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IntVec = std::int32_t __attribute__((vector_size(4 * kLanes)));
// Clang lowers the alignment only in a typedef, and not in an alias.
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));

WG_INLINE Vec splat(float value) { return value - Vec{}; }
WG_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
WG_INLINE void store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

template <int... Lane>
WG_INLINE IntVec lane_numbers(std::integer_sequence<int, Lane...>) {
  return IntVec{Lane...};
}
WG_INLINE IntVec lanes_below(Index count) {
  return lane_numbers(std::make_integer_sequence<int, kLanes>()) < std::int32_t(count);
}

// The first `count` floats, or a whole vector if there are more. The rest is zero, and not touched.
WG_INLINE Vec load(const float* from, Index count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(lanes_below(count)));
#else
  return Vec{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

WG_INLINE void store(float* to, Vec value, Index count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, __mmask16((1u << count) - 1), value);
#elif defined(__AVX2__)
  // A masked store takes AMD's cores before Zen 4 about twenty cycles.
  if (count <= 0) return;
  __m128 rest = _mm256_castps256_ps128(value);
  if (count & 4) _mm_storeu_ps(to, rest), rest = _mm256_extractf128_ps(value, 1), to += 4;
  if (count & 2)
    _mm_storel_pi(reinterpret_cast<__m64*>(to), rest), rest = _mm_movehl_ps(rest, rest), to += 2;
  if (count & 1) _mm_store_ss(to, rest);
#else
  for (int lane = 0; lane < kLanes - 1; ++lane)
    if (lane < count) to[lane] = value[lane];
#endif
}

WG_INLINE Vec square_root(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#elif defined(__x86_64__)
  return _mm_sqrt_ps(x);
#else
  return vsqrtq_f32(x);
#endif
}

// A NaN in `x` passes through these. With a constant bound, GCC would compare and blend.
#if defined(__AVX2__) && !defined(__AVX512F__)
WG_INLINE Vec at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }
WG_INLINE Vec at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
#else
WG_INLINE Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }
WG_INLINE Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }
#endif
WG_INLINE Vec clamp(Vec x, Vec lower, Vec upper) { return at_most(at_least(x, lower), upper); }

WG_INLINE Vec magnitude(Vec x) { return Vec(IntVec(x) & INT32_MAX); }

WG_INLINE float sum_of_lanes(Vec x) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += x[lane];
  return sum;
}

// The same sum as a tree, in which no addition waits for more than a few others.
WG_INLINE float quick_sum_of_lanes(Vec x) {
#if defined(__x86_64__)
#if defined(__AVX512F__)
  const __m256 eight = _mm512_extractf32x8_ps(x, 0) + _mm512_extractf32x8_ps(x, 1);
#elif defined(__AVX2__)
  const __m256 eight = x;
#endif
#if defined(__AVX2__)
  const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
#else
  const __m128 four = x;
#endif
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
#else
  return vaddvq_f32(x);
#endif
}

// A bit for each lane that is not zero.
WG_INLINE std::uint32_t nonzero_lanes(Vec x) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(x, Vec{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(Vec(x != 0));
#else
  return (x[0] != 0) | (x[1] != 0) << 1 | (x[2] != 0) << 2 | (x[3] != 0) << 3;
#endif
}

// Whether a comparison holds in some lane.
WG_INLINE bool any(IntVec holds) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return _mm256_movemask_ps(Vec(holds));
#else
  return nonzero_lanes(Vec(holds));
#endif
}

// Long sums are carried in double precision.
typedef double WideVec __attribute__((vector_size(8 * kLanes), aligned(8)));

WG_INLINE WideVec widen(Vec x) { return __builtin_convertvector(x, WideVec); }

WG_INLINE void add_to(double* totals, const WideVec& values, Index count) {
  if (count >= kLanes)
    *reinterpret_cast<WideVec*>(totals) += values;
  else
    for (Index lane = 0; lane < count; ++lane) totals[lane] += values[lane];
}

// Notices any NaN or infinity among the values shown to it, at one multiply-add each.
struct FiniteCheck {
  Vec poison{};
  WG_INLINE void see(Vec value) { poison += value * 0.0f; }
  WG_INLINE bool passed() const { return sum_of_lanes(poison) == 0; }
};

// Lane i of the result is x[lanes[i]].
WG_INLINE Vec permuted(Vec x, IntVec lanes) {
#if defined(__clang__)
  Vec result;
  WG_UNROLL for (int lane = 0; lane < kLanes; ++lane) result[lane] = x[lanes[lane]];
  return result;
#else
  return __builtin_shuffle(x, lanes);
#endif
}

// Within each `Span` lanes, alternates runs of `Run` lanes from one half of a's and of b's.
template <int Span, int Run, int Half, int... Lane>
WG_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#define WG_SOURCE                                                                      \
  (Lane / Span * Span + Half * Span / 2 + Lane % Span / (2 * Run) * Run + Lane % Run + \
   Lane / Run % 2 * kLanes)
#if defined(__clang__)
  return __builtin_shufflevector(a, b, WG_SOURCE...);
#else
  return __builtin_shuffle(a, b, IntVec{WG_SOURCE...});
#endif
#undef WG_SOURCE
}

// A perfect shuffle of each `Span` rows by `Span` lanes, in units of `Run`.
template <int Span, int Run>
WG_INLINE void shuffle_squares(Vec (&rows)[kLanes]) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
  Vec shuffled[kLanes];
  WG_UNROLL for (int i = 0; i < kLanes; ++i) {
    const int from = i / Span * Span + i % Span / (2 * Run) * Run + i % Run;
    shuffled[i] = i / Run % 2 ? zip<Span, Run, 1>(rows[from], rows[from + Span / 2], lanes)
                              : zip<Span, Run, 0>(rows[from], rows[from + Span / 2], lanes);
  }
  WG_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = shuffled[i];
}

// Transposes squares of four, and then moves those. Each step is one instruction for each row.
WG_INLINE void transpose(Vec (&rows)[kLanes]) {
  shuffle_squares<4, 1>(rows), shuffle_squares<4, 1>(rows);
  if constexpr (kLanes >= 8) shuffle_squares<kLanes, 4>(rows);
  if constexpr (kLanes >= 16) shuffle_squares<kLanes, 4>(rows);
}

// A prefetch never faults, so addresses are integers: they may lie past the end of any array.
using Address = std::uintptr_t;
WG_INLINE Address address(const float* base, Index offset = 0) {
  return reinterpret_cast<Address>(base) + offset * sizeof(float);
}
WG_INLINE void prefetch(Address at) { __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 3); }
// Also takes the line away from any other core that has read it, which a store would wait for.
WG_INLINE void prefetch_to_write(Address at) {
#if defined(__AVX2__)
  asm volatile("prefetchw (%0)" : : "r"(at));
#else
  __builtin_prefetch(reinterpret_cast<const void*>(at), 1, 3);
#endif
}
WG_INLINE void prefetch_to_l2(Address at) {
  __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
}

}  // namespace wingrad::WG_ISA
