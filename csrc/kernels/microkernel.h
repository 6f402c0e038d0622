// The innermost matrix product, in which every convolution and GEMM spends its time.
//
// A few rows of A meet one panel of B. The sums stay in registers: each step loads a row of the
// panel and multiplies it by one broadcast element from each row of A. Only B has to be packed.
// Nothing here allocates or starts a thread.
#pragma once

#include "kernels/chunks.h"

namespace wingrad::WG_ISA {

constexpr int kRows = 6;
constexpr int kVectors = kRegisters / 8;     // so the sums fill three quarters of the registers
constexpr Index kPanel = kVectors * kLanes;  // columns in a panel; the last may have fewer vectors

// Memory that a later call will read, fetched a little at each step so that it costs no time.
struct Lookahead {
  Address next;
  Index stride;  // in bytes

  Lookahead() : next(address(&kInfinity)), stride(0) {}
  // Covers `floats` from `start` in the course of `steps` steps, at up to `lines` lines a step.
  Lookahead(Address start, Index floats, Index steps, Index lines)
      : next(start),
        stride(min(ceil_div(floats * Index(sizeof(float)), max(steps, 1)), 64 * lines)) {}

  template <int Lines>
  WG_INLINE void fetch(Index steps = 1) {
    WG_UNROLL for (int line = 0; line < Lines; ++line) prefetch_to_l2(next + 64 * line);
    next += stride * steps;
  }
  WG_INLINE Lookahead& skip(Index bytes) { return next += bytes, *this; }
};

// Likewise for runs that lie apart, of which each group of rows fetches a few lines.
class ScatteredLookahead {
 public:
  ScatteredLookahead(Address start, Index runs, Index length, Index stride, Index groups)
      : run_(start),
        runs_(runs),
        bytes_(length * sizeof(float)),
        stride_(stride * sizeof(float)),
        lines_(ceil_div(runs * ceil_div(length, kLine), groups)) {}

  WG_INLINE void fetch() {
    for (Index line = 0; line < lines_ && runs_ > 0; ++line) {
      prefetch_to_l2(run_ + offset_);
      if ((offset_ += 64) >= bytes_) offset_ = 0, run_ += stride_, --runs_;
    }
  }

 private:
  Address run_;
  Index runs_, offset_ = 0;
  const Index bytes_, stride_, lines_;
};

// The steps that a product of this size takes.
constexpr Index steps_of(Index rows, Index depth) { return ceil_div(rows, kRows) * depth; }

// c = a @ b, or c += a @ b.
struct DenseProduct {
  const float *a, *b;
  float* c;  // rows of kPanel floats
  Index rows, depth, vectors;
  bool accumulate;
  Lookahead next_a, next_b, pixels_ahead;
};

// y = clamp(a @ b + bias + addend), gated. Each row of A is `segments` separate runs of `length`
// floats, which is how a convolution reads its patches without copying them.
struct GatheredProduct {
  const float* const* a;  // [segment][row]
  Index a_stride;         // between segments
  Index a_offset;         // added to each pointer
  Index segments, length;
  const float* b;
  float* const* y;             // [row]
  const float* const* addend;  // [row], or null
  const float* bias;           // or null
  Index rows;
  Range columns;  // of y, addend and bias; at most a panel
  float lower, upper;
  const float* const* gate;  // [row], or null
  Lookahead next_b, pixels_ahead;
  ScatteredLookahead* unpacked_b;  // or null

  // As the chunks in the middle of a sum do.
  WG_INLINE bool only_adds() const {
    return addend == y && !bias && !gate && lower == -kInfinity && upper == kInfinity;
  }
};

// A is [row][kBlockDepth].
constexpr Index kBlockDepth = 64;
void multiply_by_rows(const DenseProduct& product);

// A is [k][kTransposedStride].
constexpr Index kMostTransposedRows = 128;
constexpr Index kTransposedStride = unaliased(kMostTransposedRows);
void multiply_transposed(const DenseProduct& product);

void multiply_gathered(const GatheredProduct& product);

}  // namespace wingrad::WG_ISA
