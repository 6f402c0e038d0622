#include "kernels/gemm.h"

#include "kernels/destination.h"
#include "kernels/factors.h"
#include "kernels/grid.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kFewRows = 2 * kRows, kMostWaitingRows = 160, kStreams = min(16, kPanel);
constexpr Index kMostPackedFloats = 1 << 22;  // of a B that is packed as a whole
constexpr Index kLeastSearched = 1 << 22;     // multiplications that repay a look for blank rows

struct Gemm {
  Factor a, b;  // of the first matrices
  const Index *a_stride, *b_stride;
  Output c;
  Epilogue epilogue;
  Pixels rows;         // of each matrix, those that are not left out
  bool pairs, rounds;  // at most one of them
  const PackedFactor* packed = nullptr;
};

// Some rows of one matrix, by some columns.
class Block {
 public:
  Block(const Gemm& gemm, Index matrix, Range rows, Range columns, bool has_few_rows)
      : gemm_(gemm),
        a_(in_batch(gemm.a, gemm.a_stride, matrix)),
        b_(in_batch(gemm.b, gemm.b_stride, matrix)),
        rows_(rows),
        columns_(columns),
        depth_(a_.terms.count),
        packs_a_(!a_.has_adjacent_terms()),
        // With few rows, the time goes to reading B. A chunk then spans few enough of its lines in
        // memory for the hardware to follow each as a stream.
        streams_(has_few_rows && !packs_a_ && !gemm.rounds && !gemm.packed),
        pairs_(gemm.pairs && !streams_ && columns.size() >= kPanel),
        chunk_(streams_ && b_.has_adjacent_lines() ? kStreams : Chunks(1, depth_)[0].length),
        across_(streams_ && !b_.has_adjacent_lines() ? kStreams : kPanel),
        destination_(gemm.c, gemm.epilogue,
                     {matrix * gemm.c.width + rows.begin, matrix * gemm.c.width + rows.end}, 0,
                     gemm.rows) {
    const Index method_size = gemm.pairs    ? BalancedRows::scratch_size(rows.size())
                              : gemm.rounds ? RoundedRows::scratch_size(rows.size())
                                            : 0;
    packed_b_ = scratch(kChunkDepth * kPanel + method_size + rows.size() * kPackedRowStride);
    method_scratch_ = packed_b_ + kChunkDepth * kPanel;
    packed_a_ = method_scratch_ + method_size;
    for (Index row = 0; row < rows.size(); ++row)
      row_starts_[row] = packs_a_
                             ? packed_a_ + row * kPackedRowStride
                             : a_.term(0) + number_of(gemm.rows, rows.begin + row) * a_.line_stride;
  }

  void run() {
    // Walk B along its memory, unless A has to be packed, balanced or rounded, once for all panels.
    if (!b_.has_adjacent_lines() && !gemm_.packed && !packs_a_ && !pairs_ && !gemm_.rounds) {
      for (Index column = columns_.begin; column < columns_.end; column += across_)
        for (Index k = 0; k < depth_; k += chunk_) add(k, panel_at(k, column));
    } else {
      for (Index k = 0; k < depth_; k += chunk_) add_chunk(k);
    }
    destination_.complete(columns_);
  }

 private:
  struct Panel {
    Range columns;
    const float* values;
  };

  Factor in_batch(Factor factor, const Index* stride, Index matrix) const {
    factor.data += matrix / gemm_.c.height * stride[0] + matrix % gemm_.c.height * stride[1];
    return factor;
  }

  Range terms_at(Index k) const { return {k, min(k + chunk_, depth_)}; }

  GatheredProduct chunk_at(Index k) const {
    GatheredProduct product{row_starts_, 0, packs_a_ ? 0 : k, 1, terms_at(k).size()};
    product.rows = rows_.size();
    return product;
  }

  Panel panel_at(Index k, Index column) const {
    const Range columns{column, min(column + across_, columns_.end)};
    if (gemm_.packed) return {columns, gemm_.packed->panel(k, column)};
    pack_panels(b_, terms_at(k), columns, packed_b_);
    return {columns, packed_b_};
  }

