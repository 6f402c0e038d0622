// The innermost integer product: a few rows of A by one panel of B, as in microkernel.h.
//
// A lane holds two or four neighbouring terms of one sum, so A is [row][depth] and B is
// [depth][column], both in Words. Every way of multiplying them gives the same sums.
#pragma once

#include "kernels/integer_simd.h"
#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

enum class Factors {
  kShorts,
  kBytes,       // those of A are levels less byte_centre(), and those of B are signed
  kSmallBytes,  // likewise, and no two neighbouring products add up to more than an int16 holds
};

// x86 multiplies unsigned bytes by signed ones. Arm's instruction wants both signed.
int byte_centre();

// Whether kSmallBytes are quicker than kBytes.
bool prefers_small_bytes();

template <class Item>
struct Matrix {
  Item* data;
  Index stride;

  WG_INLINE Item* row(Index index) const { return data + index * stride; }
};

constexpr Word kZeroSums[kPanel]{};
constexpr Matrix<const Word> kFromZero{kZeroSums, 0};

// c = start + a @ b.
struct IntegerProduct {
  Matrix<const Word> a;
  const Word* b;
  Matrix<const Word> start;
  Matrix<Word> c;
  Index rows, depth, vectors;
  Lookahead next_b;
};

using IntegerKernel = void (*)(const IntegerProduct&);
IntegerKernel kernel_for(Factors factors);

// For the `next_b` of a product of this size.
WG_INLINE Lookahead lookahead(Address next, Index words, Index rows, Index depth) {
  return Lookahead(next, words, steps_of(rows, depth), 1);
}

// The vectors in the panel that begins at `column`.
constexpr Index vectors_from(Index column, Index columns) {
  return min(kVectors, ceil_div(columns - column, kLanes));
}

}  // namespace wingrad::WG_ISA
