#include "kernels/microkernel.h"

#include "kernels/epilogue.h"

namespace wingrad::WG_ISA {
namespace {

// Narrow vectors leave too few free issue slots to prefetch and count at every step.
constexpr int kStepsPerLook = kLanes == 16 ? 1 : 4;

template <int Rows, int Vectors>
struct Sums {
  Vec at[Rows][Vectors];

  WG_INLINE Sums() {
    each([&](int row, int vector) WG_LAMBDA { at[row][vector] = Vec{}; });
  }

  template <class Body>
  static WG_INLINE void each(const Body& body) {
    WG_UNROLL for (int row = 0; row < Rows; ++row) {
      WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) body(row, vector);
    }
  }

  // Adds `depth` steps, where element(row, k) reads A, and moves `b` past them.
  template <class Element, class Look>
  WG_INLINE void add(Index depth, const Element& element, const float*& b, const Look& look) {
    const auto step = [&](Index k) WG_LAMBDA {
      Vec panel_row[Vectors];
      WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) panel_row[vector] =
          load(b + vector * kLanes);
      WG_UNROLL for (int row = 0; row < Rows; ++row) {
        const Vec factor = splat(element(row, k));
        WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) at[row][vector] +=
            factor * panel_row[vector];
      }
      b += Vectors * kLanes;
    };
    Index k = 0;
    for (; k + kStepsPerLook <= depth; k += kStepsPerLook) {
      look();
      WG_UNROLL for (int i = 0; i < kStepsPerLook; ++i) step(k + i);
    }
    for (; k < depth; ++k) step(k);
  }
};

template <int Lines>
WG_INLINE void look_at(Lookahead& ahead) {
  WG_UNROLL for (int line = 0; line < Lines; ++line) prefetch_to_l2(ahead.next + 64 * line);
  ahead.next += ahead.stride * kStepsPerLook;
}

template <int Rows, int Vectors, Index RowStride, Index DepthStride>
WG_INLINE void dense_rows(const DenseProduct& product, Index first, Lookahead& next_a,
                          Lookahead& next_b, Lookahead& errand) {
  const float *a = product.a + first * RowStride, *b = product.b;
  float* c = product.c + first * kPanel;
  Sums<Rows, Vectors> sums;
  sums.add(
      product.depth,
      [&](int row, Index k) WG_LAMBDA { return a[row * RowStride + k * DepthStride]; }, b,
      [&]() WG_LAMBDA { look_at<1>(next_a), look_at<2>(next_b), look_at<1>(errand); });
  // Adding a block's sum, rather than going on from the total, keeps the rounding error low.
  if (product.accumulate)
    sums.each([&](int row, int vector)
                  WG_LAMBDA { sums.at[row][vector] += load(c + row * kPanel + vector * kLanes); });
  sums.each([&](int row, int vector)
                WG_LAMBDA { store(c + row * kPanel + vector * kLanes, sums.at[row][vector]); });
}

template <int Rows, int Vectors>
WG_INLINE void gathered_rows(const GatheredProduct& product, Index first, Lookahead& next_b) {
  const Index column = product.columns.begin;
  WG_UNROLL for (int row = 0; row < Rows; ++row) {
    WG_UNROLL for (int line = 0; line < Vectors * kLanes; line += kLine) {
      prefetch_to_write(address(product.y[first + row], column + line));
      if (product.addend) prefetch(address(product.addend[first + row], column + line));
      if (product.gate) prefetch(address(product.gate[first + row], column + line));
    }
  }
  const float* b = product.b;
  Sums<Rows, Vectors> sums;
  for (Index segment = 0; segment < product.segments; ++segment) {
    const float* a[Rows];
    WG_UNROLL for (int row = 0; row < Rows; ++row) a[row] =
        product.a[segment * product.a_stride + first + row] + product.a_offset;
    sums.add(
        product.length, [&](int row, Index k) WG_LAMBDA { return a[row][k]; }, b,
        [&]() WG_LAMBDA { look_at<1>(next_b); });
  }

  const Index tail = product.columns.size() - (Vectors - 1) * kLanes;
  const auto count = [&](int vector) WG_LAMBDA { return vector + 1 < Vectors ? kLanes : tail; };
  if (const float* bias = product.bias)
    sums.each([&](int row, int vector) WG_LAMBDA {
      sums.at[row][vector] += load(bias + column + vector * kLanes, count(vector));
    });
  if (const float* const* addend = product.addend)
    sums.each([&](int row, int vector) WG_LAMBDA {
      sums.at[row][vector] += load(addend[first + row] + column + vector * kLanes, count(vector));
    });
  const Vec lower = splat(product.lower), upper = splat(product.upper);
  sums.each([&](int row, int vector)
                WG_LAMBDA { sums.at[row][vector] = clamp(sums.at[row][vector], lower, upper); });
  if (const float* const* gate = product.gate)
    sums.each([&](int row, int vector) WG_LAMBDA {
      const Vec open = load(gate[first + row] + column + vector * kLanes, count(vector));
      sums.at[row][vector] = gated(sums.at[row][vector], open);
    });
  WG_UNROLL for (int row = 0; row < Rows; ++row) {
    float* y = product.y[first + row] + column;
    WG_UNROLL for (int vector = 0; vector < Vectors; ++vector)
        store(y + vector * kLanes, sums.at[row][vector], count(vector));
  }
}

// Calls group(rows, vectors, first row) for each group of rows, the first two as constants.
template <class Group>
WG_INLINE void for_each_row_group(Index rows, Index vectors, const Group& group) {
  with_constant<kVectors>(vectors, [&](auto width) WG_LAMBDA {
    Index first = 0;
    for (; first + kRows <= rows; first += kRows)
      group(std::integral_constant<int, kRows>(), width, first);
    if (first < rows)
      with_constant<kRows - 1>(rows - first,
                               [&](auto rest) WG_LAMBDA { group(rest, width, first); });
  });
}

template <Index RowStride, Index DepthStride>
WG_INLINE void multiply_dense(const DenseProduct& product) {
  Lookahead next_a = product.next_a, next_b = product.next_b, errand = product.errand;
  for_each_row_group(
      product.rows, product.vectors, [&](auto rows, auto vectors, Index first) WG_LAMBDA {
        dense_rows<rows, vectors, RowStride, DepthStride>(product, first, next_a, next_b, errand);
      });
}

}  // namespace

void multiply_by_rows(const DenseProduct& product) { multiply_dense<kBlockDepth, 1>(product); }

void multiply_transposed(const DenseProduct& product) {
  multiply_dense<1, kTransposedStride>(product);
}

void multiply_gathered(const GatheredProduct& product) {
  Lookahead next_b = product.next_b;
  const Index vectors = ceil_div(product.columns.size(), kLanes);
  for_each_row_group(product.rows, vectors, [&](auto rows, auto width, Index first) WG_LAMBDA {
    gathered_rows<rows, width>(product, first, next_b);
  });
}

}  // namespace wingrad::WG_ISA
