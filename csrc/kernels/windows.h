// Whether Winograd's algorithm may compute a tile. docs/winograd.md derives the test.
//
// A term is an input's magnitude times its channel's scale, and the cap is a small share of the
// norm of the tile's terms. A tile passes if it is all zeros, or if the trusted terms of each of
// its windows, each cut off at the cap, add up to kLeastTerms caps.
#pragma once

#include "kernels/tile_set.h"

namespace wingrad::WG_ISA {

// Along one axis, the windows of a few neighbouring outputs have a core of inputs in common.
template <class F>
struct Cores {
  static constexpr int outputs = min(F::outputs, max(2, F::taps - 1));
  static constexpr int count = ceil_div(F::outputs, outputs);

  // Negative for an input outside every core.
  static constexpr int of(int input) {
    for (int core = 0; core < count; ++core)
      if (input >= min((core + 1) * outputs, F::outputs) - 1 && input < core * outputs + F::taps)
        return core;
    return -1;
  }
};

// Watches the input transform of a patch, and notes each channel's sums of squares: those of the
// cores, and then that of all.
template <class T>
class Squares {
  using H = typename T::Height;
  using W = typename T::Width;

 public:
  static constexpr int kCores = Cores<H>::count * Cores<W>::count, kSums = kCores + 1;

  explicit Squares(float* notes) : notes_(notes) {}

  WG_INLINE void see(int y, int x, Vec value) {
    const int down = Cores<H>::of(y), across = Cores<W>::of(x);
    const bool is_rim = down < 0 || across < 0;
    sums_[is_rim ? kCores + y % 2 : down * Cores<W>::count + across] += value * value;
  }

  // After all the values of a vector of channels.
  WG_INLINE void close(Index channel) {
    Vec total = sums_[kCores] + sums_[kCores + 1];
    WG_UNROLL for (int core = 0; core < kCores; ++core) {
      total += sums_[core];
      store(notes_ + channel * kSums + core * kLanes, sums_[core]);
    }
    store(notes_ + channel * kSums + kCores * kLanes, total);
    WG_UNROLL for (Vec& sum : sums_) sum = Vec{};
  }

 private:
  float* const notes_;         // [vector of channels][sum][lane]
  Vec sums_[kCores + 2] = {};  // the rim has two, so that neither waits for long
};

// Judges the tiles of one site in a slab. The squares clear most by their cores alone; only the
// others are read again.
template <class T>
class WindowTest {
  using H = typename T::Height;
  using W = typename T::Width;
  using Site = typename TileSet<T>::Site;
  static constexpr int kCores = Squares<T>::kCores, kSums = Squares<T>::kSums;

 public:
  static Index scratch_size(Index places, const Pieces& pieces, Index channels) {
    return round_up(places * pieces.planar() * round_up(channels, kLanes) * kSums, kLine);
  }

  // `x` has the channels of one group.
  WindowTest(const Convolution& conv, const Tiling& tiling, const Input& x, Index group,
             const TileSet<T>& tiles, const Slab& slab, float* scratch)
      : depth_(conv.depth),
        tiling_(tiling),
        x_(x),
        tiles_(tiles),
        slab_(slab),
        first_scale_(group * tiling.pieces.count() * x.channels),
        notes_size_(round_up(x.channels, kLanes) * kSums),
        notes_(scratch) {}

  // For the Squares of a piece's patch, in the input slice that has this place.
  WG_INLINE float* notes_of(Index place, Index piece) const {
    return notes_ + (place * tiling_.pieces.planar() + piece) * notes_size_;
  }

  // For slice z of the slab.
  WG_INLINE bool passes(const Site& site, Index z) const {
    const Index channels = x_.channels;
    Vec energies{};
    any_part(z, [&](const Part& part) WG_LAMBDA {
      const float* totals = part.notes + kCores * kLanes;
      for (Index channel = 0; channel < channels; channel += kLanes) {
        const Vec scale = load(tiling_.scales + part.first_scale + channel, channels - channel);
        energies += load(totals + channel * kSums) * (scale * scale);
      }
      return false;
    });
    const float energy = quick_sum_of_lanes(energies);
    if (!(energy < kInfinity)) return false;
    if (energy == 0) return is_blank(site, z);
    const float cap = tiling_.threshold * square_root(splat(energy + kLeastEnergy))[0];
    return cores_suffice(z, cap) || windows_suffice(site, z, cap);
  }

 private:
  // A piece of the kernel, and what it meets.
  struct Part {
    const Piece& piece;
    Index slice, first_scale;
    const float* notes;
  };

  // Whether holds(part) for any piece that meets more than padding in depth.
  template <class Holds>
  WG_INLINE bool any_part(Index z, const Holds& holds) const {
    const Index planar = tiling_.pieces.planar();
    for (Index tap = 0; tap < depth_.kernel; ++tap) {
      const Reach& reach = slab_.taps[tap];
      for (Index i = 0; i < planar && reach.inside.has(z); ++i)
        if (holds(Part{tiling_.pieces[i], reach.input + z * depth_.stride,
                       first_scale_ + (tap * planar + i) * x_.channels,
                       notes_of(reach.place + z, i)}))
          return true;
    }
    return false;
  }

  // The inputs of a patch that lie inside the image.
  struct Inside {
    Range rows, columns;
    Index corner, y_stride, x_stride;

