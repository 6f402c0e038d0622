// Batched matrix products of operands that are not packed beforehand.
#pragma once

#include "kernels/epilogue.h"

namespace wingrad::WG_ISA {

// c[i][j] = a[i][j] @ b[i][j], where the rows or the columns of each operand are adjacent. The
// epilogue sees c as images: batch i, height j, a pixel for each row.
void multiply_matrices(const Strided& a, const Strided& b, const Output& c,
                       const Epilogue& epilogue, bool may_pair);

}  // namespace wingrad::WG_ISA
