// Whether Winograd's algorithm may compute a tile. docs/winograd.md derives the test.
//
// A term is an input's magnitude times its channel's scale, and the cap is a small share of the
// norm of the tile's terms. A tile passes if it is all zeros, or if the trusted terms of each of
// its windows, each cut off at the cap, add up to kLeastTerms caps.
#pragma once

#include "kernels/convolution.h"
#include "kernels/tile.h"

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

// Watches the input transform of one tile, and then judges it. The squares that it adds up on the
// way clear most tiles by their cores alone; only the others are read again.
template <class T>
class WindowTest {
  using H = typename T::Height;
  using W = typename T::Width;
  static constexpr int kCores = Cores<H>::count * Cores<W>::count;

 public:
  static Index scratch_size(Index pieces, Index channels) {
    return kCores * round_up(pieces * round_up(channels, kLanes), kLine);
  }

  // `x` has the channels of one group.
  WindowTest(const Convolution& conv, const Tiling& tiling, const Input& x, Index group,
             float* scratch)
      : subject_{conv, tiling, x, group * tiling.pieces.count() * x.channels}, cores_(scratch) {}

  // Before the values of each piece.
  WG_INLINE void open(Index piece) {
    scales_ = subject_.tiling.scales + subject_.first_scale + piece * subject_.x.channels;
    open_cores_ = cores_of(piece);
  }

  WG_INLINE void see(int y, int x, Vec value) {
    const int down = Cores<H>::of(y), across = Cores<W>::of(x);
    const bool is_rim = down < 0 || across < 0;
    squares_[is_rim ? kCores + y % 2 : down * Cores<W>::count + across] += value * value;
  }

  // After all the values of a vector of channels.
  WG_INLINE void close(Index channel, Index count) {
    Vec total = squares_[kCores] + squares_[kCores + 1];
    WG_UNROLL for (int core = 0; core < kCores; ++core) {
      total += squares_[core];
      store(open_cores_ + channel * kCores + core * kLanes, squares_[core]);
    }
    const Vec scale = load(scales_ + channel, count);
    energy_ += total * (scale * scale);
    WG_UNROLL for (Vec& sum : squares_) sum = Vec{};
  }

  WG_INLINE bool passes(const TileWalk<T>& tile) const {
    const float energy = quick_sum_of_lanes(energy_);
    if (!(energy < kInfinity)) return false;
    if (energy == 0) return is_blank(subject_, tile);
    const float cap = subject_.tiling.threshold * square_root(splat(energy + kLeastEnergy))[0];
    return cores_suffice(tile.at().n, cap) || windows_suffice(subject_, tile, cap);
  }

 private:
  // The rare paths take a copy of this, so that the sums can stay in registers.
  struct Subject {
    const Convolution& conv;
    const Tiling& tiling;
    const Input& x;
    Index first_scale;

    const float* trusted_scales(Index piece) const {
      return tiling.trusted_scales + first_scale + piece * x.channels;
    }
  };

  // The inputs of one piece that lie inside the image.
  struct Inside {
    Range rows{}, columns{};
    Index corner, y_stride, x_stride;

    Inside(const Subject& subject, const TileWalk<T>& tile, const Piece& piece) {
      const Input& x = subject.x;
      const Patch patch = tile.inputs(piece, subject.conv.window.padding, subject.conv.depth);
      corner = x.offset(patch.n, patch.corner.y, patch.corner.x);
      y_stride = x.y_stride * patch.dilation.y, x_stride = x.x_stride * patch.dilation.x;
      if (patch.n < 0) return;
      rows = taps_inside(patch.corner.y, H::points, patch.dilation.y, x.height);
      columns = taps_inside(patch.corner.x, W::points, patch.dilation.x, x.width);
    }
    Index offset(Index y, Index x) const { return corner + y * y_stride + x * x_stride; }
  };

  float* cores_of(Index piece) const {
    return cores_ + piece * round_up(subject_.x.channels, kLanes) * kCores;
  }

