// Walking arrays a row at a time, and along one of their axes.
#pragma once

#include "kernels/walk.h"

namespace wingrad::WG_ISA {

// Elements that lie `stride` bytes apart.
struct Line {
  char* data;
  Index stride;

  template <class Element>
  WG_INLINE Element& at(Index i, Index offset = 0) const {
    return *reinterpret_cast<Element*>(data + (i * stride + offset));
  }
};

// Cuts a walk into tiles of up to `elements`, and returns their size.
WG_INLINE Index cut_evenly(Walk& walk, Index elements = 4096) {
  const Index columns = min(walk.columns(), walk.is_transposed() ? min(64, elements) : elements);
  const Index rows = min(walk.rows(), elements / columns);
  walk.cut(rows, columns);
  return rows * columns;
}

template <class Body, int... Views>
WG_INLINE void for_each_row(const Walk& walk, Range tiles, const Body& body,
                            std::integer_sequence<int, Views...>) {
  const Index across[] = {walk.row_stride(Views)...}, along[] = {walk.column_stride(Views)...};
  for (Index number = tiles.begin; number < tiles.end; ++number) {
    const Walk::Tile tile = walk.tile(number);
    char* const starts[] = {walk.start(Views, tile)...};
    for (Index row = 0; row < tile.rows; ++row)
      body(tile.columns, Line{starts[Views] + row * across[Views], along[Views]}...);
  }
}

// Calls body(columns, a Line for each of the walk's views).
template <int Count, class Body>
WG_INLINE void for_each_row(const Walk& walk, Range tiles, const Body& body) {
  for_each_row(walk, tiles, body, std::make_integer_sequence<int, Count>());
}

// An input and a result that have the same shape but for one axis, along which a kernel works.
struct AlongAxis {
  static constexpr Index kMostLines = 256;

  explicit AlongAxis(Arguments& arguments)
      : x(arguments.operand()), y(arguments.result()), axis(arguments.integer(0, x.rank - 1)) {
    require(x.rank == y.rank, "the shapes differ");
    for (int other = 0; other < x.rank; ++other)
      require(other == axis || x.shape[other] == y.shape[other], "the shapes differ");
    require(x.size || !y.size, "an array must not be empty");
  }

  // These count bytes.
  Index x_stride() const { return x.stride[axis] * size_of(x.type); }
  Index y_stride() const { return y.stride[axis] * size_of(y.type); }

  // Calls body(count, starts in x, starts in y) on up to `together` lines at a time.
  template <class Body>
  WG_INLINE void for_each(Index work_each, Index together, const Body& body) const {
    if (!y.size) return;
    View starts[] = {x, y};
    starts[0].shape[axis] = starts[1].shape[axis] = 1;
    Walk walk(starts, 2, 0);
    const Index tile = cut_evenly(walk, min(kMostLines, max(together, 4096 / x.shape[axis])));
    parallel_ranges(walk.tiles(), work_each * tile * min(x.shape[axis], 8192), 1,
                    [&](Range tiles) { for_each_row<2>(walk, tiles, body); });
  }

  // Whether the elements of a line lie apart, so that neighbouring lines are best taken together.
  bool lies_across() const { return x.stride[axis] != 1; }

  const View x, y;
  const Index axis;
};

}  // namespace wingrad::WG_ISA
