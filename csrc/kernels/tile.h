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

// The same number, which the compiler can no longer see through or hoist from a loop.
WG_INLINE Index pinned(Index value) {
  asm volatile("" : "+r"(value));
  return value;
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

  static constexpr int point(int y, int x) { return y * W::points + x; }
};

// How the tiles F cover one axis of the output.
//
// Point 0 reaches only a tile's first output, and the point at infinity only its last. Where tiles
// overhang the image, the products of those points are left out: 14 outputs take 22, and not 24.
template <class F>
struct Cover {
  Index tiles, overhang, lead;  // the first tile starts `lead` before the image

  explicit Cover(Index size)
      : tiles(ceil_div(size, F::outputs)),
        overhang(tiles * F::outputs - size),
        lead(overhang > 1) {}

  // 0 for point 0, 2 for infinity and 1 for the others.
  static constexpr int kind(int point) { return point == 0 ? 0 : point == F::points - 1 ? 2 : 1; }
  WG_INLINE bool needs(Index tile, int kind) const {
    return kind == 0 ? tile > 0 || !lead : kind == 1 || tile + 1 < tiles || !overhang;
  }
};

// Walks the tiles of a batch, and gives each a row in the matrix of every point. A tile that does
// not need a point shares its row with the next, which writes over it.
template <class T>
class TileWalk {
  using Down = Cover<typename T::Height>;
  using Across = Cover<typename T::Width>;

 public:
  template <class Float>
  TileWalk(const Images<Float>& y, Index first)
      : down_(y.height), across_(y.width), at_(first, down_.tiles, across_.tiles) {}

  template <class Float>
  static Index count(const Images<Float>& y) {
    return y.batch * Down(y.height).tiles * Across(y.width).tiles;
  }

  const Cursor& at() const { return at_; }
  Pair lead() const { return {down_.lead, across_.lead}; }
  Index top() const { return at_.y * T::Height::outputs - down_.lead; }
  Index left() const { return at_.x * T::Width::outputs - across_.lead; }
  // After the last tile, this is the number of rows.
  WG_INLINE Index row(int y, int x) const { return rows_[Down::kind(y)][Across::kind(x)]; }
  WG_INLINE Index row(int point) const {
    return row(point / T::Width::points, point % T::Width::points);
  }

  WG_INLINE void advance() {
    WG_UNROLL for (int y = 0; y < 3; ++y) {
      WG_UNROLL for (int x = 0; x < 3; ++x) rows_[y][x] +=
          down_.needs(at_.y, y) & across_.needs(at_.x, x);
    }
    at_.advance();
  }

 private:
  Down down_;
  Across across_;
  Cursor at_;
  Index rows_[3][3] = {};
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
  WG_INLINE void close(Index, Index) {}
};

// Transforms a tile's patch of `image`, for a range of channels. What lies outside the image is
// zero. Point p of a vector of channels goes to place(row, channel) + p * plane. The watcher
// sees each value, and is told when a vector of channels is complete.
template <class Down, class Across, class Walk, class Place, class Watcher = Unwatched>
WG_INLINE void transform_patch(const Input& image, const Walk& tile, Pair padding, Range channels,
                               Index plane, const Place& place, Watcher&& watcher = {}) {
  const Index n = tile.at().n, top = tile.top() - padding.y, left = tile.left() - padding.x;
  const Index y_stride = image.y_stride, x_stride = image.x_stride;
  const Index corner = image.offset(n, top, left);
  const float* data = image.data;
  const auto run = [&](Index channel, Index count, const auto& read) WG_LAMBDA {
    Index offset = 0;
    transform<Down, Across>(
        [&](int y, int x) WG_LAMBDA {
          const Vec value = read(y, x);
          watcher.see(y, x, value);
          if (y + 1 == Down::from && x + 1 == Across::from) watcher.close(channel, count);
          return value;
        },
        [&](int y, int x, Vec value) WG_LAMBDA {
          store(place(tile.row(y, x), channel) + offset, value);
          offset = pinned(offset + plane);
        });
  };
  Index channel = channels.begin;
  if (image.contains(top, left) && image.contains(top + Down::from - 1, left + Across::from - 1)) {
    for (; channel + kLanes <= channels.end; channel += kLanes) {
      Stepper from(corner + channel, x_stride, y_stride);
      run(channel, kLanes, [&](int y, int) WG_LAMBDA { return load(data + from.next(y)); });
    }
  }
  const Range rows = taps_inside(top, Down::from, 1, image.height);
  const Range columns = taps_inside(left, Across::from, 1, image.width);
  for (; channel < channels.end; channel += kLanes) {
    const Index count = channels.end - channel;
    Stepper from(corner + channel, x_stride, y_stride);
    run(channel, count, [&](int y, int x) WG_LAMBDA {
      const Index offset = from.next(y);
      return rows.has(y) && columns.has(x) ? load(data + offset, count) : Vec{};
    });
  }
}

}  // namespace wingrad::WG_ISA