  // A channel's terms add up to at least their norm, so this passes only what the full test would.
  WG_INLINE bool cores_suffice(Index n, float cap) const {
    const Index channels = subject_.x.channels;
    const Pieces& pieces = subject_.tiling.pieces;
    Vec sums[kCores] = {};
    for (Index index = 0; index < pieces.count(); ++index) {
      const Piece& piece = pieces[index];
      const bool has_cores = piece.solid.y == H::taps && piece.solid.x == W::taps;
      if (!has_cores || subject_.conv.depth.slice(n, piece.depth_tap) < 0) continue;
      const float *scales = subject_.trusted_scales(index), *cores = cores_of(index);
      for (Index channel = 0; channel < channels; channel += kLanes) {
        const Vec scale = load(scales + channel, channels - channel);
        WG_UNROLL for (int core = 0; core < kCores; ++core) {
          const Vec norm = root_from_below(load(cores + channel * kCores + core * kLanes));
          sums[core] += at_most(norm * scale, splat(cap));
        }
      }
      bool suffice = true;
      WG_UNROLL for (const Vec& sum : sums) suffice &=
          quick_sum_of_lanes(sum) >= kLeastTerms * cap + kRootOfZero;
      if (suffice) return true;
    }
    return false;
  }

  // Halves the exponent, which is up to 6% below the root. For zero it gives under kRootOfZero, and
  // the scales add up to 1.
  static WG_INLINE Vec root_from_below(Vec x) { return Vec((IntVec(x) >> 1) + 0x1fb50000); }
  static constexpr float kRootOfZero = 0x1p-63f;

  using WindowSums = Vec[H::outputs][W::outputs];

  static __attribute__((noinline)) bool windows_suffice(Subject subject, const TileWalk<T>& tile,
                                                        float cap) {
    WindowSums sums = {};
    for (Index piece = 0; piece < subject.tiling.pieces.count(); ++piece) {
      add_terms(subject, tile, piece, cap, sums);
      // Sums across lanes are slow, and one of each lane's least usually settles it.
      Vec least = splat(kInfinity);
      WG_UNROLL for (const auto& row : sums) WG_UNROLL for (const Vec& sum : row) least =
          at_most(least, sum);
      if (quick_sum_of_lanes(least) >= kLeastTerms * cap) return true;
    }
    const Pair corner = tile.outputs().corner;
    const Range rows = tile.down().outputs_inside(corner.y);
    const Range columns = tile.across().outputs_inside(corner.x);
    for (Index i = rows.begin; i < rows.end; ++i)
      for (Index j = columns.begin; j < columns.end; ++j)
        if (quick_sum_of_lanes(sums[i][j]) < kLeastTerms * cap) return false;
    return true;
  }

  static WG_INLINE void add_terms(const Subject& subject, const TileWalk<T>& tile, Index piece,
                                  float cap, WindowSums& sums) {
    const Input x = subject.x;
    const Pair solid = subject.tiling.pieces[piece].solid;
    const float* scales = subject.trusted_scales(piece);
    const Inside inside(subject, tile, subject.tiling.pieces[piece]);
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
  static __attribute__((noinline)) bool is_blank(Subject subject, const TileWalk<T>& tile) {
    const Input& x = subject.x;
    Vec sum{};
    for (Index piece = 0; piece < subject.tiling.pieces.count(); ++piece) {
      const Inside inside(subject, tile, subject.tiling.pieces[piece]);
      for (Index row = inside.rows.begin; row < inside.rows.end; ++row)
        for (Index column = inside.columns.begin; column < inside.columns.end; ++column)
          for (Index c = 0; c < x.channels; c += kLanes)
            sum += magnitude(load(x.data + inside.offset(row, column) + c, x.channels - c));
    }
    return !nonzero_lanes(sum);
  }

  const Subject subject_;
  float* const cores_;  // [piece][vector of channels][core][lane]: sums of squares
  float* open_cores_ = nullptr;
  const float* scales_ = nullptr;
  Vec squares_[kCores + 2] = {};  // the rim has two sums, so that neither waits for long
  Vec energy_{};
};

}  // namespace wingrad::WG_ISA
