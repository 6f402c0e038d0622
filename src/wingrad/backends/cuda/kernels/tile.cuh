// Two-dimensional Winograd transforms. Takes the definitions H and W: the F(m, r) of each axis.
//
// A thread transforms one channel of one tile in registers. Transformed data lie as
// [point][tile][channel], so that each point is one matrix of a strided-batched product.
#include "images.cuh"
#include "winograd_transforms.h"

template <int Rows, int Columns, class Visit>
WG_INLINE void for_each_cell(Visit visit) {
  WG_UNROLL for (int y = 0; y < Rows; ++y) {
    WG_UNROLL for (int x = 0; x < Columns; ++x) visit(y, x);
  }
}

// Applies `Down` to each column of read(y, x) and `Across` to each row of the result, and hands
// that to write(y, x, value).
template <class Down, class Across, class Read, class Write>
WG_INLINE void transform(Read read, Write write) {
  float columns[Across::from][Down::to];
  WG_UNROLL for (int x = 0; x < Across::from; ++x) {
    float column[Down::from];
    WG_UNROLL for (int y = 0; y < Down::from; ++y) column[y] = read(y, x);
    Down::apply(column, columns[x]);
  }
  WG_UNROLL for (int y = 0; y < Down::to; ++y) {
    float row[Across::from], result[Across::to];
    WG_UNROLL for (int x = 0; x < Across::from; ++x) row[x] = columns[x][y];
    Across::apply(row, result);
    WG_UNROLL for (int x = 0; x < Across::to; ++x) write(y, x, result[x]);
  }
}

// `count` tiles from `first` on, of a batch whose images have `down` by `across` each.
struct Tiles {
  Index first, count, down, across;

  // The channel and the corner that belong to one value of a point's matrix.
  WG_INLINE Element corner(Index item, Index channels) const {
    const Index channel = take_digit(item, channels);
    item += first;
    const Index x = take_digit(item, across), y = take_digit(item, down);
    return {item, channel, {0, y * H::outputs, x * W::outputs}};
  }
};
