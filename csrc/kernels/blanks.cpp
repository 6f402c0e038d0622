#include "kernels/blanks.h"

namespace wingrad::WG_ISA {
namespace {

// As bits, since the processor may be set to take denormals for zeros.
WG_INLINE bool is_blank(const Rows& matrix, Index row) {
  constexpr Index kStep = 4 * kLanes;
  for (Index first = 0; first < matrix.channels; first += kStep) {
    IntVec bits{};
    for (Index c = first; c < min(first + kStep, matrix.channels); c += kLanes)
      bits |= IntVec(load(matrix.row(row) + c, matrix.channels - c));
    if (any((bits & INT32_MAX) != 0)) return false;
  }
  return true;
}

WG_INLINE bool are_finite(const Rows& matrix, Range rows) {
  IntVec largest{};
  for (Index row = rows.begin; row < rows.end; ++row)
    for (Index c = 0; c < matrix.channels; c += kLanes) {
      const IntVec bits = IntVec(magnitude(load(matrix.row(row) + c, matrix.channels - c)));
      largest = bits > largest ? bits : largest;
    }
  return !any(largest >= IntVec(splat(kInfinity)));
}

}  // namespace

bool has_blank_rows(const Rows& matrix) {
  // Steps of the golden ratio cover the rows evenly, and keep time with no length of a sentence.
  constexpr Index kSamples = 48, kLeast = 3, kWhole = 1 << 16, kGolden = 40503;
  Index found = 0;
  for (Index i = 0; i < kSamples && found < kLeast; ++i)
    found += is_blank(matrix, i * kGolden % kWhole * matrix.rows / kWhole);
  return found == kLeast;
}

bool is_finite(const Rows& matrix) {
  bool holds = true;
  parallel_ranges(matrix.rows, matrix.channels, 1, [&](Range rows) {
    if (!are_finite(matrix, rows)) __atomic_store_n(&holds, false, __ATOMIC_RELAXED);
  });
  return holds;
}

SortedRows::SortedRows(const Rows& matrix, const Rows* partner)
    : memory_(checked_product(matrix.rows, 3)) {
  auto* const numbers = reinterpret_cast<std::int64_t*>(memory_.data);
  bool* const flags = reinterpret_cast<bool*>(numbers + matrix.rows);
  parallel_ranges(matrix.rows, matrix.channels, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row)
      flags[row] = is_blank(matrix, row) && (!partner || are_finite(*partner, {row, row + 1}));
  });
  Index count = 0;
  for (const bool wanted : {false, true}) {
    const Index first = count;
    for (Index row = 0; row < matrix.rows; ++row)
      if (flags[row] == wanted) numbers[count++] = row;
    (wanted ? blank : live) = {numbers + first, count - first};
  }
}

}  // namespace wingrad::WG_ISA
