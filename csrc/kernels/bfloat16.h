// Matrix products whose factors are rounded to bfloat16, and whose sums are float32.
//
// A lane holds two factors, and one instruction adds both their products. Of n terms, term k shares
// its lane with term k + ⌈n / 2⌉, so rounding takes two whole vectors to one, however an operand
// lies. Operands are rounded a chunk at a time, as they are used. No packed weight or launch record
// thus depends on the precision.
#pragma once

#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

// Whether the user has allowed it, the processor can, and a product is large enough to repay the
// rounding.
bool rounding_pays(Index rows, Index columns, Index depth);
// Each segment of a row of A is rounded in whole vectors.
constexpr Index kShortestRoundedSegment = 16;

// Rounds `depth` rows of `width` floats, in whole vectors, to half as many. `to` may be `from`.
void round_rows(const float* from, float* to, Index depth, Index width, Index stride);

// For operands from round_rows. The product's depth counts their rows.
struct Rounded {};
void multiply_transposed(const DenseProduct& product, Rounded);

// One chunk of some rows of A, rounded once for all the panels that they will meet.
class RoundedRows {
 public:
  static constexpr Index kStride = unaliased(kChunkDepth + kLanes);
  static constexpr Index scratch_size(Index rows) { return kChunkDepth * kPanel + rows * kStride; }

  // Reads only A and the number of rows.
  RoundedRows(const GatheredProduct& product, float* scratch);

  // As multiply_gathered.
  void multiply(const GatheredProduct& product) const;

 private:
  float *const panel_, *const rows_;
};

// For a Destination.
WG_INLINE void multiply_gathered(const GatheredProduct& product, const RoundedRows* rows) {
  rows->multiply(product);
}

}  // namespace wingrad::WG_ISA