  void add_chunk(Index k) {
    if (packs_a_) pack_rows(a_, terms_at(k), rows_, packed_a_);
    const auto add_panels = [&](auto... method) {
      for (Index column = columns_.begin; column < columns_.end; column += across_)
        add(k, panel_at(k, column), method...);
    };
    if (pairs_) return add_paired(k);
    if (!gemm_.rounds) return add_panels();
    const RoundedRows rounded(chunk_at(k), method_scratch_);
    add_panels(&rounded);
  }

  // The first panel has to stand for the size of all.
  void add_paired(Index k) {
    const PackedFactor* packed = gemm_.packed;
    const Index length = terms_at(k).size();
    Panel panel = panel_at(k, columns_.begin);
    const float size = packed ? packed->typical_size(k) : typical_size(panel.values, length);
    BalancedRows balanced(chunk_at(k), size, method_scratch_);
    for (; panel.columns.size() == kPanel; panel = panel_at(k, panel.columns.end)) {
      const PanelSurvey survey = packed ? packed->survey(k, panel.columns.begin)
                                        : survey_panel(panel.values, length, size);
      add(k, panel, &balanced, &survey);
      if (panel.columns.end == columns_.end) return;
    }
    add(k, panel);
  }

  template <class... Method>
  void add(Index k, const Panel& panel, Method... method) const {
    const bool is_last_panel = panel.columns.end == columns_.end;
    const Index next_k = is_last_panel && k + chunk_ < depth_ ? k + chunk_ : k,
                next_column = is_last_panel ? columns_.begin : panel.columns.end;
    GatheredProduct product = chunk_at(k);
    product.b = panel.values;
    // A panel of a row-major B is a line from each of many pages, which few rows would wait for.
    ScatteredLookahead next_b(address(b_.term(next_k), next_column), terms_at(next_k).size(),
                              kPanel, b_.term_stride,
                              ceil_div(rows_.size(), pairs_ ? kPairedRows : kRows));
    if (gemm_.packed)
      product.next_b = Lookahead(address(gemm_.packed->panel(next_k, next_column)), chunk_ * kPanel,
                                 steps_of(rows_.size(), product.length), 1);
    else if (!streams_ && b_.has_adjacent_lines() && rows_.size() <= kMostWaitingRows)
      product.unpacked_b = &next_b;
    destination_.add(product, panel.columns, k == 0, k + chunk_ >= depth_, method...);
  }

  const Gemm& gemm_;
  const Factor a_, b_;
  const Range rows_, columns_;
  const Index depth_;
  const bool packs_a_, streams_, pairs_;
  const Index chunk_, across_;
  const Destination destination_;
  float *packed_b_, *method_scratch_, *packed_a_;
  const float* row_starts_[Destination::kMostRows];
};

// The grid is that of all rows, so that leaving out some changes no bit of the others.
void multiply_blocks(const Gemm& gemm) {
  const Output& c = gemm.c;
  const Index matrices = c.batch * c.height, depth = gemm.a.terms.count;
  // A shallow product's time goes to writing C.
  const Grid grid = gemm.pairs
                        ? BalancedRows::grid(c.width, c.channels, matrices)
                        : Grid(c.width, depth <= kStreams ? kFewRows : Destination::kMostRows,
                               c.channels, matrices);
  const Index work = gemm.rows.count * c.channels * depth / grid.tasks() / kLanes;
  parallel_ranges(matrices * grid.tasks(), work, 1, [&](Range tasks) {
    for (Index index = tasks.begin; index < tasks.end; ++index) {
      const Index task = index % grid.tasks();
      const Range all = grid.rows(task);
      const Range rows{all.begin * gemm.rows.count / c.width, all.end * gemm.rows.count / c.width};
      if (rows.size())
        Block(gemm, index / grid.tasks(), rows, grid.columns(task), all.size() <= kFewRows).run();
    }
  });
}

