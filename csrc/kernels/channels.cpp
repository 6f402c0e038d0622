// The passes of batch normalisation: sums by channel, and an affine map by channel.
#include "kernels/doubles.h"
#include "kernels/epilogue.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kRun = 16;

// Reads one vector's column of a run. That walk defeats the hardware's prefetcher, so each load
// fetches for a later run. A run without gaps is fetched in order, which memory serves fastest.
class Column {
 public:
  WG_INLINE Column(const Rows& x, Index row, Index channel)
      : data_(x.data), stride_(x.stride), at_(row * x.stride + channel) {
    const bool has_gaps = x.stride != x.channels;
    const Index runs_ahead = x.channels < 128 ? 4 : 1;
    ahead_ = (row + runs_ahead * kRun) * x.stride + (has_gaps ? channel : channel * kRun);
    ahead_stride_ = has_gaps ? x.stride : kLanes;
  }

  WG_INLINE Vec next(Index count) {
    prefetch_to_l2(address(data_, ahead_));
    const Vec value = load(data_ + at_, count);
    at_ += stride_, ahead_ += ahead_stride_;
    return value;
  }

 private:
  const float* data_;
  Index stride_, at_, ahead_, ahead_stride_;
};

// Calls add(rows, channel, count, first totals, second totals) for short runs of rows, over which
// single precision is enough. Each part of the result is [2][channel].
template <class Add>
void reduce_rows(const Rows& x, const PartialSums& partial, const Add& add) {
  parallel_for(partial.parts, [&](Index part) {
    double* totals = partial.cleared(part);
    const Range rows = share(x.rows, partial.parts, part, kRun);
    for (Index row = rows.begin; row < rows.end; row += kRun)
      for (Index channel = 0; channel < x.channels; channel += kLanes)
        add(Range{row, min(row + kRun, rows.end)}, channel, x.channels - channel, totals + channel,
            totals + x.channels + channel);
  });
}

// By channel. The factor is that of an addend.
struct Affine {
  const float *center, *scale, *shift, *factor = nullptr;
};

// Calls body(first channel, vectors as a constant, the channels in each) for a line's worth at a
// time, and then for what is left.
template <class Body>
WG_INLINE void for_each_line(Range channels, const Body& body) {
  Index c = channels.begin;
  for (; c + kLine <= channels.end; c += kLine)
    body(c, std::integral_constant<int, kLine / kLanes>(), kLanes);
  if (c + kLanes <= channels.end) body(c, std::integral_constant<int, 1>(), kLanes), c += kLanes;
  for (; c < channels.end; c += kLanes) body(c, std::integral_constant<int, 1>(), channels.end - c);
}

template <bool Adds, bool HasFactor>
void map_strip(const Input& x, const Output& y, const Cursor& at, Index length, Affine affine,
               const Epilogue& epilogue) {
  const Vec lower = splat(epilogue.lower), upper = splat(epilogue.upper);
  const Input& residual = epilogue.residual;
  const float* from = x.pixel(at.n, at.y, at.x);
  const float* addend = Adds ? residual.pixel(at.n, at.y, at.x) : nullptr;
  float* to = y.pixel(at.n, at.y, at.x);
  const Index steps[] = {x.x_stride, residual.x_stride, y.x_stride}, channels = y.channels;
  for (Index i = 0; i < length; ++i)
    for_each_line({0, channels}, [&](Index c, auto size, Index count) WG_LAMBDA {
      constexpr int vectors = decltype(size)::value;
      WG_UNROLL for (int vector = 0; vector < vectors; ++vector, c += kLanes) {
        const auto read = [&](const float* values) WG_LAMBDA { return load(values + c, count); };
        const Vec deviation = read(from + i * steps[0]) - read(affine.center);
        Vec value = deviation * read(affine.scale) + read(affine.shift);
        if (Adds)
          value += read(addend + i * steps[1]) * (HasFactor ? read(affine.factor) : splat(1));
        store(to + i * steps[2] + c, clamp(value, lower, upper), count);
      }
    });
}

