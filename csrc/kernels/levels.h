// Between vectors of floats and 8-bit levels in memory. `Level` is uint8_t or int8_t.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

template <class Level>
WG_INLINE IntVec load_levels(const Level* from) {
  [[maybe_unused]] constexpr bool kIsSigned = std::is_signed_v<Level>;
#if defined(__AVX512F__)
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return IntVec(kIsSigned ? _mm512_maskz_cvtepi8_epi32(0xffff, bytes)
                          : _mm512_maskz_cvtepu8_epi32(0xffff, bytes));
#elif defined(__AVX2__)
  const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
  return IntVec(kIsSigned ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#elif defined(__x86_64__)
  std::int32_t four;
  std::memcpy(&four, from, sizeof(four));
  const __m128i bytes = _mm_cvtsi32_si128(four), pairs = _mm_unpacklo_epi8(bytes, bytes);
  const __m128i repeated = _mm_unpacklo_epi16(pairs, pairs);
  return IntVec(kIsSigned ? _mm_srai_epi32(repeated, 24) : _mm_srli_epi32(repeated, 24));
#else
  return IntVec{from[0], from[1], from[2], from[3]};
#endif
}

// A value that no level holds becomes the nearest that one does.
template <class Level>
WG_INLINE void store_levels(Level* to, IntVec values) {
  constexpr bool kIsSigned = std::is_signed_v<Level>;
#if defined(__AVX512F__)
  const __m128i bytes =
      kIsSigned ? _mm512_maskz_cvtsepi32_epi8(0xffff, __m512i(values))
                : _mm512_maskz_cvtusepi32_epi8(0xffff, __m512i(values > 0 ? values : IntVec{}));
#elif defined(__x86_64__)
#if defined(__AVX2__)
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)),
                                        _mm256_extracti128_si256(__m256i(values), 1));
#else
  const __m128i words = _mm_packs_epi32(__m128i(values), __m128i(values));
#endif
  const __m128i bytes = kIsSigned ? _mm_packs_epi16(words, words) : _mm_packus_epi16(words, words);
#else
  const int16x4_t half = vqmovn_s32(int32x4_t(values));
  const int16x8_t words = vcombine_s16(half, half);
  const uint8x8_t bytes = kIsSigned ? vreinterpret_u8_s8(vqmovn_s16(words)) : vqmovun_s16(words);
#endif
  std::memcpy(to, &bytes, kLanes);
}

// Four vectors share the instructions that narrow them.
template <class Level>
WG_INLINE void store_levels(Level* to, const IntVec (&values)[4]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i first = _mm256_packs_epi32(__m256i(values[0]), __m256i(values[1])),
                second = _mm256_packs_epi32(__m256i(values[2]), __m256i(values[3]));
  const __m256i bytes = std::is_signed_v<Level> ? _mm256_packs_epi16(first, second)
                                                : _mm256_packus_epi16(first, second);
  const IntVec order{0, 4, 1, 5, 2, 6, 3, 7};
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_permutevar8x32_epi32(bytes, __m256i(order)));
#else
  WG_UNROLL for (int i = 0; i < 4; ++i) store_levels(to + i * kLanes, values[i]);
#endif
}

// As for floats, these take the first `count`, or a whole vector if there are more.
template <class Level>
WG_INLINE IntVec load_levels(const Level* from, Index count) {
  if (__builtin_expect(count >= kLanes, 1)) return load_levels(from);
  Level some[kLanes] = {};
  WG_UNROLL for (int lane = 0; lane < kLanes - 1; ++lane) if (lane < count) some[lane] = from[lane];
  return load_levels(some);
}

template <class Level>
WG_INLINE void store_levels(Level* to, IntVec values, Index count) {
  if (__builtin_expect(count >= kLanes, 1)) return store_levels(to, values);
  Level some[kLanes];
  store_levels(some, values);
  WG_UNROLL for (int lane = 0; lane < kLanes - 1; ++lane) if (lane < count) to[lane] = some[lane];
}

WG_INLINE Vec as_floats(IntVec x) { return __builtin_convertvector(x, Vec); }

// For `store_levels`. Halves go to the even step, and a NaN to the lowest level.
WG_INLINE IntVec quantized(Vec x, Vec scale, IntVec zero_point) {
  // Floats near kRounder are whole numbers, and count on in their lowest bits.
  constexpr float kRounder = 0x1.8p23f, kBeyond = 512;
  const Vec steps = at_most(at_least(splat(-kBeyond), x / scale), splat(kBeyond));
  return IntVec(steps + kRounder) + (zero_point - IntVec(splat(kRounder)));
}

// Calls body(a level of this type).
template <class Body>
WG_INLINE void with_level_type(Type type, const Body& body) {
  require(type == Type::uint8_ || type == Type::int8_, "an array has the wrong dtype");
  type == Type::uint8_ ? body(std::uint8_t()) : body(std::int8_t());
}

// A scale, and then a zero point for levels of this type.
struct Quantization {
  float scale = 1;
  std::int32_t zero_point = 0;

  Quantization() = default;
  Quantization(Arguments& arguments, Type type) : scale(*arguments.floats(1)) {
    const void* zero = arguments.operand().adjacent(type, 1);
    with_level_type(type,
                    [&](auto level) { zero_point = *static_cast<const decltype(level)*>(zero); });
  }
};

}  // namespace wingrad::WG_ISA
