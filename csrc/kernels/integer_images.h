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

struct LevelImages : Images<Byte> {
  Byte flip = 0;
  const Byte* end = nullptr;

  LevelImages() : Images{} {}
  explicit LevelImages(const View& view);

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
  WG_INLINE IntVec integers(const Byte* from) const {
    return read_with<kLanes>([](const Byte* at) WG_LAMBDA { return load_levels(at); }, from) ^ flip;
  }
};

}  // namespace wingrad::WG_ISA