// Into rows of whole vectors. This and the next fetch as much from `ahead` on as they read.
__attribute__((noinline)) void normalize_block(const float* x, Index stride, Index rows,
                                               Range channels, const Affine& affine, float* z,
                                               Address& ahead) {
  const Index width = round_up(channels.size(), kLanes);
  Address next = ahead;
  for_each_line(channels, [&](Index c, auto size, Index count) WG_LAMBDA {
    constexpr int vectors = decltype(size)::value;
    Vec center[vectors], scale[vectors], shift[vectors];
    WG_UNROLL for (int i = 0; i < vectors; ++i) {
      center[i] = load(affine.center + c + i * kLanes, count);
      scale[i] = load(affine.scale + c + i * kLanes, count);
      shift[i] = load(affine.shift + c + i * kLanes, count);
    }
    float* to = z + (c - channels.begin);
    for (Index row = 0; row < rows; ++row, to += width, next += vectors * sizeof(Vec)) {
      prefetch_to_l2(next);
      WG_UNROLL for (int i = 0; i < vectors; ++i)
          store(to + i * kLanes,
                (load(x + row * stride + c + i * kLanes, count) - center[i]) * scale[i] + shift[i]);
    }
  });
  ahead = next;
}

__attribute__((noinline)) void sum_block(const float* grad, Index grad_stride, const float* x,
                                         Index stride, Index rows, Range channels,
                                         const float* centers, double* sums, double* moments,
                                         Address& ahead) {
  Address next = ahead;
  for_each_line(channels, [&](Index c, auto size, Index count) WG_LAMBDA {
    constexpr int vectors = decltype(size)::value;
    Vec center[vectors], sum[vectors] = {}, moment[vectors] = {};
    WG_UNROLL for (int i = 0; i < vectors; ++i) center[i] = load(centers + c + i * kLanes, count);
    for (Index row = 0; row < rows; ++row, next += vectors * sizeof(Vec)) {
      prefetch_to_l2(next);
      WG_UNROLL for (int i = 0; i < vectors; ++i) {
        const Vec value = load(grad + row * grad_stride + c + i * kLanes, count);
        sum[i] += value;
        moment[i] += value * (load(x + row * stride + c + i * kLanes, count) - center[i]);
      }
    }
    WG_UNROLL for (int i = 0; i < vectors; ++i) {
      add_widened(sums + c + i * kLanes, sum[i], count);
      add_widened(moments + c + i * kLanes, moment[i], count);
    }
  });
  ahead = next;
}

}  // namespace

// The mean and the variance and, if there is a weight, weight / sqrt(variance + eps).
//
// They come from Σ (x - x₀) and Σ (x - x₀)², where x₀ is the first row, so that a large mean
// cancels nothing. Each run is summed about its own first row and then moved to x₀ in double
// precision.
WG_KERNEL(channel_moments) {
  const Rows x = arguments.operand().rows();
  float *mean = arguments.result().floats(x.channels),
        *variance = arguments.result().floats(x.channels);
  const float* weight = arguments.floats_if_any(x.channels);
  const double eps = weight ? arguments.real() : 0;
  float* scale = weight ? arguments.result().floats(x.channels) : nullptr;
  const PartialSums partial(x.rows * x.channels, 2 * x.channels);
  reduce_rows(x, partial,
              [x](Range rows, Index channel, Index count, double* sums, double* squares) WG_LAMBDA {
                Column column(x, rows.begin, channel);
                const Vec origin = column.next(count);
                Vec sum{}, square{};
                for (Index row = rows.begin + 1; row < rows.end; ++row) {
                  const Vec deviation = column.next(count) - origin;
                  sum += deviation;
                  square += deviation * deviation;
                }
                const Vec first = load(x.data + channel, count);
                WG_UNROLL for (int half = 0; half < 2; ++half) {
                  const Doubles shift = widened(origin, half) - widened(first, half);
                  const Doubles own = widened(sum, half), moved = own + double(rows.size()) * shift;
                  add_to_half(sums, half, moved, count);
                  add_to_half(squares, half, widened(square, half) + shift * (own + moved), count);
                }
              });
  const double* totals = partial.totals();
  for (Index c = 0; c < x.channels; ++c) {
    const double offset = totals[c] / x.rows,
                 excess = totals[x.channels + c] / x.rows - offset * offset;
    const double spread = excess < 0 ? 0 : excess;
    mean[c] = float(x.data[c] + offset), variance[c] = float(spread);
    if (weight) scale[c] = float(weight[c] / __builtin_sqrt(spread + eps));
  }
}

