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

// The offsets of a grid's cells, in the order of two nested loops, for one addition each. Left to
// itself, the compiler works out all of a tile's addresses in advance and keeps them on the stack.
class Stepper {
 public:
  Stepper(Index first, Index outer_stride, Index inner_stride)
      : line_(first - outer_stride), outer_stride_(outer_stride), inner_stride_(inner_stride) {}

  WG_INLINE Index next(int inner) {
    if (inner == 0) return cell_ = line_ = pinned(line_ + outer_stride_);
    return cell_ = pinned(cell_ + inner_stride_);
  }

 private:
  Index line_, cell_ = 0, outer_stride_, inner_stride_;
};

template <class H, class W>
struct Tile {
  using Height = H;
  using Width = W;
  static constexpr int points = H::points * W::points, taps = H::taps * W::taps;
  static constexpr Pair kernel{H::taps, W::taps};

  static constexpr int point(int y, int x) { return y * W::points + x; }
};

// Where a transform reads: every so-manyth pixel of image n, from a corner.
struct Patch {
  Index n;
  Pair corner, dilation;
};

// The channels of one group.
WG_INLINE Input group_of(Input images, Index groups, Index group) {
  images.channels /= groups, images.data += group * images.channels;
  return images;
}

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

inline Pair kernel_of(int tile) {
  return with_tile(tile, [](auto chosen) { return decltype(chosen)::kernel; });
}

inline Index points_of(int tile) {
  return with_tile(tile, [](auto chosen) { return Index(decltype(chosen)::points); });
}

// Transforms `size` floats of each tap of a kernel into as many of each point.
template <class T>
WG_INLINE void transform_weights(const float* taps, Index tap_stride, Index size, float* points,
                                 Index point_stride) {
  for (Index i = 0; i < size; i += kLanes)
    transform<typename T::Height::Weight, typename T::Width::Weight>(
        [&](int y, int x)
            WG_LAMBDA { return load(taps + (y * T::Width::taps + x) * tap_stride + i); },
        [&](int y, int x, Vec value)
            WG_LAMBDA { store(points + T::point(y, x) * point_stride + i, value); });
}

struct Unwatched {
  WG_INLINE void see(int, int, Vec) {}
  WG_INLINE void close(Index) {}
};

// Transforms a patch of `image`, for a range of channels. What lies outside the image is zero.
// Point p of a vector of channels goes to place(the tile's row, channel) + p * plane. The watcher
// sees each value, and is told when a vector of channels is complete.
template <class Down, class Across, int kStep, class Rows, class Place, class Watcher = Unwatched>
WG_INLINE void transform_patch(const Input& image, const Patch& patch, const Rows& tile,
                               Range channels, Index plane, const Place& place,
                               Watcher&& watcher = {}) {
  const auto [top, left] = patch.corner;
  const Pair dilation = patch.dilation;
  const Index y_stride = image.y_stride * dilation.y, x_stride = image.x_stride * dilation.x;
  const Index corner = image.offset(patch.n, top, left);
  const float* data = image.data;
  const auto run = [&](Index channel, const auto& read) WG_LAMBDA {
    Index offset = 0;
    transform<Down, Across>(
        [&](int y, int x) WG_LAMBDA {
          const Vec value = read(y, x);
          watcher.see(y, x, value);
          if (y + 1 == Down::from && x + 1 == Across::from) watcher.close(channel);
          return value;
        },
        [&](int y, int x, Vec value) WG_LAMBDA {
          store(place(tile.row(y, x), channel) + offset, value);
          offset = pinned(offset + plane);
        });
  };
  // The next tile lies kStep pixels on, and its new pixels are fetched meanwhile.
  const Address ahead = address(data, kStep * x_stride);
  Index channel = channels.begin;
  const Range rows = taps_inside(top, Down::from, dilation.y, image.height);
  const Range columns = taps_inside(left, Across::from, dilation.x, image.width);
  if (rows.size() == Down::from && columns.size() == Across::from) {
    for (; channel + kLanes <= channels.end; channel += kLanes) {
      Stepper from(corner + channel, x_stride, y_stride);
      run(channel, [&](int y, int x) WG_LAMBDA {
        const Index offset = from.next(y);
        if (x >= Across::from - kStep) prefetch(ahead + offset * sizeof(float));
        return load(data + offset);
      });
    }
  }
  if (channel >= channels.end) return;
  std::uint64_t inside = 0;  // a bit for each pixel, column by column
  for (Index x = columns.begin; x < columns.end; ++x)
    inside |= ((std::uint64_t(1) << rows.size()) - 1) << (x * Down::from + rows.begin);
  for (; channel < channels.end; channel += kLanes) {
    const Index count = channels.end - channel;
    Stepper from(corner + channel, x_stride, y_stride);
    run(channel, [&](int y, int x) WG_LAMBDA {
      const Index offset = from.next(y);
      return pinned(inside) >> (x * Down::from + y) & 1 ? load(data + offset, count) : Vec{};
    });
  }
}

}  // namespace wingrad::WG_ISA
