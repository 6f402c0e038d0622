// Copies between memory layouts, and arrays that are made from nothing.
#include "kernels/walk.h"

namespace wingrad::WG_ISA {

void transpose_block(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                     Index columns, Index padded_rows) {
  for (Index row = 0; row < padded_rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      const auto square = [&](Index height, Index width, Index padded_height) WG_LAMBDA {
        Vec values[kLanes];
        WG_UNROLL for (int i = 0; i < kLanes; ++i) values[i] =
            i < height ? load(from + (row + i) * from_stride + column, width) : Vec{};
        transpose(values);
        WG_UNROLL for (int i = 0; i < kLanes; ++i) if (i < width)
            store(to + (column + i) * to_stride + row, values[i], padded_height);
      };
      if (row + kLanes <= rows && column + kLanes <= columns)
        square(kLanes, kLanes, kLanes);
      else
        square(rows - row, columns - column, padded_rows - row);
    }
  }
}

namespace {

template <class Element>
void copy_elements(Block2d from, Block2d to, Index rows, Index columns) {
  const auto at = [](Block2d block, Index row, Index column) WG_LAMBDA {
    return reinterpret_cast<Element*>(block.data + row * block.row_stride +
                                      column * block.column_stride);
  };
  constexpr Index kSize = sizeof(Element);
  if (to.column_stride == kSize && from.column_stride == 0) {
    for (Index row = 0; row < rows; ++row) {
      const Element value = *at(from, row, 0);
      Element* target = at(to, row, 0);
      for (Index column = 0; column < columns; ++column) target[column] = value;
    }
  } else if (to.column_stride == kSize && from.column_stride == kSize && columns * kSize >= 32) {
    for (Index row = 0; row < rows; ++row)
      std::memmove(at(to, row, 0), at(from, row, 0), columns * kSize);
  } else if (columns < rows) {
    for (Index column = 0; column < columns; ++column)
      for (Index row = 0; row < rows; ++row) *at(to, row, column) = *at(from, row, column);
  } else {
    for (Index row = 0; row < rows; ++row)
      for (Index column = 0; column < columns; ++column)
        *at(to, row, column) = *at(from, row, column);
  }
}

// Transposing so few planes, such as the colours of a photo, would leave most of a square empty.
constexpr int kFewPlanes = 4;

// The compiler vectorises these two.
template <int Planes, class Element>
void interleave(const Element* __restrict planes, Index stride, Element* __restrict to,
                Index size) {
  for (Index i = 0; i < size; ++i)
    for (int plane = 0; plane < Planes; ++plane)
      to[i * Planes + plane] = planes[plane * stride + i];
}

template <int Planes>
void deinterleave(const float* __restrict from, float* __restrict planes, Index stride,
                  Index size) {
  for (int plane = 0; plane < Planes; ++plane)
    for (Index i = 0; i < size; ++i) planes[plane * stride + i] = from[i * Planes + plane];
}

template <class Number, class Wide>
void count_from(Wide start, Wide step, const View& view) {
  Number* to = static_cast<Number*>(view.adjacent(view.type, view.size));
  for (Index i = 0; i < view.size; ++i) to[i] = Number(i ? start + step * Wide(i) : start);
}

}  // namespace

void copy_block(Block2d from, Block2d to, Index rows, Index columns, Index size) {
  if (size == 4 && to.column_stride == 4) {
    const auto floats = [](Block2d block, Index row) {
      return reinterpret_cast<float*>(block.data + row * block.row_stride);
    };
    if (from.column_stride == 4 && columns <= 16 * kLine) {
      for (Index row = 0; row < rows; ++row)
        copy_floats(floats(from, row), floats(to, row), columns);
      return;
    }
    if (from.row_stride == 4 && from.column_stride != 0 && from.column_stride != 4) {
      const Index from_stride = from.column_stride / 4, to_stride = to.row_stride / 4;
      const float* source = floats(from, 0);
      float* target = floats(to, 0);
      if (min(rows, columns) > kFewPlanes)
        return transpose_block(source, from_stride, target, to_stride, columns, rows, columns);
      if (columns <= kFewPlanes && to_stride == columns)
        return with_constant<kFewPlanes>(
            columns, [&](auto planes) { interleave<planes>(source, from_stride, target, rows); });
      if (rows <= kFewPlanes && from_stride == rows)
        return with_constant<kFewPlanes>(
            rows, [&](auto planes) { deinterleave<planes>(source, target, to_stride, columns); });
    }
  }
  const bool joins_planes =
      from.row_stride == 1 && to.column_stride == 1 && to.row_stride == columns;
  if (size == 1 && joins_planes && columns <= kFewPlanes)
    return with_constant<kFewPlanes>(columns, [&](auto planes) {
      interleave<planes>(from.data, from.column_stride, to.data, rows);
    });
  if (size == 1) return copy_elements<std::uint8_t>(from, to, rows, columns);
  if (size == 2) return copy_elements<std::uint16_t>(from, to, rows, columns);
  if (size == 4) return copy_elements<float>(from, to, rows, columns);
  copy_elements<std::uint64_t>(from, to, rows, columns);
}

