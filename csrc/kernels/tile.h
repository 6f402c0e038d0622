// Two-dimensional Winograd transforms, on one vector of channels at a time.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

#include "winograd_transforms.h"

// Applies `Down` to each column of read(y, x) and `Across` to each row of the result, and hands
// that to write(y, x, value).
template <class Down, class Across, class Read, class Write>
WG_INLINE void transform(const Read& read, const Write& write) {
  Vec half[Down::to][Across::from];
  WG_UNROLL for (int x = 0; x < Across::from; ++x) {
    Vec column[Down::from], result[Down::to];
    WG_UNROLL for (int y = 0; y < Down::from; ++y) column[y] = read(y, x);
    Down::apply(column, result);
    WG_UNROLL for (int y = 0; y < Down::to; ++y) half[y][x] = result[y];
  }
  WG_UNROLL for (int y = 0; y < Down::to; ++y) {
    Vec result[Across::to];
    Across::apply(half[y], result);
    WG_UNROLL for (int x = 0; x < Across::to; ++x) write(y, x, result[x]);
  }
}

template <class H, class W>
struct Tile {
  using Height = H;
  using Width = W;
  static constexpr int points = H::points * W::points, taps = H::taps * W::taps;

  static constexpr int point(int y, int x) { return y * W::points + x; }
  static Index count(Index batch, Index height, Index width) {
    return batch * ceil_div(height, H::outputs) * ceil_div(width, W::outputs);
  }
  static Cursor cursor(Index tile, Index height, Index width) {
    return Cursor(tile, ceil_div(height, H::outputs), ceil_div(width, W::outputs));
  }
};

// Calls body(Tile<...>()) for an entry of the compiled list.
template <class Body>
WG_INLINE auto with_tile(int index, const Body& body) {
  switch (index) {
#define WG_CASE(number, H, W) \
  case number:                \
    return body(Tile<H, W>());
    WG_FOR_EACH_TILE(WG_CASE)
#undef WG_CASE
  }
  __builtin_unreachable();
}

// Transforms the patch of `image` whose corner is (top, left), for a range of channels. What lies
// outside the image is zero. Point p of a vector of channels goes to place(channel) + p * plane.
template <class Down, class Across, class Place>
WG_INLINE void transform_patch(const Input& image, Index n, Index top, Index left, Range channels,
                               Index plane, const Place& place) {
  const Index y_stride = image.y_stride, x_stride = image.x_stride;
  const Index corner = n * image.batch_stride + top * y_stride + left * x_stride;
  const float* data = image.data;
  const auto run = [&](Index channel, const auto& read) WG_LAMBDA {
    float* to = place(channel);
    transform<Down, Across>(read, [&](int, int, Vec value) WG_LAMBDA {
      store(to, value);
      to += plane;
    });
  };
  Index channel = channels.begin;
  if (image.contains(top, left) && image.contains(top + Down::from - 1, left + Across::from - 1)) {
    for (; channel + kLanes <= channels.end; channel += kLanes) {
      const float* from = data + corner + channel;
      run(channel,
          [&](int y, int x) WG_LAMBDA { return load(from + y * y_stride + x * x_stride); });
    }
  }
  const Range rows = taps_inside(top, Down::from, 1, image.height);
  const Range columns = taps_inside(left, Across::from, 1, image.width);
  for (; channel < channels.end; channel += kLanes) {
    const Index count = channels.end - channel;
    run(channel, [&](int y, int x) WG_LAMBDA {
      const bool inside = y >= rows.begin && y < rows.end && x >= columns.begin && x < columns.end;
      return inside ? load(data + (corner + channel + y * y_stride + x * x_stride), count) : Vec{};
    });
  }
}

}  // namespace wingrad::WG_ISA