// Σ grad and Σ grad * (x - center).
WG_KERNEL(channel_sums) {
  const Rows grad = arguments.operand().rows(), x = arguments.operand().rows_like(grad);
  const float* center = arguments.floats(x.channels);
  float* results[] = {arguments.result().floats(x.channels), arguments.result().floats(x.channels)};
  const PartialSums partial(x.rows * x.channels, 2 * x.channels);
  reduce_rows(grad, partial,
              [=](Range rows, Index channel, Index count, double* sums, double* moments) WG_LAMBDA {
                const Vec middle = load(center + channel, count);
                Column grads(grad, rows.begin, channel), xs(x, rows.begin, channel);
                Vec sum{}, moment{};
                for (Index row = rows.begin; row < rows.end; ++row) {
                  const Vec value = grads.next(count);
                  sum += value;
                  moment += value * (xs.next(count) - middle);
                }
                add_widened(sums, sum, count);
                add_widened(moments, moment, count);
              });
  const double* totals = partial.totals();
  for (float* to : results)
    for (Index c = 0; c < x.channels; ++c) to[c] = float(*totals++);
}

// The same sums, of a gradient that is made on the way: y = formula(z, operands), where z is
// (x - center) * scale + shift. So the norm's result, which an activation's gradient needs, is
// neither kept nor read.
WG_KERNEL(channel_sums_of_formula) {
  const Output y = arguments.result().images();
  const Input x = arguments.operand().images_like(y).read_only();
  const Index channels = y.channels;
  const Affine affine{arguments.floats(channels), arguments.floats(channels),
                      arguments.floats(channels)};
  const Rest rest(arguments, y);
  float* results[] = {arguments.result().floats(channels), arguments.result().floats(channels)};
  const Index width = min(round_up(channels, kLanes), kBlock / kRun);
  const Index height = min(kBlock / width, 2 * kRun);
  const PartialSums partial(y.pixels() * channels, 2 * channels);
  parallel_for(partial.parts, [&](Index part) {
    double* const totals = partial.cleared(part);
    Evaluator evaluator(rest.formula);
    alignas(64) float z[kBlock];
    for_each_strip(y, share(y.pixels(), partial.parts, part), height, [&](Cursor at, Index length) {
      const float *from = x.pixel(at.n, at.y, at.x), *to = y.pixel(at.n, at.y, at.x);
      // Each step fetches one array of the next strip. The gradient mostly takes an operand's
      // place.
      Address next_x = address(from, length * x.x_stride),
              next_y = address(to, length * y.x_stride);
      for (Index c = 0; c < channels; c += width) {
        const Range some{c, min(c + width, channels)};
        normalize_block(from, x.x_stride, length, some, affine, z, next_y);
        rest.evaluate(evaluator, z, round_up(some.size(), kLanes), y, at.n, at.y,
                      {at.x, at.x + length}, some);
        sum_block(to, y.x_stride, from, x.x_stride, length, some, affine.center, totals,
                  totals + channels, next_x);
      }
    });
  });
  const double* totals = partial.totals();
  for (float* to : results)
    for (Index c = 0; c < channels; ++c) to[c] = float(*totals++);
}

// (x - center) * scale + bias + residual * factor, through the rest of the epilogue.
WG_KERNEL(channel_affine) {
  const Output y = arguments.result().images();
  const Input x = arguments.operand().images_like(y).read_only();
  const float *center = arguments.floats(y.channels), *scale = arguments.floats(y.channels);
  const float* factor = arguments.floats_if_any(y.channels);
  const EpilogueRecord record(arguments, y);
  const Epilogue& epilogue = record.epilogue;
  require(epilogue.bias, "an argument is missing");
  const Affine affine{center, scale, epilogue.bias, factor};
  const auto apply = !epilogue.residual.data ? map_strip<false, false>
                     : factor                ? map_strip<true, true>
                                             : map_strip<true, false>;
  // A formula leaves memory idle. In short strips, the hardware fetches the next one meanwhile.
  const Index longest = ceil_div(epilogue.rest ? kBlock / 4 : 4 * kBlock, y.channels);
  parallel_ranges(y.pixels(), y.channels, 1, [&](Range pixels) {
    for_each_strip(y, pixels, longest, [&](const Cursor& at, Index length) WG_LAMBDA {
      apply(x, y, at, length, affine, epilogue);
      epilogue.finish(y, at.n, at.y, {at.x, at.x + length}, {0, y.channels});
    });
  });
}

}  // namespace wingrad::WG_ISA
