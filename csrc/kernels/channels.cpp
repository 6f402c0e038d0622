// The passes of batch normalisation: sums by channel, and an affine map by channel.
#include "kernels/common.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kRun = 16;

// The walk down a run's columns defeats the hardware's prefetcher, so each load fetches for later.
WG_INLINE Vec load_ahead(const Rows& x, Index row, Index channel, Index count) {
  const Index ahead = x.channels < 128 ? 4 * kRun : kRun;
  prefetch_to_l2(address(x.row(row), ahead * x.stride + channel));
  return load(x.row(row) + channel, count);
}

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
                const Vec origin = load_ahead(x, rows.begin, channel, count);
                Vec sum{}, square{};
                for (Index row = rows.begin + 1; row < rows.end; ++row) {
                  const Vec deviation = load_ahead(x, row, channel, count) - origin;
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
                Vec sum{}, moment{};
                for (Index row = rows.begin; row < rows.end; ++row) {
                  const Vec value = load_ahead(grad, row, channel, count);
                  sum += value;
                  if (x.data) moment += value * (load_ahead(x, row, channel, count) - middle);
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
