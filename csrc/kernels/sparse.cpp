#include "kernels/sparse.h"

#include "kernels/sums.h"

namespace wingrad::WG_ISA {
namespace {

constexpr int kStripVectors = kStrip / kLanes;

WG_INLINE Vec load_from_strip(const float* b, Index panel_stride, int vector) {
  return load(b + vector / kVectors * panel_stride + vector % kVectors * kLanes);
}

// element(row, k) reads A.
template <int Rows, class Element, class Look>
WG_INLINE void add_nonzeros(Sums<Rows, kStripVectors>& sums, const Sparsity& sparsity, Index first,
                            const Element& element, const float* b, const Look& look) {
  Word words[Rows];
  WG_UNROLL for (int row = 0; row < Rows; ++row) words[row] =
      sparsity.words[first + row] | sparsity.forced;
  // One row alone waits for loads, and two wait for multipliers, so complements overlap well.
  constexpr int kOrder[3][7] = {
      {0b1}, {0b11, 0b10, 0b01}, {0b111, 0b010, 0b101, 0b100, 0b011, 0b001, 0b110}};
  WG_UNROLL for (int turn = 0; turn < (1 << Rows) - 1; ++turn) {
    const int subset = kOrder[Rows - 1][turn];
    look();
    Word steps = ~Word();
    WG_UNROLL for (int row = 0; row < Rows; ++row) steps &=
        subset >> row & 1 ? words[row] : ~words[row];
    for (; steps; steps &= steps - 1) {
      const std::size_t k = unsigned(__builtin_ctzll(steps));
      Vec strip_row[kStripVectors];
      const float* from = b + k * kPanel;
      WG_UNROLL for (int vector = 0; vector < kStripVectors; ++vector) {
        if (vector % kVectors == 0) from = pinned(from + (vector ? sparsity.b_panel_stride : 0));
        strip_row[vector] = load(from + vector % kVectors * kLanes);
      }
      WG_UNROLL for (int row = 0; row < Rows; ++row) if (subset >> row & 1) {
        const Vec factor = splat(element(row, k));
        WG_UNROLL for (int vector = 0; vector < kStripVectors; ++vector) sums.at[row][vector] +=
            factor * strip_row[vector];
      }
    }
  }
}

template <class Group>
WG_INLINE void for_each_sparse_group(Index rows, const Group& group) {
  for (Index first = 0; first < rows; first += kSparseRows)
    with_constant<kSparseRows>(rows - first, [&](auto count) WG_LAMBDA { group(count, first); });
}

}  // namespace

Sparsity::Sparsity(const Word* words, const float* b, Index depth, Index panel_stride)
    : words(words), b_panel_stride(panel_stride) {
  FiniteCheck checks[kStripVectors];
  for (Index k = 0; k < depth; ++k)
    WG_UNROLL for (int vector = 0; vector < kStripVectors; ++vector) checks[vector].see(
        load_from_strip(b + k * kPanel, panel_stride, vector));
  for (int vector = 1; vector < kStripVectors; ++vector) checks[0].see(checks[vector].poison);
  forced = checks[0].passed() ? 0 : ~Word() >> (kWordBits - depth);
}

void nonzeros_of_columns(const float* a, Index rows, Index depth, Word* words) {
  for (Index row = 0; row < rows; row += kLanes) {
    IntVec halves[2] = {};
    for (int half = 0; half < 2; ++half)
      for (Index k = 32 * half; k < min(depth, 32 * half + 32); ++k)
        halves[half] |= (load(a + k * kTransposedStride + row) != 0) & std::int32_t(1u << k % 32);
    for (Index lane = 0; lane < min(kLanes, rows - row); ++lane)
      words[row + lane] = std::uint32_t(halves[0][lane]) | Word(halves[1][lane]) << 32;
  }
}

namespace {

// A row takes a few dozen steps, so all that it does beside them counts.
template <class End>
__attribute__((noinline)) void multiply_rows(const GatheredProduct& shared,
                                             const Sparsity sparsity) {
  const GatheredProduct product = shared;  // a local copy stays in registers across stores
  const RowFinisher<End, kStripVectors> finisher(product);
  Lookahead next_b = product.next_b;
  const auto look = [&]() WG_LAMBDA {
    WG_UNROLL for (int panel = 1; panel < kStrip / kPanel; ++panel) Lookahead(next_b)
        .skip(panel * sparsity.b_panel_stride * sizeof(float))
        .fetch<kSparseLines>();
    next_b.fetch<kSparseLines>();
  };
  for_each_sparse_group(product.rows, [&](auto rows, Index first) WG_LAMBDA {
    for (int row = 0; row < rows && End::finishes; ++row)
      finisher.fetch(finisher.target_of(product, first + row));
    const float* a[rows];
    for (int row = 0; row < rows; ++row) a[row] = pinned(product.a[first + row] + product.a_offset);
    if (kSparseRows == 1 && first + 2 < product.rows)
      WG_UNROLL for (Index k = 0; k < kWordBits; k += kLine)
          prefetch(address(product.a[first + 2], product.a_offset + k));
    Sums<rows, kStripVectors> sums;
    add_nonzeros(
        sums, sparsity, first, [&](int row, Index k) WG_LAMBDA { return a[row][k]; }, product.b,
        look);
    constexpr int kCount = rows;
    WG_UNROLL for (int row = 0; row < kCount; ++row) finisher.finish(
        finisher.target_of(product, first + row), [&](int i) WG_LAMBDA { return sums.at[row][i]; });
  });
}

}  // namespace

void multiply_gathered(const GatheredProduct& product, Sparsity sparsity) {
  with_ending(product, [&](auto end) { multiply_rows<decltype(end)>(product, sparsity); });
}

void multiply_transposed(const DenseProduct& product, Sparsity sparsity, Index c_panel_stride) {
  Lookahead next_a = product.next_a, pixels_ahead = product.pixels_ahead;
  for_each_sparse_group(product.rows, [&](auto rows, Index first) WG_LAMBDA {
    const float* a = product.a + first;
    Sums<rows, kStripVectors> sums;
    add_nonzeros(
        sums, sparsity, first,
        [&](int row, Index k) WG_LAMBDA { return a[k * kTransposedStride + row]; }, product.b,
        [&]() WG_LAMBDA { next_a.fetch<2>(), pixels_ahead.fetch<3>(); });
    sums.put(product.c + first * kPanel, c_panel_stride, product.accumulate);
  });
}

}  // namespace wingrad::WG_ISA
