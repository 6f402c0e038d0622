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
  static constexpr Index most_among(Index quads) { return quads / 5 + 2 * kLanes; }
  static constexpr Index words_for(Index quads) {
    return (most_among(quads) + kLanes) * sizeof(Outlier) / sizeof(Word);
  }

  explicit Outliers(Word* memory) : list_(reinterpret_cast<Outlier*>(memory)) {}

  // Subtracts `centre` from the levels of `a`, which is [rows][depth] and a vector more, and takes
  // its outliers out. If they are too many, it returns false and has changed nothing.
  bool take_from(Word* a, Index rows, Index depth, int centre) {
    const Index quads = rows * depth;
    const Shorts low = Shorts{} + std::uint16_t(centre);
    Index count = 0;
    write(a + quads, Bytes{} + Byte(centre));
    for (Index at = 0; at < quads; at += kLanes) {
      const Quads levels = Quads::of_unsigned(read<Words>(a + at));
      const Shorts even = levels.even - low, odd = levels.odd - low;
      const Words signs = Words(even | odd | (256 - even - odd)) & 0x80008000;
      if (__builtin_expect(!any(signs != 0), 1)) continue;
      for (Word lanes = nonzero_lanes(Vec(signs != 0)); lanes; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        const Word place = Word(at + lane), row = place / Word(depth);
        list_[count++] = {row, Word(place - row * depth), Words(even)[lane], Words(odd)[lane]};
      }
      if (count > most_among(min(quads, at + 256))) return false;
    }
    if (centre)
      for (Index at = 0; at < quads; at += kLanes)
        write(a + at, read<Bytes>(a + at) - Byte(centre));
    for (Index i = 0; i < count; ++i) write(a + list_[i].row * depth + list_[i].step, Word(0));
    count_ = count;
    return true;
  }

  // Adds what they contribute to a product that has been computed without them.
  void add_to(const IntegerProduct& product) const {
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
  struct Outlier {
    Word row, step, even, odd;
  };

  Outlier* const list_;
  Index count_ = 0;
};

}  // namespace wingrad::WG_ISA
