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
  static Index scratch_size(Index channels) { return kCores * round_up(channels, kLine); }

  WindowTest(const Convolution& conv, const Tiling& tiling, float* scratch)
      : conv_(conv), tiling_(tiling), cores_(scratch) {}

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
      store(cores_ + channel * kCores + core * kLanes, squares_[core]);
    }
    const Vec scale = load(tiling_.scales + channel, count);
    energy_ += total * (scale * scale);
    WG_UNROLL for (Vec& sum : squares_) sum = Vec{};
  }

  // For the tile whose first output is `corner` of image n.
  WG_INLINE bool passes(Index n, Pair corner) const {
    const float energy = quick_sum_of_lanes(energy_);
    if (!(energy < kInfinity)) return false;
    const Patch patch(conv_, n, corner);
    if (energy == 0) return is_blank(patch);
    const float cap = tiling_.threshold * square_root(splat(energy + kLeastEnergy))[0];
    const bool has_cores = tiling_.solid.y == H::taps && tiling_.solid.x == W::taps;
    return (has_cores && cores_suffice(cap)) || windows_suffice(patch, tiling_, cap);
  }

 private:
  // Where a tile lies. The rare paths take this, so that the sums can stay in registers.
  struct Patch {
    const Convolution& conv;
    Index n;
    Pair first_output, first_input;

    WG_INLINE Patch(const Convolution& conv, Index n, Pair corner)
        : conv(conv),
          n(n),
          first_output(corner),
          first_input{corner.y - conv.window.padding.y, corner.x - conv.window.padding.x} {}

    Range rows() const { return taps_inside(first_input.y, H::points, 1, conv.x.height); }
    Range columns() const { return taps_inside(first_input.x, W::points, 1, conv.x.width); }
    Index offset(Index y, Index x) const {
      return conv.x.offset(n, first_input.y + y, first_input.x + x);
    }
    bool has_output(Index y, Index x) const {
      return conv.y.contains(first_output.y + y, first_output.x + x);
    }
  };

  // A channel's terms add up to at least their norm, so this passes only what the full test would.
  WG_INLINE bool cores_suffice(float cap) const {
    const Index channels = conv_.x.channels;
    Vec sums[kCores] = {};
    for (Index channel = 0; channel < channels; channel += kLanes) {
      const Vec scale = load(tiling_.trusted_scales + channel, channels - channel);
      WG_UNROLL for (int core = 0; core < kCores; ++core) {
        const Vec norm = root_from_below(load(cores_ + channel * kCores + core * kLanes));
        sums[core] += at_most(norm * scale, splat(cap));
      }
    }
    bool suffice = true;
    WG_UNROLL for (const Vec& sum : sums) suffice &=
        quick_sum_of_lanes(sum) >= kLeastTerms * cap + kRootOfZero;
    return suffice;
  }

  // Halves the exponent, which is up to 6% below the root. For zero it gives under kRootOfZero, and
  // the scales add up to 1.
  static WG_INLINE Vec root_from_below(Vec x) { return Vec((IntVec(x) >> 1) + 0x1fb50000); }
  static constexpr float kRootOfZero = 0x1p-63f;

  static __attribute__((noinline)) bool windows_suffice(const Patch& patch, const Tiling& tiling,
                                                        float cap) {
    const Input x = patch.conv.x;
    const Pair solid = tiling.solid;
    Range rows = patch.rows(), columns = patch.columns();
    rows.end = min(rows.end, H::outputs + solid.y - 1);
    columns.end = min(columns.end, W::outputs + solid.x - 1);
    Vec lines[H::points][W::outputs];  // the sums over each window's part of a row
    for (Index row = 0; row < H::points; ++row) {
      Vec pixels[W::points] = {};
      for (Index channel = 0; rows.has(row) && channel < x.channels; channel += kLanes) {
        const Index count = x.channels - channel, first = patch.offset(row, 0) + channel;
        const Vec scale = load(tiling.trusted_scales + channel, count);
        WG_UNROLL for (int i = 0; i < W::points; ++i) if (columns.has(i)) pixels[i] +=
            at_most(magnitude(load(x.data + (first + i * x.x_stride), count)) * scale, splat(cap));
      }
      WG_UNROLL for (int i = 0; i < W::outputs; ++i) {
        Vec sum = pixels[i];
        WG_UNROLL for (int tap = 1; tap < W::taps; ++tap) if (tap < solid.x) sum += pixels[i + tap];
        lines[row][i] = sum;
      }
    }
    const auto window = [&](int i, int j) WG_LAMBDA {
      Vec sum = lines[i][j];
      WG_UNROLL for (int tap = 1; tap < H::taps; ++tap) if (tap < solid.y) sum += lines[i + tap][j];
      return sum;
    };
    // Sums across lanes are slow, and one of each lane's least usually settles it.
    Vec least = splat(kInfinity);
    WG_UNROLL for (int i = 0; i < H::outputs; ++i) WG_UNROLL for (int j = 0; j < W::outputs; ++j)
        least = at_most(least, window(i, j));
    if (quick_sum_of_lanes(least) >= kLeastTerms * cap) return true;
    for (int i = 0; i < H::outputs; ++i)
      for (int j = 0; j < W::outputs; ++j)
        if (patch.has_output(i, j) && quick_sum_of_lanes(window(i, j)) < kLeastTerms * cap)
          return false;
    return true;
  }

  // The squares of tiny inputs are zero too.
  static __attribute__((noinline)) bool is_blank(const Patch& patch) {
    const Input& x = patch.conv.x;
    const Range rows = patch.rows(), columns = patch.columns();
    Vec sum{};
    for (Index row = rows.begin; row < rows.end; ++row)
      for (Index column = columns.begin; column < columns.end; ++column)
        for (Index channel = 0; channel < x.channels; channel += kLanes)
          sum +=
              magnitude(load(x.data + patch.offset(row, column) + channel, x.channels - channel));
    return !nonzero_lanes(sum);
  }

  const Convolution& conv_;
  const Tiling& tiling_;
  float* const cores_;            // [vector of channels][core][lane]: sums of squares
  Vec squares_[kCores + 2] = {};  // the rim has two sums, so that neither waits for long
  Vec energy_{};
};

}  // namespace wingrad::WG_ISA
