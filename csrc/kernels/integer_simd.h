// Vectors of 8-, 16- and 32-bit integers, as wide as a Vec.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

using Byte = std::uint8_t;
using Word = std::uint32_t;  // a sum, which may wrap around; or the two or four factors of one lane

constexpr int kShorts = 2 * kLanes, kBytes = 4 * kLanes;

using Words = Word __attribute__((vector_size(kBytes)));
using Shorts = std::uint16_t __attribute__((vector_size(kBytes)));  // products read them as signed
using SignedShorts = std::int16_t __attribute__((vector_size(kBytes)));
using Bytes = Byte __attribute__((vector_size(kBytes)));

#if defined(__AVX512F__)
using Register = __m512i;
#define WG_X86(name) _mm512_##name
#elif defined(__AVX2__)
using Register = __m256i;
#define WG_X86(name) _mm256_##name
#elif defined(__x86_64__)
using Register = __m128i;
#define WG_X86(name) _mm_##name
#endif

template <class Value>
WG_INLINE Value read(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

template <class Value>
WG_INLINE void write(void* to, Value value) {
  std::memcpy(to, &value, sizeof(value));
}

// At least one byte and fewer than twice `Size`, as two moves that may overlap.
template <int Size = kBytes / 2>
WG_INLINE void copy_bytes(const Byte* from, Byte* to, Index count) {
  if constexpr (Size > 1)
    if (count < Size) return copy_bytes<Size / 2>(from, to, count);
  std::memcpy(to, from, Size);
  if (count > Size) std::memcpy(to + count - Size, from + count - Size, Size);
}

// In each lane, a[0] * b[0] + a[1] * b[1].
WG_INLINE Words pair_products(Shorts a, Shorts b) {
#if defined(__x86_64__)
  return Words(WG_X86(madd_epi16)(Register(a), Register(b)));
#else
  const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
  return Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#endif
}

// Bytes 0 and 2 of each lane, and bytes 1 and 3.
struct Quads {
  Shorts even, odd;

  static WG_INLINE Quads of_unsigned(Words quads) {
    return {Shorts(quads) & 0xff, Shorts(quads) >> 8};
  }
  static WG_INLINE Quads of_signed(Words quads) {
    return {Shorts(SignedShorts(Shorts(quads) << 8) >> 8), Shorts(SignedShorts(quads) >> 8)};
  }
  WG_INLINE Words dot(const Quads& other) const {
    return pair_products(even, other.even) + pair_products(odd, other.odd);
  }
};

// kShorts bytes, extended with zeros.
WG_INLINE Shorts shorts_of(const Byte* from) {
#if defined(__AVX512F__)
  return Shorts(_mm512_cvtepu8_epi16(read<__m256i>(from)));
#elif defined(__AVX2__)
  return Shorts(_mm256_cvtepu8_epi16(read<__m128i>(from)));
#elif defined(__x86_64__)
  return Shorts(_mm_unpacklo_epi8(_mm_cvtsi64_si128(read<std::int64_t>(from)), __m128i{}));
#else
  return Shorts(vmovl_u8(vld1_u8(from)));
#endif
}

// kLanes levels, of uint8_t or int8_t.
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

// The nearest integers, and of two the even one. They must fit.
WG_INLINE IntVec nearest_integers(Vec x) {
#if defined(__AVX512F__)
  return IntVec(_mm512_maskz_cvtps_epi32(0xffff, x));
#elif defined(__x86_64__)
  return IntVec(WG_X86(cvtps_epi32)(x));
#else
  return IntVec(vcvtnq_s32_f32(x));
#endif
}

WG_INLINE Vec as_floats(IntVec x) { return __builtin_convertvector(x, Vec); }

// Item i is item Source::of(i) of `a` and `b` in a row.
template <class Source, class Vector, int... Item>
WG_INLINE Vector shuffled(Vector a, Vector b, std::integer_sequence<int, Item...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Source::of(Item)...);
#else
  return __builtin_shuffle(a, b, Vector{Source::of(Item)...});
#endif
}

template <class Source, class Vector>
WG_INLINE Vector shuffled(Vector a, Vector b) {
  return shuffled<Source>(a, b, std::make_integer_sequence<int, kBytes / sizeof(a[0])>());
}

// Four vectors of signed numbers plus `zero_point`, as one of bytes from 0 to 255. It saturates.
WG_INLINE Bytes bytes_of(const IntVec (&x)[4], Shorts zero_point) {
#if defined(__x86_64__)
  struct Unzip {  // packing goes by blocks of 16 bytes
    static constexpr Word of(int lane) { return lane % (kLanes / 4) * 4 + lane / (kLanes / 4); }
  };
  const auto half = [&](int i) WG_LAMBDA {
    return WG_X86(adds_epi16)(WG_X86(packs_epi32)(Register(x[i]), Register(x[i + 1])),
                              Register(zero_point));
  };
  const Words packed = Words(WG_X86(packus_epi16)(half(0), half(2)));
  return Bytes(shuffled<Unzip>(packed, packed));
#else
  const auto half = [&](int i) WG_LAMBDA {
    const int16x8_t narrow = vqmovn_high_s32(vqmovn_s32(int32x4_t(x[i])), int32x4_t(x[i + 1]));
    return vqaddq_s16(narrow, int16x8_t(zero_point));
  };
  return Bytes(vqmovun_high_s16(vqmovun_s16(half(0)), half(2)));
#endif
}

}  // namespace wingrad::WG_ISA
