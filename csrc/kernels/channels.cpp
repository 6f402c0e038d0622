// The passes of batch normalisation: sums by channel, and an affine map by channel.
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
                const WideVec shift = widen(origin) - widen(load(x.data + channel, count));
                const WideVec moved = widen(sum) + double(rows.size()) * shift;
                add_to(sums, moved, count);
                add_to(squares, widen(square) + shift * (widen(sum) + moved), count);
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
                add_to(sums, widen(sum), count);
                add_to(moments, widen(moment), count);
              });
  const double* totals = partial.totals();
  for (float* to : results)
    for (Index c = 0; c < x.channels; ++c) to[c] = float(*totals++);
}

// (x - center) * scale + bias + residual * factor, through the rest of the epilogue.
WG_KERNEL(channel_affine) {
  const Output y = arguments.result().images();
  const Input x = arguments.operand().images_like(y).read_only();
  const float *center = arguments.floats(y.channels), *scale = arguments.floats(y.channels);
  const float* factor = arguments.floats_if_any(y.channels);
  const EpilogueRecord record(arguments, y);
  require(record.epilogue.bias, "an argument is missing");
  parallel_ranges(y.pixels(), y.channels, 1, [=, epilogue = record.epilogue](Range pixels) {
    const Vec lower = splat(epilogue.lower), upper = splat(epilogue.upper);
    const Input& residual = epilogue.residual;
    for_each_strip(y, pixels, [&](const Cursor& at, Index length) WG_LAMBDA {
      for (Index column = at.x; column < at.x + length; ++column) {
        const float* from = x.pixel(at.n, at.y, column);
        const float* addend = residual.data ? residual.pixel(at.n, at.y, column) : nullptr;
        float* to = y.pixel(at.n, at.y, column);
        for (Index c = 0; c < y.channels; c += kLanes) {
          const Index count = y.channels - c;
          const Vec deviation = load(from + c, count) - load(center + c, count);
          Vec value = deviation * load(scale + c, count) + load(epilogue.bias + c, count);
          if (addend)
            value += load(addend + c, count) * (factor ? load(factor + c, count) : splat(1));
          store(to + c, clamp(value, lower, upper), count);
        }
      }
      epilogue.finish(y, at.n, at.y, {at.x, at.x + length}, {0, y.channels});
    });
  });
}

}  // namespace wingrad::WG_ISA
