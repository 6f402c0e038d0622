// Copies between memory layouts.
#include "kernels/common.h"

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

// The last dimension of `to` is contiguous. For speed, so is the last or the one before of `from`.
void copy(const Strided<const float>& from, const Strided<float>& to) {
  constexpr Index kBand = 64;
  const Index rows = to.shape[2], columns = to.shape[3], bands = ceil_div(rows, kBand);
  parallel_ranges(
      to.shape[0] * to.shape[1] * bands, min(rows, kBand) * columns, 1, [&](Range tasks) {
        Cursor at(tasks.begin, to.shape[1], bands);
        for (Index task = tasks.begin; task < tasks.end; ++task, at.advance()) {
          const Index first = at.x * kBand, count = min(kBand, rows - first);
          const float* source =
              from.data + at.n * from.stride[0] + at.y * from.stride[1] + first * from.stride[2];
          float* target =
              to.data + at.n * to.stride[0] + at.y * to.stride[1] + first * to.stride[2];
          if (from.stride[3] == 1) {
            for (Index row = 0; row < count; ++row)
              copy_floats(source + row * from.stride[2], target + row * to.stride[2], columns);
          } else if (from.stride[3] == 0) {
            for (Index row = 0; row < count; ++row)
              for (Index column = 0; column < columns; column += kLanes)
                store(target + row * to.stride[2] + column, splat(source[row * from.stride[2]]),
                      columns - column);
          } else if (from.stride[2] == 1 && columns > 4) {
            transpose_block(source, from.stride[3], target, to.stride[2], columns, count, columns);
          } else {
            for (Index column = 0; column < columns; ++column)
              for (Index row = 0; row < count; ++row)
                target[row * to.stride[2] + column] =
                    source[row * from.stride[2] + column * from.stride[3]];
          }
        }
      });
}

// The channels of y are [tap][channel of x]. For few channels, in any layout.
void gather_patches(const Strided<const float>& x, const Output& y, const Window& window) {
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
