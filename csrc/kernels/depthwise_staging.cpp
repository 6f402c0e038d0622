#include "kernels/depthwise_staging.h"

#include "kernels/sums.h"

namespace wingrad::WG_ISA {
namespace {

template <int Rows, int Vectors>
WG_INLINE void expand_pixels(const Arrivals& pixels, Index first, Index offset, Index depth,
                             const float* weights, const float* bias, const Epilogue& epilogue) {
  const float* x[Rows];
  WG_UNROLL for (int row = 0; row < Rows; ++row) x[row] = pixels.from[first + row];
  WG_UNROLL for (int row = 0; row < Rows; ++row) prefetch_to_write(address(pixels.to[first + row], offset));
  Sums<Rows, Vectors> sums;
  sums.each([&](int row, int vector)
                WG_LAMBDA { sums.at[row][vector] = load(bias + vector * kLanes); });
  // `Sums::add` unrolls, and with sums that do not start at zero GCC then spills some.
  Index k = 0;
  do {
    sums.each([&](int row, int vector) WG_LAMBDA {
      sums.at[row][vector] += splat(x[row][k]) * load(weights + vector * kLanes);
    });
    weights += Vectors * kLanes;
  } while (++k < depth);
  if (epilogue.lower != -kInfinity || epilogue.upper != kInfinity) {
    const Vec lower = splat(epilogue.lower), upper = splat(epilogue.upper);
    sums.each([&](int row, int vector)
                  WG_LAMBDA { sums.at[row][vector] = clamp(sums.at[row][vector], lower, upper); });
  }
  WG_UNROLL for (int row = 0; row < Rows; ++row) {
    float* to = pixels.to[first + row] + offset;
    WG_UNROLL for (int vector = 0; vector < Vectors; ++vector)
        store(to + vector * kLanes, sums.at[row][vector]);
  }
}

}  // namespace

void expand_slice(Arrivals pixels, Index offset, const Expansion& expansion, Index depth,
                  Range channels) {
  alignas(64) float bias[kSlice] = {};
  copy_floats(expansion.epilogue.bias + channels.begin, bias, channels.size());
  const float* weights = expansion.weights + channels.begin * depth;
  // Each group of rows fetches its share of the next panel.
  Address next = address(weights, kSlice * depth);
  const Index lines = ceil_div(kSlice * depth / kLine, max(1, pixels.count / kRows));
  with_constant<kVectors>(ceil_div(channels.size(), kLanes), [&](auto vectors) WG_LAMBDA {
    for (Index first = 0, rows; first < pixels.count; first += rows) {
      // A last group of one or two rows would wait for its own sums.
      const Index left = pixels.count - first;
      rows = left >= 2 * kRows ? kRows : left > kRows ? (left + 1) / 2 : left;
      for (Index line = 0; line < lines; ++line, next += 64) prefetch_to_l2(next);
      with_constant<kRows>(rows, [&](auto count) WG_LAMBDA {
        expand_pixels<count, vectors>(pixels, first, offset, depth, weights, bias,
                                      expansion.epilogue);
      });
    }
  });
}

void copy_slice(Arrivals pixels, Index offset, const Groups& groups, Index inputs, Range channels) {
  if (groups.inputs == groups.outputs && channels.size() == kSlice) {
    for (Index i = 0; i < pixels.count; ++i)
      copy_floats(pixels.from[i] + channels.begin, pixels.to[i] + offset, kSlice);
    return;
  }
  const auto input_of = [&](Index c) {
    return c / groups.outputs * groups.inputs + c % groups.inputs;
  };
  for (Index c = channels.begin; c < channels.end; c += kLanes, offset += kLanes) {
    const Index first = input_of(c);
    IntVec lanes;
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = input_of(c + lane) - first;
    for (Index i = 0; i < pixels.count; ++i)
      store(pixels.to[i] + offset, permuted(load(pixels.from[i] + first, inputs - first), lanes));
  }
}

}  // namespace wingrad::WG_ISA
