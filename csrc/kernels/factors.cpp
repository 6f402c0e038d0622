#include "kernels/factors.h"

namespace wingrad::WG_ISA {

// Each term is too short a run for the hardware to follow, so the next few are fetched meanwhile.
void pack_rows(const Factor& a, Range chunk, Range rows, float* to) {
  for (Index k = chunk.begin; k < chunk.end; k += kLanes, to += kLanes) {
    const float *from[kLanes], *next[kLanes];
    for (Index i = 0; i < kLanes; ++i) {
      from[i] = a.term(min(k + i, chunk.end - 1)) + rows.begin;
      next[i] = a.term(min(k + kLanes + i, chunk.end - 1)) + rows.begin;
    }
    const auto square = [&](Index row, Index count) WG_LAMBDA {
      Vec values[kLanes];
      if (row % kLine == 0) WG_UNROLL for (const float* each : next) prefetch(address(each, row));
      WG_UNROLL for (int i = 0; i < kLanes; ++i) values[i] = load(from[i] + row, count);
      transpose(values);
      WG_UNROLL for (int i = 0; i < kLanes; ++i) if (i < count)
          store(to + (row + i) * kPackedRowStride, values[i]);
    };
    Index row = 0;
    for (; row + kLanes <= rows.size(); row += kLanes) square(row, kLanes);
    if (row < rows.size()) square(row, rows.size() - row);
  }
}

void pack_panels(const Factor& b, Range chunk, Range columns, float* to, Index stride) {
  if (!b.has_adjacent_lines()) {
    for (Index column = columns.begin; column < columns.end; column += kPanel, to += stride) {
      const Index count = min(kPanel, columns.end - column), width = round_up(count, kLanes);
      transpose_block(b.term(chunk.begin) + column * b.line_stride, b.line_stride, to, width, count,
                      chunk.size(), width);
    }
    return;
  }
  constexpr Index kTermsAhead = 8;
  const Factor own = b;  // a local copy stays in registers across stores
  const Index whole = columns.size() / kPanel, rest = columns.size() % kPanel;
  const Index width = round_up(rest, kLanes);
  for (Index k = 0; k < chunk.size(); ++k) {
    const float* from = own.term(chunk.begin + k) + columns.begin;
    for (Index panel = 0; panel < whole; ++panel, from += kPanel)
      WG_UNROLL for (Index i = 0; i < kPanel; i += kLanes) {
        if (stride && i % kLine == 0) prefetch(address(from, kTermsAhead * own.term_stride + i));
        store(to + panel * stride + k * kPanel + i, load(from + i));
      }
    for (Index i = 0; i < rest; i += kLanes)
      store(to + whole * stride + k * width + i, load(from + i, rest - i));
  }
}

PackedFactor::PackedFactor(const Factor& b, bool is_surveyed)
    : chunk_(Chunks(1, b.terms.count)[0].length),
      chunks_(ceil_div(b.terms.count, chunk_)),
      panels_(ceil_div(b.lines, kPanel)),
      stride_(unaliased(chunk_ * kPanel)),
      memory_(checked_product(chunks_, panels_ * (stride_ + Surveys<float>::kRecord) + 1)),
      surveys_(reinterpret_cast<PanelSurvey*>(panel_at(chunks_ * panels_))),
      sizes_(reinterpret_cast<float*>(surveys_ + chunks_ * panels_)) {
  const auto terms_of = [&](Index chunk) {
    return Range{chunk * chunk_, min((chunk + 1) * chunk_, b.terms.count)};
  };
  // The first panel stands for the size of all.
  parallel_ranges(is_surveyed ? chunks_ : 0, chunk_ * kPanel, 1, [&](Range chunks) {
    for (Index chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      float* const first = panel_at(chunk * panels_);
      pack_panels(b, terms_of(chunk), {0, kPanel}, first);
      sizes_[chunk] = WG_ISA::typical_size(first, terms_of(chunk).size());
    }
  });
  // A slice is wide enough to be read in long runs, and stays in L2 until it has been surveyed.
  constexpr Index kSlice = 192;
  const Index slices = ceil_div(b.lines, kSlice);
  parallel_ranges(chunks_ * slices, chunk_ * kSlice, 1, [&](Range tasks) {
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index chunk = task % chunks_;
      const Range terms = terms_of(chunk), columns = share(b.lines, slices, task / chunks_, kPanel);
      Index at = place(terms.begin, columns.begin);
      pack_panels(b, terms, columns, panel_at(at), stride_);
      for (Index left = columns.size(); is_surveyed && left >= kPanel; left -= kPanel, ++at)
        surveys_[at] = survey_panel(panel_at(at), terms.size(), sizes_[chunk]);
    }
  });
}

}  // namespace wingrad::WG_ISA
