// Integer 3x3 convolution by Winograd's F(4x4, 3x3), exactly, with a quarter of the products.
//
// On the points 0, ±1, ±2 and infinity, the input transform has integer entries, and so have the
// other two once their rows are scaled. Transformed levels and weights fit 16 bits. The sums wrap
// around in 32, and the output transform gives 576 y modulo 2^32. As 576 is 9 * 2^6 and 9 has an
// inverse, that is y modulo 2^26: all of y, if channels are added up only while it stays below
// 2^25.
//
// Weights are transformed as they are needed. That costs less than reading four times as many.
#include "kernels/grid.h"
#include "kernels/integer_convolution.h"
#include "kernels/integer_microkernel.h"

namespace wingrad::WG_ISA {
namespace {

constexpr int kOutputs = 4, kPoints = 6, kTaps = 3, kCentre = 128;
constexpr Index kStepsAtOnce = 48;  // whose transformed weights stay in L1
constexpr Index kMostTiles = 32, kMostTransformedWords = 80 * 1024;

// The most that a filter's |w - f| may add up to, and the pairs of channels for which any do.
constexpr Index kHeaviest = (1 << 25) / kCentre - 1, kSafeSteps = kHeaviest / (2 * 9 * 255);

WG_INLINE void transform_input(const Shorts (&d)[kPoints], Shorts (&v)[kPoints]) {
  const Shorts even = d[4] - d[2], odd = d[3] - d[1];
  const Shorts even_at_1 = d[4] - (d[2] << 2), odd_at_1 = d[3] - (d[1] << 2);
  v[0] = ((d[0] - d[2]) << 2) + even;
  v[1] = even_at_1 + odd_at_1, v[2] = even_at_1 - odd_at_1;
  v[3] = even + (odd + odd), v[4] = even - (odd + odd);
  v[5] = d[5] - d[3] - (odd << 2);
}

// The filter's polynomial at one point. It grows at most sevenfold.
template <int Point>
WG_INLINE Shorts weight_at(Shorts g0, Shorts g1, Shorts g2) {
  if constexpr (Point == 0 || Point == 5) return Point ? g2 : g0;
  const Shorts even = g0 + (Point < 3 ? g2 : g2 << 2), odd = Point < 3 ? g1 : g1 + g1;
  return Point % 2 ? even + odd : even - odd;
}

template <int Point = 0, class Body>
WG_INLINE void for_each_point(const Body& body) {
  body(std::integral_constant<int, Point>());
  if constexpr (Point + 1 < kPoints) for_each_point<Point + 1>(body);
}

// 24 times the outputs, for the points' factors are 1/4, -1/6, -1/6, 1/24, 1/24 and 1.
WG_INLINE void transform_output(const Words (&m)[kPoints], Words (&y)[kOutputs]) {
  const Words sum_1 = (m[1] + m[2]) << 2, difference_1 = (m[1] - m[2]) << 2;
  const Words sum_2 = m[3] + m[4], difference_2 = m[3] - m[4];
  y[0] = m[0] * 6 + sum_2 - sum_1;
  y[1] = difference_2 + difference_2 - difference_1;
  y[2] = (sum_2 << 2) - sum_1;
  y[3] = ((m[5] * 3 + difference_2) << 3) - difference_1;
}

WG_INLINE Words divided_by_576(Words y) {
  constexpr Word kInverseOf9 = 0x38e38e39;
  static_assert(Word(9 * kInverseOf9) == 1);
  return Words(IntVec(y * kInverseOf9) >> 6);
}

// The packed weights: each filter's total, that of its magnitudes, and then pairs of channels in 16
// bits, as [panel][step][tap][column].
struct Layout {
  Index filters, depth;

