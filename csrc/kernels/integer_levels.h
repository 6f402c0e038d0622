// 8-bit tensors as the integer kernels see them.
//
// A level is always unsigned here: an int8 is read with its top bit flipped, which adds 128 to it
// and to its zero point alike. Weights are signed in the same way, whatever their dtype.
#pragma once

#include "kernels/integer_simd.h"

namespace wingrad::WG_ISA {

// What to XOR the view's bytes with, for levels. Refuses other dtypes, and an empty view.
Byte flip_of(const View& view, int rank);

WG_INLINE int signed_weight(Byte stored, Byte flip) { return (stored ^ flip) - 128; }

struct Levels : Images<Byte> {
  Byte flip = 0;
  const Byte* end = nullptr;

  Levels() : Images{} {}
  explicit Levels(const View& view);

  // `load(from)` reads `Size` bytes. Those past a pixel's channels are of no use, but do no harm.
  template <int Size, class Load>
  WG_INLINE auto read_with(const Load& load, const Byte* from) const {
    if (__builtin_expect(end - from >= Size, 1)) return load(from);
    Byte last[Size]{};
    copy_bytes<Size / 2>(from, last, end - from);
    return load(last);
  }
  WG_INLINE Bytes bytes(const Byte* from) const {
    return read_with<kBytes>([](const Byte* at) WG_LAMBDA { return read<Bytes>(at); }, from) ^ flip;
  }
  WG_INLINE Shorts shorts(const Byte* from) const {
    return read_with<kShorts>([](const Byte* at) WG_LAMBDA { return shorts_of(at); }, from) ^ flip;
  }
  WG_INLINE Words words(const Byte* from) const {
    return read_with<kLanes>([](const Byte* at) WG_LAMBDA { return words_of(at); }, from) ^ flip;
  }
};

// Any function of a level.
class Table {
 public:
  Table() = default;
  explicit Table(const View& entries);

  WG_INLINE Bytes operator()(Bytes levels) const {
#if defined(__AVX2__)
    // A shuffle gives 0 for a negative index. So in each half of the table, the rows up to a
    // level's own take part, and their differences add up to that row.
    Bytes index = levels & 0x7f, halves[2]{};
    WG_UNROLL for (int row = 0; row < 8; ++row, index -= 16)
        WG_UNROLL for (int half = 0; half < 2; ++half) halves[half] ^=
        Bytes(WG_X86(shuffle_epi8)(Register(differences_[half][row]), Register(index)));
    return levels < 128 ? halves[0] : halves[1];
#elif defined(__x86_64__)
    for (int i = 0; i < kBytes; ++i) levels[i] = entries_[levels[i]];
    return levels;
#else
    uint8x16_t found{};
    WG_UNROLL for (int quarter = 0; quarter < 4; ++quarter, levels -= 64) found =
        vqtbx4q_u8(found, read<uint8x16x4_t>(entries_ + 64 * quarter), uint8x16_t(levels));
    return Bytes(found);
#endif
  }

 private:
#if defined(__AVX2__)
  Bytes differences_[2][8];
#else
  Byte entries_[256];
#endif
};

}  // namespace wingrad::WG_ISA
