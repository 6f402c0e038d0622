// Exact sums from an instruction that saturates.
//
// Without VNNI, x86's quickest product of bytes adds two neighbouring products in 16 bits. They fit
// unless both weights and both levels are large, which in real networks is rare. So each quad of
// levels for which they might not is zeroed in A, and multiplied apart in 32 bits.
#pragma once

#include "kernels/integer_microkernel.h"

namespace wingrad::WG_ISA {

// Levels gather around their zero point, so they are moved down until that is at most this. A lower
// one makes more outliers of the levels that would be negative, and a higher one of large pairs.
constexpr int kHighestZeroPoint = 76;

// For one quad of terms: the largest magnitudes among the pairs of weights that can saturate.
class WeightBound {
 public:
  WG_INLINE void see(Words weights) {
    const Quads quads = Quads::of_signed(weights);
    const SignedShorts can_saturate = magnitudes(quads.even + quads.odd) > 128;  // 255 * 128 fits
    const Bytes both = Bytes((magnitudes(quads.even) | magnitudes(quads.odd) << 8) & can_saturate);
    largest_ = both > largest_ ? both : largest_;
  }

  // As a quad of weights. They are negated, since 128 is no int8.
  WG_INLINE Word quad() const {
    using Quad = Byte __attribute__((vector_size(4)));
    Quad largest{};
    for (int lane = 0; lane < kLanes; ++lane) {
      const Quad each = Quad(Words(largest_)[lane]);
      largest = each > largest ? each : largest;
    }
    return Word(-largest);
  }

 private:
  static WG_INLINE SignedShorts magnitudes(Shorts x) {
    return SignedShorts(x) < 0 ? SignedShorts(-x) : SignedShorts(x);
  }

  Bytes largest_{};
};

class Outliers {
 public:
  static constexpr Index kQuadsAtOnce = 64;
  static constexpr Index words_for(Index quads) {
    return ((quads + kGrace) / kLeastSpacing + kQuadsAtOnce) * sizeof(Outlier) / sizeof(Word);
  }

  explicit Outliers(Word* memory) : list_(reinterpret_cast<Outlier*>(memory)) {}

  // Subtracts `centre` from the levels of `a`, and takes its outliers out. If they are so many that
  // it is quicker to widen all levels, it returns false and has changed nothing.
  //
  // `a` is [rows][depth], and `bounds` is [depth]. Both go on for kQuadsAtOnce, the bounds in a
  // cycle.
  __attribute__((noinline)) bool take_from(Word* a, Index rows, Index depth, const Word* bounds,
                                           int centre, Index columns) {
    const Index quads = rows * depth,
                spacing = kLeastSpacing + kListing / ceil_div(columns, kPanel);
    const Index advance = kQuadsAtOnce % depth;
    const Bytes low = Bytes{} + Byte(centre);
    Outlier* const list = list_;
    Index count = 0;
    for (int i = 0; i < kQuadsAtOnce; i += kLanes) write(a + quads + i, low);
    for (Index at = 0, step = 0; at < quads; at += kQuadsAtOnce) {
      std::uint64_t found = 0;
      WG_UNROLL for (int i = 0; i < kQuadsAtOnce; i += kLanes) found |=
          outlying_lanes(read<Bytes>(a + at + i), low, read<Bytes>(bounds + step + i)) << i;
      for (; found; found &= found - 1) list[count++].step = Word(at + __builtin_ctzll(found));
      if (count * spacing > at + kGrace) return false;
      if ((step += advance) >= depth) step -= depth;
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
      const Matrix<Word> c = product.c;
      for (const Outlier *each = list_, *end = list_ + count_; each < end; ++each) {
        const Quads levels{Shorts(Words{} + each->even), Shorts(Words{} + each->odd)};
        const Word* weights = b + Index(each->step) * vectors * kLanes;
        Word* sums = c.row(each->row);
        for (int v = 0; v < vectors * kLanes; v += kLanes)
          write(sums + v,
                read<Words>(sums + v) + levels.dot(Quads::of_signed(read<Words>(weights + v))));
      }
    });
  }

 private:
  // For each panel, an outlier costs what widening this many quads does, and to list it costs more.
  static constexpr Index kLeastSpacing = 5, kListing = 14;
  static constexpr Index kGrace = 512;  // quads, so that a few outliers at the start do not decide

  // A bit for each quad that has a level below `low`, or that saturates with its bound.
  static WG_INLINE std::uint64_t outlying_lanes(Bytes levels, Bytes low, Bytes bounds) {
#if defined(__AVX2__)
    const Register x = Register(levels), least = Register(low);
    const Shorts pairs =
        Shorts(WG_X86(maddubs_epi16)(WG_X86(subs_epu8)(x, least), Register(bounds)));
    const Words excess = Words(pairs == 0x8000) | Words(WG_X86(subs_epu8)(least, x));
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