  Layout(Index filters, Index channels) : filters(filters), depth(channels / 2) {
    require(channels % 2 == 0, "tiles take channels in pairs");
  }
  Index statistics() const { return round_up(filters, kLine); }
  Index panel_at(Index column) const {
    return 2 * statistics() + checked_product(column, 9 * depth);
  }
  Index words() const { return panel_at(round_up(filters, kLanes)); }
};

// A block of tiles, in one thread's scratch.
class Block {
 public:
  Block(const IntegerConvolution& conv, const Layout& layout, Range tiles)
      : conv_(conv),
        layout_(layout),
        first_(tiles.begin, ceil_div(conv.height, kOutputs), ceil_div(conv.width, kOutputs)),
        tiles_(tiles.size()),
        tile_stride_(round_up(layout.depth, kLanes)),
        point_stride_(unaliased(tiles_ * tile_stride_)),
        sum_stride_(unaliased(tiles_ * kPanel)) {
    const Index of_inputs = kPoints * kPoints * point_stride_;
    const Index of_sums = kPoints * kPoints * sum_stride_, of_weights = kPoints * kWeightStride;
    inputs_ = reinterpret_cast<Word*>(
        scratch(of_inputs + of_sums + of_weights + kOutputs * kOutputs * tiles_ * kPanel));
    sums_ = inputs_ + of_inputs, weights_ = sums_ + of_sums, outputs_ = weights_ + of_weights;
  }

  // `span`: the steps that may be added up before a division.
  void convolve(const Word* packed, Range columns, Index span) const {
    transform_inputs();
    for (Index column = columns.begin; column < columns.end; column += kPanel) {
      const Range panel{column, min(column + kPanel, columns.end)};
      Word start[kPanel];
      conv_.start(start, panel, kCentre, packed + column, 18 * layout_.depth);
      for (Index step = 0; step < layout_.depth; step += span) {
        const Range steps{step, min(step + span, layout_.depth)};
        multiply(packed + layout_.panel_at(column), panel, steps);
        transform_outputs(ceil_div(panel.size(), kLanes), step ? nullptr : start);
      }
      finish(panel);
    }
  }

 private:
  static constexpr Index kWeightStride = unaliased(kStepsAtOnce * kPanel);

  void transform_inputs() const {
    const LevelImages x = conv_.x;
    const Shorts padding = Shorts{} + std::uint16_t(conv_.zero_point - kCentre);
    const Index point_stride = point_stride_;
    Cursor at = first_;
    for (Index tile = 0; tile < tiles_; ++tile, at.advance()) {
      const Index top = at.y * kOutputs - conv_.window.padding.y;
      const Index left = at.x * kOutputs - conv_.window.padding.x;
      const Byte* pixels[kPoints][kPoints];
      for (int i = 0; i < kPoints; ++i)
        for (int j = 0; j < kPoints; ++j)
          pixels[i][j] = x.contains(top + i, left + j) ? x.pixel(at.n, top + i, left + j) : nullptr;
      for (Index c = 0; c < x.channels; c += kShorts) {
        Shorts rows[kPoints][kPoints], d[kPoints], v[kPoints];
        for (int i = 0; i < kPoints; ++i) {
          WG_UNROLL for (int j = 0; j < kPoints; ++j) d[j] =
              pixels[i][j] ? x.shorts(pixels[i][j] + c) - kCentre : padding;
          transform_input(d, rows[i]);
        }
        Word* to = inputs_ + tile * tile_stride_ + c / 2;
        for (int j = 0; j < kPoints; ++j) {
          WG_UNROLL for (int i = 0; i < kPoints; ++i) d[i] = rows[i][j];
          transform_input(d, v);
          WG_UNROLL for (int i = 0; i < kPoints; ++i)
              write(to + (i * kPoints + j) * point_stride, v[i]);
        }
      }
    }
  }

