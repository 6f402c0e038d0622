// Between vectors of floats and 8-bit levels in memory. `Level` is uint8_t or int8_t.
#pragma once

#include "kernels/integer_simd.h"

namespace wingrad::WG_ISA {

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
  constexpr Byte kFlip = std::is_signed_v<Level> ? 0x80 : 0;
  write(to, bytes_of(values, Shorts{} + kFlip) ^ kFlip);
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
