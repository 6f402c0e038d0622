#include "kernels/microkernel.h"

#include "kernels/sums.h"

namespace wingrad::WG_ISA {
namespace {

template <int Lines>
WG_INLINE void look_at(Lookahead& ahead) {
  ahead.fetch<Lines>(kStepsPerLook);
}

template <int Rows, int Vectors, Index RowStride, Index DepthStride>
WG_INLINE void dense_rows(const DenseProduct& product, Index first, Lookahead& next_a,
                          Lookahead& next_b, Lookahead& pixels_ahead) {
  const float *a = product.a + first * RowStride, *b = product.b;
  float* c = product.c + first * kPanel;
  Sums<Rows, Vectors> sums;
  sums.add(
      product.depth,
      [&](int row, Index k) WG_LAMBDA { return a[row * RowStride + k * DepthStride]; }, b,
      [&]() WG_LAMBDA { look_at<1>(next_a), look_at<2>(next_b), look_at<1>(pixels_ahead); });
  sums.put(c, 0, product.accumulate);
}

template <int Rows, int Vectors>
WG_INLINE void gathered_rows(const GatheredProduct& product, Index first, Lookahead& next_b,
                             Lookahead& pixels_ahead) {
  fetch_outputs<Rows, Vectors>(product, first);
  if (product.unpacked_b) product.unpacked_b->fetch();
  const float* b = product.b;
  Sums<Rows, Vectors> sums;
  for (Index segment = 0; segment < product.segments; ++segment) {
    const float* a[Rows];
    WG_UNROLL for (int row = 0; row < Rows; ++row) a[row] =
        product.a[segment * product.a_stride + first + row] + product.a_offset;
    sums.add(
        product.length, [&](int row, Index k) WG_LAMBDA { return a[row][k]; }, b,
        [&]() WG_LAMBDA { look_at<1>(next_b), look_at<2>(pixels_ahead); });
  }
  finish(sums, product, first);
}

template <Index RowStride, Index DepthStride>
WG_INLINE void multiply_dense(const DenseProduct& product) {
  Lookahead next_a = product.next_a, next_b = product.next_b, pixels_ahead = product.pixels_ahead;
  for_each_row_group(product.rows, product.vectors,
                     [&](auto rows, auto vectors, Index first) WG_LAMBDA {
                       dense_rows<rows, vectors, RowStride, DepthStride>(product, first, next_a,
                                                                         next_b, pixels_ahead);
                     });
}

}  // namespace

void multiply_by_rows(const DenseProduct& product) { multiply_dense<kBlockDepth, 1>(product); }

void multiply_transposed(const DenseProduct& product) {
  multiply_dense<1, kTransposedStride>(product);
}

void multiply_gathered(const GatheredProduct& product) {
  Lookahead next_b = product.next_b, pixels_ahead = product.pixels_ahead;
  const Index vectors = ceil_div(product.columns.size(), kLanes);
  for_each_row_group(product.rows, vectors, [&](auto rows, auto width, Index first) WG_LAMBDA {
    gathered_rows<rows, width>(product, first, next_b, pixels_ahead);
  });
}

}  // namespace wingrad::WG_ISA
