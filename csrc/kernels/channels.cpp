// The passes of batch normalisation: sums by channel, and an affine map by channel.
#include "kernels/common.h"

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
void reduce_rows(const Rows& x, PartialSums partial, const Add& add) {
  parallel_for(partial.parts, [&](Index part) {
    double* totals = partial.data + part * 2 * x.channels;
    for (Index i = 0; i < 2 * x.channels; ++i) totals[i] = 0;
    const Range rows = share(x.rows, partial.parts, part, kRun);
    for (Index row = rows.begin; row < rows.end; row += kRun)
      for (Index channel = 0; channel < x.channels; channel += kLanes)
        add(Range{row, min(row + kRun, rows.end)}, channel, x.channels - channel, totals + channel,
            totals + x.channels + channel);
  });
}

}  // namespace

// Σ (x - x₀) and Σ (x - x₀)², where x₀ is the first row, so that a large mean cancels nothing.
// Each run is summed about its own first row and then moved to x₀ in double precision.
void channel_moments(const Rows& x, PartialSums partial) {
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
}

// Σ grad and, if there is an x, Σ grad * (x - center).
void channel_sums(const Rows& grad, const Rows& x, const float* center, PartialSums partial) {
  reduce_rows(grad, partial,
              [=](Range rows, Index channel, Index count, double* sums, double* moments) WG_LAMBDA {
                const Vec middle = x.data ? load(center + channel, count) : Vec{};
                Column grads(grad, rows.begin, channel), xs(x, rows.begin, channel);
                Vec sum{}, moment{};
                for (Index row = rows.begin; row < rows.end; ++row) {
                  const Vec value = grads.next(count);
                  sum += value;
                  if (x.data) moment += value * (xs.next(count) - middle);
                }
                add_to(sums, widen(sum), count);
                add_to(moments, widen(moment), count);
              });
}

void channel_affine(const ChannelAffine& shared) {
  parallel_ranges(shared.x.rows, shared.x.channels, 1, [&](Range rows) {
    const ChannelAffine map = shared;  // a local copy stays in registers across stores
    const SplitActivation activation(map.activation);
    const Vec lower = splat(activation.lower), upper = splat(activation.upper);
    const Index channels = map.x.channels;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float *x = map.x.row(row), *addend = map.addend.data ? map.addend.row(row) : nullptr;
      float* y = map.y + row * map.y_stride;
      for (Index c = 0; c < channels; c += kLanes) {
        const Index count = channels - c;
        const Vec deviation = load(x + c, count) - load(map.center + c, count);
        Vec value = deviation * load(map.scale + c, count) + load(map.shift + c, count);
        if (addend)
          value += load(addend + c, count) * (map.factor ? load(map.factor + c, count) : splat(1));
        store(y + c, clamp(value, lower, upper), count);
      }
      activation.finish(y, channels);
    }
  });
}

}  // namespace wingrad::WG_ISA