  // One row of points, for some steps of a panel.
  template <int Row, int Vectors>
  __attribute__((noinline)) void transform_weights(const Word* from, Index steps,
                                                   const int* zeros) const {
    constexpr Index kWidth = Vectors * kLanes;
    Shorts of_zeros[Vectors];
    WG_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Words zero = read<Words>(zeros + v * kLanes);
      const Shorts twice = Shorts(zero << 16 | (zero & 0xffff));
      of_zeros[v] = weight_at<Row>(twice, twice, twice);
    }
    for (Word *to = weights_, *end = to + steps * kWidth; to < end;
         from += 9 * kWidth, to += kWidth) {
      Shorts g[Vectors][kTaps];
      WG_UNROLL for (int v = 0; v < Vectors; ++v) WG_UNROLL for (int j = 0; j < kTaps; ++j) {
        const auto tap = [&](int i) WG_LAMBDA {
          return read<Shorts>(from + (kTaps * i + j) * kWidth + v * kLanes);
        };
        g[v][j] = weight_at<Row>(tap(0), tap(1), tap(2)) - of_zeros[v];
      }
      for_each_point([&](auto point) WG_LAMBDA {
        WG_UNROLL for (int v = 0; v < Vectors; ++v) write(
            to + point * kWeightStride + v * kLanes, weight_at<point>(g[v][0], g[v][1], g[v][2]));
      });
    }
  }

  void multiply(const Word* packed, Range panel, Range steps) const {
    const IntegerKernel multiply_pairs = kernel_for(Factors::kShorts);
    const Index vectors = ceil_div(panel.size(), kLanes), width = vectors * kLanes;
    for (Index step = steps.begin; step < steps.end; step += kStepsAtOnce) {
      const Index count = min(kStepsAtOnce, steps.end - step), words = 9 * width * count;
      const Word* taps = packed + 9 * width * step;
      for (int row = 0; row < kPoints; ++row) {
        with_constant<kPoints>(row + 1, [&](auto rows) WG_LAMBDA {
          with_constant<kVectors>(vectors, [&](auto vectors) WG_LAMBDA {
            transform_weights<decltype(rows)::value - 1, vectors>(
                taps, count, conv_.filter_zeros.from(panel.begin));
          });
        });
        for (int point = row * kPoints; point < (row + 1) * kPoints; ++point) {
          const Matrix<const Word> inputs{inputs_ + point * point_stride_ + step, tile_stride_};
          const Word* weights = weights_ + point % kPoints * kWeightStride;
          Word* sums = sums_ + point * sum_stride_;
          const Matrix<const Word> earlier{sums, kPanel};
          const Index share = words / (kPoints * kPoints);
          const Address next = Address(taps + words) + point * share * sizeof(Word);
          multiply_pairs({inputs,
                          weights,
                          step == steps.begin ? kFromZero : earlier,
                          {sums, kPanel},
                          tiles_,
                          count,
                          vectors,
                          lookahead(next, share, tiles_, count)});
        }
      }
    }
  }

  // Adds to `start`, or without one to the outputs so far.
  __attribute__((noinline)) void transform_outputs(Index vectors, const Word* start) const {
    const Index sum_stride = sum_stride_;
    for (Index tile = 0; tile < tiles_; ++tile)
      for (Index c = 0; c < vectors * kLanes; c += kLanes) {
        const Word* from = sums_ + tile * kPanel + c;
        Words columns[kPoints][kOutputs], m[kPoints], y[kOutputs];
        for (int j = 0; j < kPoints; ++j) {
          WG_UNROLL for (int i = 0; i < kPoints; ++i) m[i] =
              read<Words>(from + (i * kPoints + j) * sum_stride);
          transform_output(m, columns[j]);
        }
        for (int i = 0; i < kOutputs; ++i) {
          WG_UNROLL for (int j = 0; j < kPoints; ++j) m[j] = columns[j][i];
          transform_output(m, y);
          Word* to = output_row(i, tile) + c;
          WG_UNROLL for (int j = 0; j < kOutputs; ++j, to += kPanel)
              write(to, divided_by_576(y[j]) + read<Words>(start ? start + c : to));
        }
      }
  }

  Word* output_row(Index row, Index tile) const {
    return outputs_ + (row * tiles_ + tile) * kOutputs * kPanel;
  }

