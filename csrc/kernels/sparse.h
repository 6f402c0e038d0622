// Matrix products that skip the zeros of A, of which a ReLU leaves about half.
//
// A word of bits tells which of 64 elements in a row of A are not zero. A few rows go together. For
// each subset of them, one loop takes the steps at which exactly those rows are not zero. So no
// loop has a branch in its body, and each row of B is still loaded only once, from L1.
//
// 0 times infinity is NaN, so nothing is skipped where B is not finite.
#pragma once

#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

using Word = std::uint64_t;
constexpr Index kWordBits = 64;

// These products take B in strips of whole panels.
constexpr Index kStrip = 64;
constexpr int kSparseRows = kLanes == 16 ? 3 : 1;
constexpr int kSubsets = (1 << kSparseRows) - 1;

constexpr int kSparseLines = kLanes == 16 ? 3 : 1;  // prefetched of each panel, at each step

// The steps over which a sparse product spreads its prefetches.
constexpr Index sparse_steps_of(Index rows) { return ceil_div(rows, kSparseRows) * kSubsets; }

// For up to kWordBits adjacent floats.
WG_INLINE Word nonzeros_of(const float* values, Index count) {
  Word word = 0;
  for (Index i = 0; i < count; i += kLanes)
    word |= Word(nonzero_lanes(load(values + i, count - i))) << i;
  return word;
}

// Judged by a sample of A, which is runs of `length` floats that start at run(i).
template <class Run>
bool skipping_pays(Index runs, Index length, Index columns, bool could_pair, const Run& run) {
  // Narrow vectors spend more on finding an element than on multiplying it.
  constexpr Index kDensestPercent = kLanes == 16 ? 83 : kLanes == 8 ? 63 : 0, kSamples = 13;
  constexpr Index kSearch = kLanes == 16 ? 24 : 8, kGainOfPairs = 6;  // in the same unit
  if (length < kWordBits || columns < kStrip || !kDensestPercent) return false;
  Index nonzeros = 0;
  for (Index i = 0; i < kSamples; ++i) {
    const float* values = run((2 * i + 1) * runs / (2 * kSamples));
    nonzeros +=
        __builtin_popcountll(nonzeros_of(values + i % (length / kWordBits) * kWordBits, kWordBits));
  }
  // The search for zeros is shared among the strips.
  const Index densest = kDensestPercent - kSearch * kStrip / columns - could_pair * kGainOfPairs;
  return 100 * nonzeros < densest * kSamples * kWordBits;
}

// For each of `rows` columns of [k][kTransposedStride], which are the rows of A.
void nonzeros_of_columns(const float* a, Index rows, Index depth, Word* words);

struct Sparsity {
  const Word* words;     // [row]
  Index b_panel_stride;  // between the panels of a strip
  Word forced;           // the steps that no row may skip

  // For a strip that is known to be finite.
  Sparsity(const Word* words, Index b_panel_stride)
      : words(words), b_panel_stride(b_panel_stride), forced(0) {}
  // Looks through the strip, which also brings it into L1.
  Sparsity(const Word* words, const float* b, Index depth, Index b_panel_stride);
};

// As their dense namesakes, for one strip and a depth of at most kWordBits.
void multiply_gathered(const GatheredProduct& product, Sparsity sparsity);
void multiply_transposed(const DenseProduct& product, Sparsity sparsity, Index c_panel_stride);

}  // namespace wingrad::WG_ISA
