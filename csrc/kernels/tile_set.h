// Where tiles lie in an output, and in the matrices of their points.
#pragma once

#include "kernels/prefetch.h"
#include "kernels/slabs.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {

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

constexpr Index kMostTiles = 16 * kRows;  // in a set

// The points of a kind are needed by the same tiles. This has a number for each of the 3 x 3 kinds.
using ByKind = std::int32_t __attribute__((vector_size(64)));

// Neighbouring tiles, in the order [sample][height][width]. In a volume, each stands for those of
// all slices.
template <class T>
class TileSet {
  using Down = Cover<typename T::Height>;
  using Across = Cover<typename T::Width>;

 public:
  static constexpr int kind(int y, int x) { return Down::kind(y) * 3 + Across::kind(x); }
  static constexpr int kind(int point) {
    return kind(point / T::Width::points, point % T::Width::points);
  }

  struct Site {
    Index sample;
    Pair corner;
    Range rows, columns;  // of its outputs, those inside the image
    ByKind numbers;       // among the tiles that need a kind, or -1
  };

  // A tile's row in the matrix of each point.
  struct Rows {
    ByKind of_kind;
    WG_INLINE Index row(int y, int x) const { return of_kind[kind(y, x)]; }
  };

  template <class Float>
  static Index count(const Images<Float>& y, const Window& window, const Depth& depth) {
    return y.batch / depth.outputs * Down(y.height, window.dilation.y).tiles *
           Across(y.width, window.dilation.x).tiles;
  }

  template <class Float>
  TileSet(const Images<Float>& y, const Window& window, const Depth& depth, Range tiles)
      : window_(window),
        depth_(depth),
        down_(y.height, window.dilation.y),
        across_(y.width, window.dilation.x),
        first_(tiles.begin, down_.tiles, across_.tiles),
        next_(first_),
        size_(tiles.size()) {
    for (Index i = 0; i < size_; ++i, next_.advance()) {
      const Pair corner{down_.start(next_.y), across_.start(next_.x)};
      Site& site = sites_[i];
      site.sample = next_.n, site.corner = corner;
      site.rows = down_.outputs_inside(corner.y), site.columns = across_.outputs_inside(corner.x);
      constexpr ByKind kTop{-1, -1, -1}, kBottom{0, 0, 0, 0, 0, 0, -1, -1, -1};
      constexpr ByKind kLeft{-1, 0, 0, -1, 0, 0, -1}, kRight{0, 0, -1, 0, 0, -1, 0, 0, -1};
      ByKind unneeded{};
      if (!down_.needs(corner.y, 0)) unneeded |= kTop;
      if (!down_.needs(corner.y, 2)) unneeded |= kBottom;
      if (!across_.needs(corner.x, 0)) unneeded |= kLeft;
      if (!across_.needs(corner.x, 2)) unneeded |= kRight;
      site.numbers = needing_ | unneeded;
      needing_ += 1 + unneeded;
    }
  }

  Index size() const { return size_; }
  const Site& operator[](Index index) const { return sites_[index]; }

  // A point's matrix has the rows of one slice after those of another.
  Index rows_per_slice(int y, int x) const { return needing_[kind(y, x)]; }
  Index rows_per_slice(int point) const { return needing_[kind(point)]; }
  WG_INLINE Rows rows(const Site& site, Index slice, Index row_of_unneeded) const {
    const ByKind unneeded = site.numbers >> 31, rows = site.numbers + int(slice) * needing_;
    return {(rows & ~unneeded) | (int(row_of_unneeded) & unneeded)};
  }

  WG_INLINE Patch outputs(const Site& site, Index slice) const {
    return {site.sample * depth_.outputs + slice, site.corner, window_.dilation};
  }
  WG_INLINE Patch inputs(const Site& site, Index slice, const Piece& piece) const {
    const Pair padding = window_.padding, dilation = window_.dilation;
    return {site.sample * depth_.inputs + slice,
            {site.corner.y - padding.y + piece.first.y * dilation.y,
             site.corner.x - padding.x + piece.first.x * dilation.x},
            dilation};
  }

  // Calls body(image, row, columns) for the outputs of the tiles in a slice that are not left out.
  template <class Body>
  void for_each_run(Index slice, const bool* is_left_out, const Body& body) const {
    first_.for_each_run(size_, [&](Index done, const Cursor& at, Index length) {
      const Site& site = sites_[done];
      for (Index begin = 0, end; begin < length; begin = end + 1) {
        for (end = begin; end < length && !is_left_out[done + end];) ++end;
        across_.for_each_run({at.x + begin, at.x + end}, [&](Range columns) {
          for (Index i = site.rows.begin; i < site.rows.end; ++i)
            body(at.n * depth_.outputs + slice, site.corner.y + i * down_.dilation, columns);
        });
      }
    });
  }

  // Lists the pixels of these tiles in a slab, or of as many that follow them.
  template <class Float>
  void prefetch_outputs(Prefetches& list, const Images<Float>& y, const Slab& slab,
                        bool of_next) const {
    for (Index z = slab.slices.begin; z < slab.slices.end && y.data; ++z)
      prefetch(list, slice_of(y, z, depth_.outputs), of_next ? next_ : first_, kStep, {0, 0});
  }
  void prefetch_next_inputs(Prefetches& list, const Input& x, const Slabs& slabs,
                            const Slab& slab) const {
    const Pair size{kStep.y + window_.kernel.y - 1,
                    (kStep.x + window_.kernel.x - 1) * window_.dilation.x};
    slabs.for_each_input(slab, [&](Index z, Index) {
      prefetch(list, slice_of(x, z, depth_.inputs), next_, size, window_.padding);
    });
  }

 private:
  static constexpr Pair kStep{T::Height::outputs, T::Width::outputs};

  template <class Float>
  static Images<Float> slice_of(Images<Float> volumes, Index z, Index depth) {
    volumes.data += z * volumes.batch_stride, volumes.batch /= depth, volumes.batch_stride *= depth;
    return volumes;
  }

  // With a dilation along the width this is only roughly right, and along the height not at all.
  template <class Float>
  void prefetch(Prefetches& list, const Images<Float>& images, Cursor at, Pair size,
                Pair padding) const {
    if (down_.dilation > 1) return;
    list.add(images, at, size_, kStep, size,
             {padding.y + down_.lead, padding.x + across_.lead * across_.dilation});
  }

  const Window& window_;
  const Depth& depth_;
  const Down down_;
  const Across across_;
  const Cursor first_;
  Cursor next_;
  const Index size_;
  ByKind needing_{};
  Site sites_[kMostTiles];
};

}  // namespace wingrad::WG_ISA
