// Rows of a matrix that are all zeros, which a product can leave out.
//
// Gradients have many: no gradient reaches the padding of a batch of sentences, and in a
// classifier's last layer it reaches only one token of each sample.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

WG_INLINE Index number_of(const Pixels& rows, Index i) {
  return rows.numbers ? rows.numbers[i] : i;
}

// Whether a sample of the rows has enough blank ones to repay a search.
bool has_blank_rows(const Rows& matrix);

bool is_finite(const Rows& matrix);

// The numbers of the blank rows and of the others, each in order.
class SortedRows {
 public:
  // Zero times infinity is NaN. So with a `partner`, whose row each row is to be multiplied by, a
  // row counts as blank only if that one is finite.
  explicit SortedRows(const Rows& matrix, const Rows* partner = nullptr);

  Pixels live, blank;

 private:
  const Buffer memory_;
};

}  // namespace wingrad::WG_ISA