    Inside(const Input& x, const Patch& patch)
        : rows(taps_inside(patch.corner.y, H::points, patch.dilation.y, x.height)),
          columns(taps_inside(patch.corner.x, W::points, patch.dilation.x, x.width)),
          corner(x.offset(patch.n, patch.corner.y, patch.corner.x)),
          y_stride(x.y_stride * patch.dilation.y),
          x_stride(x.x_stride * patch.dilation.x) {}

    Index offset(Index y, Index x) const { return corner + y * y_stride + x * x_stride; }
  };

  // A channel's terms add up to at least their norm, so this passes only what the full test would.
  WG_INLINE bool cores_suffice(Index z, float cap) const {
    const Index channels = x_.channels;
    Vec sums[kCores] = {};
    return any_part(z, [&](const Part& part) WG_LAMBDA {
      if (part.piece.solid.y < H::taps || part.piece.solid.x < W::taps) return false;
      const float* scales = tiling_.trusted_scales + part.first_scale;
      for (Index channel = 0; channel < channels; channel += kLanes) {
        const Vec scale = load(scales + channel, channels - channel);
        WG_UNROLL for (int core = 0; core < kCores; ++core) {
          const Vec norm = root_from_below(load(part.notes + channel * kSums + core * kLanes));
          sums[core] += at_most(norm * scale, splat(cap));
        }
      }
      bool suffice = true;
      WG_UNROLL for (const Vec& sum : sums) suffice &=
          quick_sum_of_lanes(sum) >= kLeastTerms * cap + kRootOfZero;
      return suffice;
    });
  }

  // Halves the exponent, which is up to 6% below the root. For zero it gives under kRootOfZero, and
  // the scales add up to 1.
  static WG_INLINE Vec root_from_below(Vec x) { return Vec((IntVec(x) >> 1) + 0x1fb50000); }
  static constexpr float kRootOfZero = 0x1p-63f;

  using WindowSums = Vec[H::outputs][W::outputs];

  __attribute__((noinline)) bool windows_suffice(const Site& site, Index z, float cap) const {
    WindowSums sums = {};
    // Sums across lanes are slow, and one of each lane's least usually settles it.
    const bool is_settled = any_part(z, [&](const Part& part) WG_LAMBDA {
      add_terms(site, part, cap, sums);
      Vec least = splat(kInfinity);
      WG_UNROLL for (const auto& row : sums) WG_UNROLL for (const Vec& sum : row) least =
          at_most(least, sum);
      return quick_sum_of_lanes(least) >= kLeastTerms * cap;
    });
    for (Index i = site.rows.begin; i < site.rows.end && !is_settled; ++i)
      for (Index j = site.columns.begin; j < site.columns.end; ++j)
        if (quick_sum_of_lanes(sums[i][j]) < kLeastTerms * cap) return false;
    return true;
  }

  WG_INLINE void add_terms(const Site& site, const Part& part, float cap, WindowSums& sums) const {
    const Input x = x_;
    const Pair solid = part.piece.solid;
    const float* scales = tiling_.trusted_scales + part.first_scale;
    const Inside inside(x, tiles_.inputs(site, part.slice, part.piece));
    const Range rows{inside.rows.begin, min(inside.rows.end, H::outputs + solid.y - 1)};
    const Range columns{inside.columns.begin, min(inside.columns.end, W::outputs + solid.x - 1)};
    if (!solid.y || !solid.x || rows.size() <= 0) return;
    Vec lines[H::points][W::outputs];  // the sums over each window's part of a row
    for (Index row = 0; row < H::points; ++row) {
      Vec pixels[W::points] = {};
      for (Index channel = 0; rows.has(row) && channel < x.channels; channel += kLanes) {
        const Index count = x.channels - channel, first = inside.offset(row, 0) + channel;
        const Vec scale = load(scales + channel, count);
        WG_UNROLL for (int i = 0; i < W::points; ++i) if (columns.has(i)) pixels[i] += at_most(
            magnitude(load(x.data + (first + i * inside.x_stride), count)) * scale, splat(cap));
      }
      WG_UNROLL for (int i = 0; i < W::outputs; ++i) {
        Vec sum = pixels[i];
        WG_UNROLL for (int tap = 1; tap < W::taps; ++tap) if (tap < solid.x) sum += pixels[i + tap];
        lines[row][i] = sum;
      }
    }
    WG_UNROLL for (int i = 0; i < H::outputs; ++i) WG_UNROLL for (int j = 0; j < W::outputs; ++j) {
      Vec sum = lines[i][j];
      WG_UNROLL for (int tap = 1; tap < H::taps; ++tap) if (tap < solid.y) sum += lines[i + tap][j];
      sums[i][j] += sum;
    }
  }

  // The squares of tiny inputs are zero too.
  __attribute__((noinline)) bool is_blank(const Site& site, Index z) const {
    return !any_part(z, [&](const Part& part) {
      const Inside inside(x_, tiles_.inputs(site, part.slice, part.piece));
      Vec sum{};
      for (Index row = inside.rows.begin; row < inside.rows.end; ++row)
        for (Index column = inside.columns.begin; column < inside.columns.end; ++column)
          for (Index c = 0; c < x_.channels; c += kLanes)
            sum += magnitude(load(x_.data + inside.offset(row, column) + c, x_.channels - c));
      return nonzero_lanes(sum) != 0;
    });
  }

  const Depth& depth_;
  const Tiling& tiling_;
  const Input& x_;
  const TileSet<T>& tiles_;
  const Slab& slab_;
  const Index first_scale_, notes_size_;
  float* const notes_;  // [place][piece]
};

}  // namespace wingrad::WG_ISA
