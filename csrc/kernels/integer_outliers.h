// Exact sums from an instruction that saturates.
//
// Without VNNI, x86's quickest product of bytes adds two neighbouring products in 16 bits. They fit
// for any weights if the two levels add up to at most 256, and in real activations nearly all do.
// So each quad of levels that does not is zeroed in A, and multiplied apart in 32 bits.
#pragma once

#include "kernels/integer_microkernel.h"

namespace wingrad::WG_ISA {

// Levels gather around their zero point, so they are moved down until that is at most this. A lower
// one makes more outliers of the levels that would be negative, and a higher one of the large
// pairs.
constexpr int kHighestZeroPoint = 76;

class Outliers {
 public:
  // An outlier costs about three quads' time. With more than a fifth, it is quicker to widen them
  // all.
  static constexpr Index most_among(Index quads) { return quads / 5; }
  static constexpr Index kQuadsAtOnce = 64;
  static constexpr Index words_for(Index quads) {
    return (most_among(quads + kGrace) + kQuadsAtOnce) * sizeof(Outlier) / sizeof(Word);
  }

  explicit Outliers(Word* memory) : list_(reinterpret_cast<Outlier*>(memory)) {}

  // Subtracts `centre` from the levels of `a`, which is [rows][depth] and kQuadsAtOnce more, and
  // takes its outliers out. If they are too many, it returns false and has changed nothing.
  __attribute__((noinline)) bool take_from(Word* a, Index rows, Index depth, int centre) {
    const Index quads = rows * depth;
    const Bytes low = Bytes{} + Byte(centre);
    Outlier* const list = list_;
    Index count = 0;
    for (int i = 0; i < kQuadsAtOnce; i += kLanes) write(a + quads + i, low);
    for (Index at = 0; at < quads; at += kQuadsAtOnce) {
      std::uint64_t found = 0;
      WG_UNROLL for (int i = 0; i < kQuadsAtOnce; i += kLanes) found |=
          std::uint64_t(outlying_lanes(read<Bytes>(a + at + i), low)) << i;
      for (; found; found &= found - 1) list[count++].step = Word(at + __builtin_ctzll(found));
      if (count > most_among(min(quads, at) + kGrace)) return false;
    }
    for (Outlier* each = list; each < list + count; ++each) {
      const Word place = each->step, row = place / Word(depth), quad = read<Word>(a + place);
      const auto pair = [&](Word levels) WG_LAMBDA {
        return ((levels & 0xff) - centre) % 0x10000 | ((levels >> 16 & 0xff) - centre) << 16;
      };
      *each = {row, Word(place - row * depth), pair(quad), pair(quad >> 8)};
      write(a + place, Word(centre) * 0x01010101);
    }
    for (Index at = 0; centre && at < quads; at += kLanes) write(a + at, read<Bytes>(a + at) - low);
    count_ = count;
    return true;
  }

  // Adds what they contribute to a product that has been computed without them.
  void add_to(const IntegerProduct& product) const {
    if (!count_) return;
    with_constant<kVectors>(product.vectors, [&](auto vectors) WG_LAMBDA {
      const Word* const b = product.b;
      Word* const c = product.c;
      const Index stride = product.c_stride;
      for (const Outlier *each = list_, *end = list_ + count_; each < end; ++each) {
        const Quads levels{Shorts(Words{} + each->even), Shorts(Words{} + each->odd)};
        const Word* weights = b + Index(each->step) * vectors * kLanes;
        Word* sums = c + each->row * stride;
        for (int v = 0; v < vectors * kLanes; v += kLanes)
          write(sums + v,
                read<Words>(sums + v) + levels.dot(Quads::of_signed(read<Words>(weights + v))));
      }
    });
  }

 private:
  static constexpr Index kGrace = 512;  // quads, so that a few at the start do not decide

  // A bit for each quad with a level below `low`, or with a pair that is over 256 above it.
  static WG_INLINE Word outlying_lanes(Bytes levels, Bytes low) {
#if defined(__AVX2__)
    const Register x = Register(levels), bound = Register(low), ones = Register(Bytes{} + 1);
    const Register pairs = WG_X86(maddubs_epi16)(WG_X86(subs_epu8)(x, bound), ones);
    const Words excess = Words(WG_X86(subs_epu16)(pairs, Register(Shorts{} + 256))) |
                         Words(WG_X86(subs_epu8)(bound, x));
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask(Register(excess), Register(excess));
#else
    return _mm256_movemask_ps(Vec(excess == 0)) ^ 0xff;
#endif
#else
    return 0;  // no other build multiplies with saturation
#endif
  }

  struct Outlier {
    Word row, step, even, odd;
  };

  Outlier* const list_;
  Index count_ = 0;
};

}  // namespace wingrad::WG_ISA