// Does nothing where the source already lies in the target's place.
WG_KERNEL(copy) {
  const View views[] = {arguments.operand(), arguments.result()};
  require(views[0].type == views[1].type, "an array has the wrong dtype");
  if (!views[0].size && views[0].has_shape_of(views[1])) return;
  Walk walk(views, 2, 1);
  bool is_in_place = views[0].data == views[1].data;
  for (int axis = 0; axis < walk.rank(); ++axis)
    is_in_place &= walk.stride(0, axis) == walk.stride(1, axis);
  if (is_in_place) return;
  constexpr Index kTile = 4096;
  const Index widest = walk.is_transposed() ? kTile / min(walk.rows(), 64) : kTile;
  const Index columns = min(walk.columns(), widest);
  const Index rows = min(walk.rows(), kTile / columns);
  walk.cut(rows, columns);
  // Finding a small tile takes longer than copying it, so whole ones step along the next axis.
  const int outer = walk.rank() - 3;
  const bool steps = outer >= 0 && rows == walk.rows() && columns == walk.columns();
  parallel_ranges(walk.tiles(), rows * columns, 1, [&](Range tiles) {
    for (Index number = tiles.begin, run; number < tiles.end; number += run) {
      const Walk::Tile tile = walk.tile(number);
      run = steps ? min(tiles.end - number, walk.tiles_along(outer) - tile.position[outer]) : 1;
      // Copies `count` blocks that follow each other along one axis, and have rows along another.
      const auto copy_blocks = [&](int axis, Index count, int row_axis, Index rows) {
        char *from = walk.start(0, tile), *to = walk.start(1, tile);
        for (Index i = 0; i < count; ++i) {
          if (i > 0) from += walk.stride(0, axis), to += walk.stride(1, axis);
          copy_block({from, walk.stride(0, row_axis), walk.column_stride(0)},
                     {to, walk.stride(1, row_axis), walk.column_stride(1)}, rows, tile.columns,
                     size_of(views[0].type));
        }
      };
      // Even a call takes longer than a tiny tile, so a block then has one row of each.
      if (run > tile.rows && tile.rows * tile.columns <= kLine)
        copy_blocks(outer + 1, tile.rows, outer, run);
      else
        copy_blocks(outer, run, outer + 1, tile.rows);
    }
  });
}

// start, start + step, start + 2 * step...
WG_KERNEL(count) {
  const View to = arguments.result();
  if (to.type == Type::float32_ || to.type == Type::float64_) {
    const double start = arguments.real(), step = arguments.real();
    return to.type == Type::float32_ ? count_from<float>(start, step, to)
                                     : count_from<double>(start, step, to);
  }
  require(to.type != Type::float16_, "an array has the wrong dtype");
  const std::uint64_t start = arguments.integer(), step = arguments.integer();
  switch (size_of(to.type)) {
    case 1:
      return count_from<std::uint8_t>(start, step, to);
    case 2:
      return count_from<std::uint16_t>(start, step, to);
    case 4:
      return count_from<std::uint32_t>(start, step, to);
    default:
      return count_from<std::uint64_t>(start, step, to);
  }
}

// The channels of y are [tap][channel of x]. For few channels, in any layout.
WG_KERNEL(gather_patches) {
  const Strided x = arguments.operand().strided();
  const Output y = arguments.result().images();
  const Window window = arguments.window();
  require(y.batch == x.shape[0] &&
              y.channels == checked_product(window.kernel.y * window.kernel.x, x.shape[1]),
          "the batch sizes or the channels do not fit");
  parallel_ranges(y.batch * y.height, 4 * y.width * y.channels, 1, [=](Range lines) {
    for (Index line = lines.begin; line < lines.end; ++line) {
      const Index n = line / y.height, top = line % y.height * window.stride.y - window.padding.y;
      float* to = y.pixel(n, line % y.height, 0);
      for (Index tap = 0; tap < window.kernel.y * window.kernel.x; ++tap) {
        const Index row = top + tap / window.kernel.x * window.dilation.y;
        const Index left = tap % window.kernel.x * window.dilation.x - window.padding.x;
        const Range inside = row >= 0 && row < x.shape[2]
                                 ? taps_inside(left, y.width, window.stride.x, x.shape[3])
                                 : Range{};
        for (Index channel = 0; channel < x.shape[1]; ++channel, ++to) {
          Index i = 0;
          for (; i < inside.begin; ++i) to[i * y.x_stride] = 0;
          for (; i < inside.end; ++i)
            to[i * y.x_stride] =
                x.data[n * x.stride[0] + channel * x.stride[1] + row * x.stride[2] +
                       (left + i * window.stride.x) * x.stride[3]];
          for (; i < y.width; ++i) to[i * y.x_stride] = 0;
        }
      }
    }
  });
}

}  // namespace wingrad::WG_ISA