  void finish(Range panel) const {
    first_.for_each_run(tiles_, [&](Index tile, const Cursor& at, Index count) WG_LAMBDA {
      const Index top = at.y * kOutputs, left = at.x * kOutputs;
      const Index length = min(count * kOutputs, conv_.width - left);
      for (Index row = 0; row < min(kOutputs, conv_.height - top); ++row) {
        const Index pixel = conv_.pixel_at(at.n, top + row, left);
        conv_.y.finish(output_row(row, tile), kPanel, {pixel, pixel + length}, panel);
      }
    });
  }

  const IntegerConvolution& conv_;
  const Layout& layout_;
  const Cursor first_;
  const Index tiles_, tile_stride_, point_stride_, sum_stride_;
  Word* inputs_;   // [point][tile][step]
  Word* weights_;  // [point of one row][step][column]
  Word* sums_;     // [point][tile][column]
  Word* outputs_;  // [row of a tile][tile][its column][column]
};

// Real filters are far lighter than the heaviest, and then one division serves all channels.
Index span_of(const IntegerConvolution& conv, const Layout& layout, const Word* packed) {
  const Word* magnitudes = packed + layout.statistics();
  Index heaviest = 0;
  for (Index c = 0; c < layout.filters; ++c) {
    const Index zero = conv.filter_zeros[c];
    heaviest = max(heaviest, magnitudes[c] + 18 * layout.depth * max(zero, -zero));
  }
  return heaviest <= kHeaviest ? layout.depth : kSafeSteps;
}

}  // namespace

WG_KERNEL(pack_integers_for_tiles) {
  const Filters weight(arguments.operand());
  require(weight.shape[0] == 1 && weight.shape[3] == kTaps && weight.shape[4] == kTaps,
          "the filters must be 3x3");
  const Layout layout(weight.shape[1], weight.shape[2]);
  Word* packed = words_in(arguments.result(), layout.words());
  std::memset(packed, 0, 2 * layout.statistics() * sizeof(Word));
  parallel_for(ceil_div(layout.filters, kPanel), [&](Index panel) {
    const Index first = panel * kPanel, width = vectors_from(first, layout.filters) * kLanes;
    Word* to = packed + layout.panel_at(first);
    std::memset(to, 0, 9 * layout.depth * width * sizeof(Word));
    for (Index filter = first; filter < min(first + kPanel, layout.filters); ++filter, ++to) {
      Index total = 0, magnitudes = 0;
      for (Index step = 0; step < layout.depth; ++step)
        WG_UNROLL for (int tap = 0; tap < 9; ++tap) {
          const Byte* from = weight.at(0, filter, 2 * step, tap / kTaps, tap % kTaps);
          const int even = signed_weight(from[0], weight.flip);
          const int odd = signed_weight(from[weight.stride[2]], weight.flip);
          to[(9 * step + tap) * width] = Word(odd) << 16 | (even & 0xffff);
          total += even + odd, magnitudes += max(even, -even) + max(odd, -odd);
        }
      packed[filter] = Word(total);
      packed[layout.statistics() + filter] = Word(min(magnitudes, kHeaviest + 1));
    }
  });
}

WG_KERNEL(convolve_integer_tiles) {
  const IntegerConvolution conv(arguments);
  const Window& window = conv.window;
  require(window.kernel.y == kTaps && window.kernel.x == kTaps &&
              window.stride.y * window.stride.x == 1 && window.dilation.y * window.dilation.x == 1,
          "tiles need a plain 3x3 window");
  const Layout layout(conv.y.channels, conv.x.channels);
  const Word* packed = words_in(arguments.operand(), layout.words());
  const Index span = span_of(conv, layout, packed);
  const Index tiles =
      conv.x.batch * ceil_div(conv.height, kOutputs) * ceil_div(conv.width, kOutputs);
  const Index fitting = kMostTransformedWords / (kPoints * kPoints * layout.depth);
  const Grid grid(tiles, max(12, min(kMostTiles, fitting)), layout.filters, 1, 1);
  parallel_for(grid.tasks(), [&](Index task) {
    Block(conv, layout, grid.rows(task)).convolve(packed, grid.columns(task), span);
  });
}

}  // namespace wingrad::WG_ISA