void multiply(Gemm gemm, bool may_pair) {
  // A batch of both operands, as in attention, has samples or steps in time along B too. Pairing
  // would let those change each other's last bits.
  const Output& c = gemm.c;
  const Index matrices = c.batch * c.height, depth = gemm.a.terms.count;
  const bool shares_b = (c.batch == 1 || !gemm.b_stride[0]) && (c.height == 1 || !gemm.b_stride[1]);
  gemm.pairs = !gemm.rounds && may_pair && shares_b &&
               pairing_pays(BalancedRows::grid(c.width, c.channels, matrices), depth, false);
  // Several blocks of rows would otherwise each pack B.
  const Index block = gemm.pairs ? BalancedRows::kMostRows : Destination::kMostRows;
  const bool packs = shares_b && matrices * c.width > block && depth > kStreams &&
                     depth * c.channels <= kMostPackedFloats;
  if (!packs) return multiply_blocks(gemm);
  const PackedFactor packed(gemm.b, gemm.pairs);
  gemm.packed = &packed;
  multiply_blocks(gemm);
}

// The rows of C for blank rows of A are sums of no terms, and get only the epilogue.
void multiply_live_rows(Gemm gemm, bool may_pair) {
  const SortedRows sorted(gemm.a.by_line());
  gemm.rows = sorted.live;
  multiply(gemm, may_pair);
  const Index columns = gemm.c.channels;
  parallel_ranges(sorted.blank.count, columns, kRows, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; row += kRows) {
      const Range some{row, min(row + kRows, rows.end)};
      const Destination destination(gemm.c, gemm.epilogue, some, 0, sorted.blank);
      for (Index column = 0; column < columns; column += kPanel)
        destination.add({}, {column, min(column + kPanel, columns)}, true, true);
      destination.complete({0, columns});
    }
  });
}

// In a weight's gradient, each sample is a term.
void multiply_live_terms(Gemm gemm, const Rows& with_blanks, const Rows& other, bool may_pair) {
  const SortedRows sorted(with_blanks, &other);
  gemm.a.terms = gemm.b.terms = sorted.live.count ? sorted.live : Pixels{nullptr, 1};
  multiply(gemm, may_pair);
}

}  // namespace

void multiply_matrices(const Strided& a, const Strided& b, const Output& c,
                       const Epilogue& epilogue, bool may_pair) {
  const Index depth = a.shape[3];
  const Factor left{a.data, c.width, a.stride[2], a.stride[3], {nullptr, depth}},
      right{b.data, c.channels, b.stride[3], b.stride[2], {nullptr, depth}};
  const bool rounds = rounding_pays(c.width, c.channels, depth);
  const Gemm gemm{left, right, a.stride, b.stride, c, epilogue, {nullptr, c.width}, false, rounds};
  // Rounding may make an infinity of a factor that was finite.
  const bool searches = c.batch * c.height == 1 && !rounds && c.width > kFewRows &&
                        c.width * c.channels >= kLeastSearched / depth;
  if (searches && left.has_adjacent_terms()) {
    if (has_blank_rows(left.by_line()) &&
        is_finite(right.has_adjacent_lines() ? right.by_term() : right.by_line()))
      return multiply_live_rows(gemm, may_pair);
  } else if (searches && right.has_adjacent_lines()) {
    const Rows of_a = left.by_term(), of_b = right.by_term();
    if (has_blank_rows(of_a)) return multiply_live_terms(gemm, of_a, of_b, may_pair);
    if (has_blank_rows(of_b)) return multiply_live_terms(gemm, of_b, of_a, may_pair);
  }
  multiply(gemm, may_pair);
}

WG_KERNEL(gemm) {
  const Strided a = arguments.operand().strided(), b = arguments.operand().strided();
  const Output c = arguments.result().images();
  const bool may_pair = arguments.flag();
  const EpilogueRecord record(arguments, c);
  for (const Strided* operand : {&a, &b}) {
    require(operand->shape[0] == c.batch && operand->shape[1] == c.height,
            "the batch sizes differ");
    require(is_adjacent_along(*operand, 2) || is_adjacent_along(*operand, 3),
            "rows or columns must be contiguous");
  }
  require(a.shape[2] == c.width && a.shape[3] == b.shape[2] && b.shape[3] == c.channels,
          "the matrices do not fit");
  multiply_matrices(a, b, c, record.epilogue, may_pair);
}

}  // namespace wingrad::WG_ISA
