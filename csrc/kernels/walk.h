// The order in which a kernel visits arrays of one shape and any strides.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

constexpr int kMostWalked = 24;

// The axes go from the outermost in memory to the innermost. Neighbours that every array steps
// through evenly are merged. The last two, the rows and the columns, are cut into tiles.
class Walk {
 public:
  struct Tile {
    Index position[kMostAxes];
    Index rows, columns;
  };

  // The order is that of `views[leader]`.
  Walk(const View* views, int count, int leader);

  // Whether an array's columns lie apart. If so, the rows are the axis along which it is adjacent.
  bool is_transposed() const { return is_transposed_; }
  void cut(Index tile_rows, Index tile_columns);

  int rank() const { return rank_; }
  Index rows() const { return shape_[rank_ - 2]; }
  Index columns() const { return shape_[rank_ - 1]; }
  Index tiles_along(int axis) const { return tiles_[axis]; }
  Index tiles() const;
  // These count bytes.
  Index stride(int view, int axis) const { return stride_[view][axis]; }
  Index row_stride(int view) const { return stride_[view][rank_ - 2]; }
  Index column_stride(int view) const { return stride_[view][rank_ - 1]; }

  // Sets the tile's position along those axes for which `is_chosen` holds, counted row-major.
  template <class Chosen>
  WG_INLINE void move(Tile& tile, Index number, const Chosen& is_chosen) const {
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      if (!is_chosen(axis)) continue;
      const Index count = tiles_[axis], outer = count == 1 ? number : number / count;
      tile.position[axis] = (number - outer * count) * step_[axis];
      number = outer;
    }
    tile.rows = min(step_[rank_ - 2], rows() - tile.position[rank_ - 2]);
    tile.columns = min(step_[rank_ - 1], columns() - tile.position[rank_ - 1]);
  }

  WG_INLINE Tile tile(Index number) const {
    Tile found;
    move(found, number, [](int) { return true; });
    return found;
  }

  WG_INLINE char* start(int view, const Tile& tile) const {
    char* at = data_[view];
    for (int axis = 0; axis < rank_; ++axis) at += tile.position[axis] * stride_[view][axis];
    return at;
  }

 private:
  void swap_axes(int first, int second);

  const int count_;
  int rank_ = 0;
  bool is_transposed_ = false;
  Index shape_[kMostAxes], step_[kMostAxes], tiles_[kMostAxes];
  Index stride_[kMostWalked][kMostAxes];
  char* data_[kMostWalked];
};

// A block of elements of `size` bytes, with any strides.
struct Block2d {
  char* data;
  Index row_stride, column_stride;
};

void copy_block(Block2d from, Block2d to, Index rows, Index columns, Index size);

}  // namespace wingrad::WG_ISA
