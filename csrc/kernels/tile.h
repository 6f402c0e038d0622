// Two-dimensional Winograd transforms, on one vector of channels at a time.
#pragma once

#include "kernels/convolution.h"
#include "kernels/prefetch.h"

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
  static constexpr Pair kernel{H::taps, W::taps};

  static constexpr int point(int y, int x) { return y * W::points + x; }
};

// How the tiles F cover one axis of the output. With a dilation, a tile has every so-manyth output,
// and the tiles of these sub-grids take turns.
//
// Point 0 reaches only a tile's first output, and the point at infinity only its last. Where tiles
// overhang the image, the products of those points are left out: 14 outputs take 22, and not 24.
template <class F>
struct Cover {
  Index size, dilation, grids, tiles;
  Index lead;  // the first tile starts so many of its outputs before the image

  Cover(Index size, Index dilation) : size(size), dilation(dilation), grids(min(dilation, size)) {
    const Index longest = ceil_div(size, dilation), steps = ceil_div(longest, F::outputs);
    tiles = steps * grids, lead = steps * F::outputs - longest > 1;
  }

  WG_INLINE Index start(Index tile) const {
    if (dilation == 1) return tile * F::outputs - lead;
    return tile % grids + (tile / grids * F::outputs - lead) * dilation;
  }
  WG_INLINE Range outputs_inside(Index start) const {
    return taps_inside(start, F::outputs, dilation, size);
  }

  // 0 for point 0, 2 for infinity and 1 for the others.
  static constexpr int kind(int point) { return point == 0 ? 0 : point == F::points - 1 ? 2 : 1; }
  WG_INLINE bool needs(Index start, int kind) const {
    return kind == 0 ? start >= 0 : kind == 1 || start + (F::outputs - 1) * dilation < size;
  }

  // Calls body(range) for the outputs of neighbouring tiles, in runs that are as long as can be.
  template <class Body>
  void for_each_run(Range some, const Body& body) const {
    Range run{0, 0};
    for (Index tile = some.begin, count; tile < some.end; tile += count) {
      count = min(some.end - tile, grids - tile % grids);
      for (Index i = 0, first = start(tile); i < F::outputs; ++i, first += dilation) {
        if (first < 0 || first >= size) continue;
        if (first != run.end) {
          if (run.size()) body(run);
          run.begin = first;
        }
        run.end = min(first + count, size);
      }
    }
    if (run.size()) body(run);
  }
};

// Where a transform reads: every so-manyth pixel of image n, from a corner. If n is -1, all is
// zero.
struct Patch {
  Index n;
  Pair corner, dilation;
};

// Walks the tiles of a batch, and gives each a row in the matrix of every point. A tile that does
// not need a point shares its row with the next, which writes over it.
template <class T>
class TileWalk {
  using Down = Cover<typename T::Height>;
  using Across = Cover<typename T::Width>;

 public:
  template <class Float>
  TileWalk(const Images<Float>& y, Pair dilation, Index first)
      : down_(y.height, dilation.y),
        across_(y.width, dilation.x),
        at_(first, down_.tiles, across_.tiles),
        corner_{down_.start(at_.y), across_.start(at_.x)} {}

  template <class Float>
  static Index count(const Images<Float>& y, Pair dilation) {
    return y.batch * Down(y.height, dilation.y).tiles * Across(y.width, dilation.x).tiles;
  }

  const Cursor& at() const { return at_; }
  const Down& down() const { return down_; }
  const Across& across() const { return across_; }
  Pair lead() const { return {down_.lead * down_.dilation, across_.lead * across_.dilation}; }

  WG_INLINE Patch outputs() const { return {at_.n, corner_, {down_.dilation, across_.dilation}}; }
  WG_INLINE Patch inputs(const Piece& piece, Pair padding, const Depth& depth) const {
    return {depth.slice(at_.n, piece.depth_tap),
            {corner_.y - padding.y + piece.first.y * down_.dilation,
             corner_.x - padding.x + piece.first.x * across_.dilation},
            {down_.dilation, across_.dilation}};
  }

  // The points of a kind are needed by the same tiles.
  static constexpr int kKinds = 9;
  static constexpr int kind(int y, int x) { return Down::kind(y) * 3 + Across::kind(x); }
  static constexpr int kind(int point) {
    return kind(point / T::Width::points, point % T::Width::points);
  }
  // After the last tile, this is the number of rows.
  WG_INLINE Index row(int kind) const { return rows_[kind]; }
  WG_INLINE Index row(int y, int x) const { return rows_[kind(y, x)]; }

  WG_INLINE void advance() {
    WG_UNROLL for (int kind = 0; kind < kKinds; ++kind) rows_[kind] +=
        down_.needs(corner_.y, kind / 3) & across_.needs(corner_.x, kind % 3);
    at_.advance();
    corner_ = {down_.start(at_.y), across_.start(at_.x)};
  }

  // Lists what so many tiles from here write, or read in an image of that shape.
  template <class Float>
  void prefetch_outputs(Prefetches& list, const Images<Float>& y, Index tiles) const {
    if (down_.dilation == 1) list.add(y, at_, tiles, kStep, kStep, lead());
  }
  void prefetch_inputs(Prefetches& list, const Input& x, const Window& window, const Depth& depth,
                       Index tiles) const {
    const Pair size{kStep.y + window.kernel.y - 1,
                    (kStep.x + window.kernel.x - 1) * window.dilation.x};
    const Pair padding{lead().y + window.padding.y, lead().x + window.padding.x};
    for (Index tap = 0; tap < depth.kernel && down_.dilation == 1; ++tap) {
      Cursor at = at_;
      if ((at.n = depth.slice(at.n, tap)) >= 0) list.add(x, at, tiles, kStep, size, padding);
    }
  }

 private:
  static constexpr Pair kStep{T::Height::outputs, T::Width::outputs};

  Down down_;
  Across across_;
  Cursor at_;
  Pair corner_;
  Index rows_[kKinds] = {};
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
  WG_INLINE void close(Index, Index) {}
};

// Transforms a patch of `image`, for a range of channels. What lies outside the image is zero.
// Point p of a vector of channels goes to place(the tile's row, channel) + p * plane. The watcher
// sees each value, and is told when a vector of channels is complete.
template <class Down, class Across, class Walk, class Place, class Watcher = Unwatched>
WG_INLINE void transform_patch(const Input& image, const Patch& patch, const Walk& tile,
                               Range channels, Index plane, const Place& place,
                               Watcher&& watcher = {}) {
  const auto [top, left] = patch.corner;
  const Pair dilation = patch.dilation;
  const Index y_stride = image.y_stride * dilation.y, x_stride = image.x_stride * dilation.x;
  const Index corner = image.offset(patch.n, top, left);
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
  const Range rows = patch.n < 0 ? Range{} : taps_inside(top, Down::from, dilation.y, image.height);
  const Range columns = taps_inside(left, Across::from, dilation.x, image.width);
  if (rows.size() == Down::from && columns.size() == Across::from) {
    for (; channel + kLanes <= channels.end; channel += kLanes) {
      Stepper from(corner + channel, x_stride, y_stride);
      run(channel, kLanes, [&](int y, int) WG_LAMBDA { return load(data + from.next(y)); });
    }
  }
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
