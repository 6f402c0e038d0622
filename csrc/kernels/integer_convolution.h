// What the three integer convolutions share: their record, and the algebra of zero points.
//
// A kernel multiplies levels less some `centre` that suits it. With the input's zero point z and a
// filter's zero point f,
//
//     Σ (x - z)(w - f) = Σ (x - centre)(w - f) + (centre - z) Σ (w - f)
//
// and the last term is the same for all pixels, so the sums start from it. Padding has the level z.
#pragma once

#include "kernels/integer_finisher.h"

namespace wingrad::WG_ISA {

struct IntegerConvolution {
  const LevelImages x;
  const int zero_point;
  const Window window;
  const Index height, width;  // of the result
  const Finisher y;
  const ByChannel<Word> offsets;
  const ByChannel<int> filter_zeros;
  bool has_filter_zeros = false;

  // Reads those, in this order. The offsets may be absent.
  explicit IntegerConvolution(Arguments& arguments);

  // What the sums of some columns start from. `totals` are those of their `terms` weights.
  WG_INLINE void start(Word* to, Range columns, int centre, const Word* totals, Index terms) const {
    const Word *offset = offsets.from(columns.begin), shift = centre - zero_point;
    const int* zero = filter_zeros.from(columns.begin);
    for (Index c = 0; c < columns.size(); c += kLanes)
      write(to + c, read<Words>(offset + c) +
                        shift * (read<Words>(totals + c) - Word(terms) * read<Words>(zero + c)));
  }

  WG_INLINE Index pixel_at(Index n, Index row, Index column) const {
    return (n * height + row) * width + column;
  }
};

// Weights to be packed: [set][filter][channel][height][width], with any strides.
struct Filters : View {
  const Byte flip;

  explicit Filters(const View& view) : View(view), flip(flip_of(view, 5)) {}
  WG_INLINE const Byte* at(Index set, Index filter, Index channel, Index y, Index x) const {
    return reinterpret_cast<const Byte*>(data) + set * stride[0] + filter * stride[1] +
           channel * stride[2] + y * stride[3] + x * stride[4];
  }
};

// Packed weights lie in buffers of floats, as all others do.
WG_INLINE Word* words_in(const View& view, Index count) {
  return reinterpret_cast<Word*>(view.floats(count));
}

}  // namespace wingrad::WG_ISA
