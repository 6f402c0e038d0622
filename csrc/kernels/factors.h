// The factors of a matrix product, from where they lie into the order of the micro-kernel.
#pragma once

#include "kernels/blanks.h"
#include "kernels/paired.h"

namespace wingrad::WG_ISA {

// A or B. A *line* is a row of A or a column of B, and has one element for each term of the sum.
struct Factor {
  const float* data;
  Index lines, line_stride, term_stride;
  Pixels terms;  // those that are not left out

  bool has_adjacent_terms() const { return term_stride == 1 || terms.count == 1; }
  bool has_adjacent_lines() const { return line_stride == 1 || lines == 1; }
  WG_INLINE const float* term(Index i) const { return data + number_of(terms, i) * term_stride; }

  Rows by_line() const { return {const_cast<float*>(data), lines, terms.count, line_stride}; }
  Rows by_term() const { return {const_cast<float*>(data), terms.count, lines, term_stride}; }
};

constexpr Index kPackedRowStride = unaliased(kChunkDepth);

// A chunk of some rows of an A whose lines are adjacent, as [row][kPackedRowStride].
void pack_rows(const Factor& a, Range chunk, Range rows, float* to);

// A chunk of some columns of B, as panels of [term][column] that lie `stride` apart.
void pack_panels(const Factor& b, Range chunk, Range columns, float* to, Index stride = 0);

// All of B, packed and surveyed once for the many blocks of rows that will meet it.
class PackedFactor {
 public:
  PackedFactor(const Factor& b, bool is_surveyed);

  // Each takes the first term of a chunk, and the first column of a panel.
  const float* panel(Index term, Index column) const { return panel_at(place(term, column)); }
  const PanelSurvey& survey(Index term, Index column) const {
    return surveys_[place(term, column)];
  }
  float typical_size(Index term) const { return sizes_[term / chunk_]; }

 private:
  Index place(Index term, Index column) const { return term / chunk_ * panels_ + column / kPanel; }
  float* panel_at(Index place) const { return memory_.data + place * stride_; }

  const Index chunk_, chunks_, panels_, stride_;
  const Buffer memory_;
  PanelSurvey* const surveys_;
  float* const sizes_;
};

}  // namespace wingrad::WG_ISA
