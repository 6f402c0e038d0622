#include "kernels/depthwise_staging.h"

#include <new>

#include "kernels/sums.h"

namespace wingrad::WG_ISA {
namespace {

template <int Rows, int Vectors>
WG_INLINE void expand_pixels(const Arrivals& pixels, Index first, Index offset, Index depth,
                             const float* weights, const float* bias, const Epilogue& epilogue) {
  const float* x[Rows];
  WG_UNROLL for (int row = 0; row < Rows; ++row) x[row] = pixels.from[first + row];
  WG_UNROLL for (int row = 0; row < Rows; ++row)
      prefetch_to_write(address(pixels.to[first + row], offset));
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

void expand_plainly(Arrivals pixels, Index offset, Index depth, const float* weights,
                    const float* bias, const Epilogue& epilogue, Range channels) {
  // Each group of rows fetches its share of the next panel.
  Address next = address(weights, kSlice * depth);
  const Index lines = ceil_div(kSlice * depth / kLine, max(1, pixels.count / kRows));
  with_constant<kVectors>(ceil_div(channels.size(), kLanes), [&](auto vectors) WG_LAMBDA {
    for_each_group(pixels.count, [&](auto rows, Index first) WG_LAMBDA {
      for (Index line = 0; line < lines; ++line, next += 64) prefetch_to_l2(next);
      expand_pixels<rows, vectors>(pixels, first, offset, depth, weights, bias, epilogue);
    });
  });
}

bool pairs_pay(Index pixels, Index depth, Index channels) {
  const Grid whole = BalancedRows::grid(max(1, pixels), channels, 8 * thread_count());
  return whole.tasks() == 1 && depth <= kChunkDepth && pairing_pays(whole, depth, true);
}

}  // namespace

Expander::Expander(const Depthwise& conv, Arrivals pixels, Index channels, float* scratch)
    : expansion_(*conv.expansion),
      pixels_(pixels),
      depth_(conv.x.channels),
      outputs_(conv.y.channels),
      pairs_(expansion_.surveys && pairs_pay(pixels.count, depth_, channels)) {
  if (pairs_) new (&balanced_) BalancedRows(product(), surveys().typical_size(0), scratch);
}

GatheredProduct Expander::product() const {
  GatheredProduct product{pixels_.from, pixels_.count, 0, 1, depth_};
  product.y = pixels_.to, product.rows = pixels_.count;
  product.lower = expansion_.epilogue.lower, product.upper = expansion_.epilogue.upper;
  return product;
}

void Expander::expand_slice(Range channels, Index offset, const float* bias) {
  const float* weights = expansion_.weights + channels.begin * depth_;
  if (!pairs_ || channels.size() < kSlice)
    return expand_plainly(pixels_, offset, depth_, weights, bias + offset, expansion_.epilogue,
                          channels);
  GatheredProduct slice = product();
  slice.b = weights, slice.bias = bias, slice.columns = {offset, offset + kSlice};
  slice.next_b = Lookahead(address(weights, kSlice * depth_), kSlice * depth_,
                           steps_of(slice.rows, depth_), 1);
  balanced_.multiply(slice, *surveys().at(0, channels.begin / kSlice));
}

void copy_slice(Arrivals pixels, Index offset, const Groups& groups, Index inputs, Range channels) {
  if (groups.inputs == groups.outputs && channels.size() == kSlice) {
    for (Index i = 0; i < pixels.count; ++i)
      copy_floats(pixels.from[i] + channels.begin, pixels.to[i] + offset, kSlice);
    return;
  }
  for (Index c = channels.begin; c < channels.end; c += kLanes, offset += kLanes) {
    const Index first = groups.input_of(c);
    const IntVec lanes = groups.input_lanes(c);
    for (Index i = 0; i < pixels.count; ++i)
      store(pixels.to[i] + offset, permuted(load(pixels.from[i] + first, inputs - first), lanes));
  }
}

}  // namespace wingrad::WG_ISA
