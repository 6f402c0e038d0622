// The innermost loop of depthwise convolution: one row of outputs, a vector of channels at a time.
//
// Each row of the kernel meets a line of pointers to pixels. Those for padding point to zeros, so
// no window needs a test at the borders, and a weight that is not finite makes NaN there too.
//
// A narrow group is a sum of depthwise convolutions, one for each diagonal of its matrix. Inputs
// stay in their lanes and the sums move, so no lane multiplies by a zero that is not in the weight.
#pragma once

#include "kernels/depthwise.h"
#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

using Line = const float* const*;

// Cache lines that a later call will touch, fetched a few at a time under cover of the arithmetic.
struct LineWalk {
  Address next = 0;
  Index step = 0;  // in bytes; 0 for no walk

  template <int Lines, class Fetch>
  WG_INLINE void advance(const Fetch& fetch) {
    if (!step) return;
    Address at = next;
    WG_UNROLL for (int line = 0; line < Lines; ++line) fetch(at), at += step;
    next = at;
  }
};

// Keeps the compiler from having an induction variable for each pixel.
WG_INLINE Line in_register(Line line) {
  asm("" : "+r"(line));
  return line;
}

// Some channels of one row. Inputs, weights and the bias are read in whole vectors.
struct FilterRow {
  const Line* lines;       // for each row of the kernel
  Index offset;            // added to each pixel
  Index stride, tap_step;  // within a line
  Pair kernel;
  Index diagonals;
  IntVec turn;                  // the lanes that the sums come from, between two diagonals
  const float *weights, *bias;  // [diagonal][tap][channel], and [channel]
  float* y;
  const float* residual;  // or null
  Index weight_step, y_step, residual_step, channels;
  float lower, upper;
  LineWalk inputs_ahead, outputs_ahead;
};

// Adds one row of the kernel, and moves `weights` past it. If `Taps` is not 0, the row is that wide
// and undilated, so that each input is loaded only once. A `Stride` of 0 stands for any.
template <int Taps, int Stride, int Pixels>
WG_INLINE void add_taps(Vec (&sums)[Pixels], const FilterRow& row, Line x, Index channel,
                        const float*& weights) {
  if constexpr (Taps > 0) {
    Vec taps[Taps];
    WG_UNROLL for (int tap = 0; tap < Taps; ++tap, weights += row.weight_step) taps[tap] =
        load(weights);
    WG_UNROLL for (int i = 0; i < (Pixels - 1) * Stride + Taps; ++i) {
      const Vec value = settled(load(x[i] + channel));
      WG_UNROLL for (int tap = i % Stride; tap < Taps; tap += Stride) {
        if (i >= tap && i - tap < Pixels * Stride) sums[(i - tap) / Stride] += taps[tap] * value;
      }
    }
  } else {
    const Index stride = Stride ? Stride : row.stride;
    Index tap = 0;
    do {
      WG_UNROLL for (int i = 0; i < Pixels; ++i) sums[i] +=
          load(weights) * load(x[i * stride] + channel);
      x += row.tap_step, weights += row.weight_step;
    } while (++tap < row.kernel.x);
  }
}

template <int Pixels>
WG_INLINE void write_pixels(Vec (&sums)[Pixels], const FilterRow& row, Index column, Index channel,
                            Index count) {
  if (row.residual) {
    const float* from = row.residual + column * row.residual_step + channel;
    WG_UNROLL for (int i = 0; i < Pixels; ++i, from += row.residual_step) sums[i] +=
        load(from, count);
  }
  if (row.lower != -kInfinity)
    WG_UNROLL for (Vec& sum : sums) sum = at_least(sum, splat(row.lower));
  if (row.upper != kInfinity) WG_UNROLL for (Vec& sum : sums) sum = at_most(sum, splat(row.upper));
  const Index step = row.y_step;
  float* to = row.y + column * step + channel;
  WG_UNROLL for (int i = 0; i < Pixels; ++i, to += step) store(to, sums[i], count);
}

// Outputs `columns`, which are a multiple of `Pixels`. A plain 3x3 kernel is too little work to
// hide the loops over its rows and diagonals, and goes without.
template <int Taps, int Stride, bool IsPlain3x3, int Pixels>
void filter_pixels(FilterRow& row, Range columns) {
  for (Index column = columns.begin; column < columns.end; column += Pixels) {
    const Index left = column * (Stride ? Stride : row.stride);
    for (Index c = 0; c < row.channels; c += kLanes) {
      if (c % kLine == 0) {
        row.inputs_ahead.advance<Pixels * Stride * Stride>([](Address at)
                                                               WG_LAMBDA { prefetch_to_l2(at); });
        row.outputs_ahead.advance<Pixels>([](Address at) WG_LAMBDA { prefetch_to_write(at); });
      }
      Vec sums[Pixels];
      WG_UNROLL for (Vec& sum : sums) sum = load(row.bias + c);
      const float* weights = row.weights + c;
      const auto add_line = [&](Index line) WG_LAMBDA {
        add_taps<Taps, Stride>(sums, row, in_register(row.lines[line] + left), row.offset + c,
                               weights);
      };
      if constexpr (IsPlain3x3) {
        add_line(0), add_line(1), add_line(2);
      } else {
        Index diagonal = 0;
        do {
          if (row.diagonals > 1) WG_UNROLL for (Vec& sum : sums) sum = permuted(sum, row.turn);
          Index line = 0;
          do add_line(line);
          while (++line < row.kernel.y);
        } while (++diagonal < row.diagonals);
      }
      c + kLanes <= row.channels ? write_pixels(sums, row, column, c, kLanes)
                                 : write_pixels(sums, row, column, c, row.channels - c);
    }
  }
}

// A row, cut into runs of pixels that are as nearly equal as can be.
class RowFilter {
 public:
  RowFilter(Index width, const Window& window, Index diagonals) : width_(width) {
    const Index taps = window.dilation.x == 1 ? window.kernel.x : 0, stride = window.stride.x;
    if (stride > 2)
      choose<0, 0>();
    else if (taps == 3 && window.kernel.y == 3 && diagonals == 1)
      stride == 1 ? choose<3, 1, true>() : choose<3, 2, true>();
    else if (taps == 3)
      stride == 1 ? choose<3, 1>() : choose<3, 2>();
    else if (taps == 5)
      stride == 1 ? choose<5, 1>() : choose<5, 2>();
    else if (taps == 7)
      stride == 1 ? choose<7, 1>() : choose<7, 2>();
    else
      stride == 1 ? choose<0, 1>() : choose<0, 0>();
  }

  WG_INLINE void operator()(FilterRow& row) const {
    if (split_) longer_(row, {0, split_});
    shorter_(row, {split_, width_});
  }

 private:
  template <int Taps, int Stride, bool IsPlain3x3 = false>
  void choose() {
    // The sums, the taps and one input fill at most 16 registers.
    constexpr int kMostPixels = min(10, 15 - Taps);
    const Index runs = ceil_div(width_, kMostPixels), pixels = width_ / runs;
    split_ = width_ % runs * (pixels + 1);
    with_constant<kMostPixels>(
        pixels, [&](auto n) { shorter_ = filter_pixels<Taps, Stride, IsPlain3x3, n()>; });
    with_constant<kMostPixels>(
        pixels + 1, [&](auto n) { longer_ = filter_pixels<Taps, Stride, IsPlain3x3, n()>; });
  }

  Index width_, split_;
  void (*longer_)(FilterRow&, Range), (*shorter_)(FilterRow&, Range);
};

}  // namespace wingrad::WG_ISA
