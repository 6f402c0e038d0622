// Matrix products by Winograd's inner product, which trades multiplications for additions:
//
//     x0·y0 + x1·y1 = (x0 + y1)(x1 + y0) - x0·x1 - y0·y1
//
// The last two products belong to a row of A and to a column of B, and are summed once for each.
// Some processors have adders that idle beside their multipliers. With one such pair for every two
// plain terms both kinds of unit are busy, and four terms take three multiplications.
//
// Adding x to y loses the bits of the smaller. So each row of A is first *balanced*: scaled by a
// power of two to the size of B's entries. Where that is not enough, the row or the panel gets the
// plain sum. A row is judged by its own values alone. docs/products.md explains the tests.
#pragma once

#include "kernels/grid.h"
#include "kernels/sums.h"

namespace wingrad::WG_ISA {

constexpr int kPairedRows = 4;
constexpr Index kLeastPairedDepth = 64, kShortestPairedSegment = 16;

// Terms go in fours: a pair and two plain ones. Every other pair is taken as
// -(x0 - y1)(x1 - y0) + x0·x1 + y0·y1, since inputs of one sign, as a ReLU leaves them, would
// otherwise pile up a large sum that has to cancel in the end.
constexpr bool is_negated(int four) { return four % 2; }
// Terms beyond the last whole period are plain.
constexpr Index kPeriod = kLine;

// Whether a grid's tasks are large enough to repay the work beside the products, on a processor
// that gains at all.
bool pairing_pays(const Grid& grid, Index depth, bool is_surveyed);

// What pairs need to know of one chunk of a whole panel of B.
struct PanelSurvey {
  float terms[kPanel];  // these cancel the products y0·y1
  float least_peak;     // that a row's results must reach; 0 if the panel is unfit for pairs
};

// The size of the entries in `panels` chunks that lie `stride` apart, or 0 if it is out of range.
float typical_size(const float* b, Index depth, Index panels = 1, Index stride = 0);
PanelSurvey survey_panel(const float* b, Index depth, float size);

// The surveys of one group's packed weights, which paired_survey.cpp makes.
template <class Float>
struct Surveys {
  Float* data;  // [chunk][its typical size, and a PanelSurvey for each panel]
  Index panels;

  static constexpr Index kRecord = sizeof(PanelSurvey) / sizeof(float);
  // With room for any way to cut the depth. correlation.py has the same.
  static Index size(Index depth, Index columns) {
    return checked_product(ceil_div(depth, kChunkDepth / 2), 1 + columns / kPanel * kRecord);
  }
  Surveys(Float* all, Index group, Index depth, Index columns)
      : data(all + group * size(depth, columns)), panels(columns / kPanel) {}

  Float& typical_size(Index chunk) const { return data[chunk * (1 + panels * kRecord)]; }
  auto* at(Index chunk, Index panel) const {
    using Record = std::conditional_t<std::is_const_v<Float>, const PanelSurvey, PanelSurvey>;
    return reinterpret_cast<Record*>(&typical_size(chunk) + 1) + panel;
  }
};

// One chunk of some rows of A, balanced once for all the panels that they will meet.
class BalancedRows {
 public:
  static constexpr Index kMostRows = 288;
  static constexpr Index scratch_size(Index rows) {
    return round_up(rows, kPairedRows) * kChunkDepth;
  }
  static Grid grid(Index rows, Index columns, Index copies) {
    return Grid(rows, kMostRows, columns, copies, kPairedRows);
  }

  // Reads only A and the number of rows. `size` is typical of B.
  BalancedRows(const GatheredProduct& product, float size, float* scratch);

  // As multiply_gathered. The outputs' rows must be the same in all calls.
  void multiply(const GatheredProduct& product, const PanelSurvey& survey);

 private:
  struct Row {
    float term;     // cancels the products x0·x1
    float unscale;  // restores the row's size
    Index number;
    RowTarget target;
  };

  float* row_at(Index place) const;
  bool balance(const float* from, float size, float* to, Row& row) const;
  void move_row(Index from, Index to);
  void pad_last_group();
  template <class End>
  Index multiply_groups(const GatheredProduct& product, const PanelSurvey& survey,
                        Index* refused) const;
  void multiply_plainly(const GatheredProduct& product) const;

  const Index depth_, group_size_;
  float* const values_;  // [group][period][row of the group][kPeriod]
  Row rows_[kMostRows];
  Index plain_[kMostRows];  // the numbers of the other rows
  Index count_ = 0, plain_count_ = 0;
  bool knows_outputs_ = false;
};

// For a Destination.
WG_INLINE void multiply_gathered(const GatheredProduct& product, BalancedRows* rows,
                                 const PanelSurvey* survey) {
  rows->multiply(product, *survey);
}

}  // namespace wingrad::WG_ISA
