// Any function of one level, as a table of 256.
#pragma once

#include "kernels/integer_simd.h"

namespace wingrad::WG_ISA {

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
