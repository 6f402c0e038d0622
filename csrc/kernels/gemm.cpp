#include "kernels/gemm.h"

#include "kernels/destination.h"
#include "kernels/grid.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kRowStride = unaliased(kChunkDepth);
constexpr Index kFewRows = 2 * kRows, kMostWaitingRows = 160, kStreams = min(16, kPanel);

struct Gemm {
  Strided a, b;
  Output c;
  Epilogue epilogue;
  bool pairs, rounds;  // at most one of them
};

void multiply_block(const Gemm& gemm, Index matrix, Range rows, Range columns) {
  const Index *a_stride = gemm.a.stride, *b_stride = gemm.b.stride;
  const Index outer = matrix / gemm.c.height, inner = matrix % gemm.c.height,
              depth = gemm.a.shape[3];
  const float* a =
      gemm.a.data + outer * a_stride[0] + inner * a_stride[1] + rows.begin * a_stride[2];
  const float* b = gemm.b.data + outer * b_stride[0] + inner * b_stride[1];
  const bool a_is_transposed = a_stride[3] != 1 && depth > 1;
  const bool b_is_transposed = b_stride[3] != 1 && gemm.c.channels > 1;

  const Index method_size = gemm.pairs    ? BalancedRows::scratch_size(rows.size())
                            : gemm.rounds ? RoundedRows::scratch_size(rows.size())
                                          : 0;
  float* packed_b = scratch(kChunkDepth * kPanel + method_size + rows.size() * kRowStride);
  float* method_scratch = packed_b + kChunkDepth * kPanel;
  float* packed_a = method_scratch + method_size;
  const float* row_starts[Destination::kMostRows];
  for (Index row = 0; row < rows.size(); ++row)
    row_starts[row] = a_is_transposed ? packed_a + row * kRowStride : a + row * a_stride[2];
  const Index first_row = matrix * gemm.c.width;
  const Destination destination(gemm.c, gemm.epilogue,
                                {first_row + rows.begin, first_row + rows.end}, 0);

  // With few rows, the time goes to reading B. A chunk then spans few enough of its lines in memory
  // for the hardware to follow each as a stream.
  const bool streams = rows.size() <= kFewRows && !a_is_transposed && !gemm.rounds;
  const Index chunk = streams && !b_is_transposed ? kStreams : Chunks(1, depth)[0].length;
  const Index across = streams && b_is_transposed ? kStreams : kPanel;
  const auto chunk_at = [&](Index k) {
    GatheredProduct product{row_starts, 0, a_is_transposed ? 0 : k, 1, min(chunk, depth - k),
                            packed_b};
    product.rows = rows.size();
    return product;
  };
  const auto pack_b = [&](Index k, Index column) {
    const Index length = min(chunk, depth - k);
    const Range panel{column, min(column + across, columns.end)};
    const Index width = round_up(panel.size(), kLanes);
    const float* from = b + k * b_stride[2] + column * b_stride[3];
    if (b_is_transposed)
      transpose_block(from, b_stride[3], packed_b, width, panel.size(), length, width);
    else
      for (Index i = 0; i < length; ++i)
        for (Index j = 0; j < width; j += kLanes)
          store(packed_b + i * width + j, load(from + i * b_stride[2] + j, panel.size() - j));
    return panel;
  };
  const bool pairs = gemm.pairs && !streams && columns.size() >= kPanel;
  const auto add = [&](Index k, Range panel, auto... method) {
    // A panel of a row-major B is a line from each of many pages, which few rows would wait for.
    const bool is_last_panel = panel.end == columns.end;
    const Index next_k = is_last_panel ? k + chunk : k,
                next_column = is_last_panel ? columns.begin : panel.end;
    ScatteredLookahead next_b(address(b, next_k * b_stride[2] + next_column),
                              min(chunk, depth - next_k), kPanel, b_stride[2],
                              ceil_div(rows.size(), pairs ? kPairedRows : kRows));
    GatheredProduct product = chunk_at(k);
    if (!streams && !b_is_transposed && rows.size() <= kMostWaitingRows)
      product.unpacked_b = &next_b;
    destination.add(product, panel, k == 0, k + chunk >= depth, method...);
  };
  // The first panel has to stand for the size of all.
  const auto add_paired = [&](Index k) {
    const Index length = min(chunk, depth - k);
    Range panel = pack_b(k, columns.begin);
    const float size = typical_size(packed_b, length);
    BalancedRows balanced(chunk_at(k), size, method_scratch);
    for (; panel.size() == kPanel; panel = pack_b(k, panel.end)) {
      const PanelSurvey survey = survey_panel(packed_b, length, size);
      add(k, panel, &balanced, &survey);
      if (panel.end == columns.end) return;
    }
    add(k, panel);
  };
  const auto add_panels = [&](Index k, auto... method) {
    for (Index column = columns.begin; column < columns.end; column += across)
      add(k, pack_b(k, column), method...);
  };

  // Walk B along its memory, unless A has to be packed, balanced or rounded, once for all panels.
  if (b_is_transposed && !a_is_transposed && !pairs && !gemm.rounds) {
    for (Index column = columns.begin; column < columns.end; column += across)
      for (Index k = 0; k < depth; k += chunk) add(k, pack_b(k, column));
    return;
  }
  for (Index k = 0; k < depth; k += chunk) {
    if (a_is_transposed) {
      const Index length = min(chunk, depth - k);
      transpose_block(a + k * a_stride[3], a_stride[3], packed_a, kRowStride, length, rows.size(),
                      length);
    }
    if (pairs) {
      add_paired(k);
    } else if (gemm.rounds) {
      const RoundedRows rounded(chunk_at(k), method_scratch);
      add_panels(k, &rounded);
    } else {
      add_panels(k);
    }
  }
}

}  // namespace

void multiply_matrices(const Strided& a, const Strided& b, const Output& c,
                       const Epilogue& epilogue, bool may_pair) {
  // A batch of both operands, as in attention, has samples or steps in time along B too. Pairing
  // would let those change each other's last bits.
  const Index matrices = c.batch * c.height, depth = a.shape[3];
  const bool shares_b = (c.batch == 1 || !b.stride[0]) && (c.height == 1 || !b.stride[1]);
  const Grid paired = BalancedRows::grid(c.width, c.channels, matrices);
  const bool rounds = rounding_pays(c.width, c.channels, depth);
  const bool pairs = !rounds && may_pair && shares_b && pairing_pays(paired, depth, false);
  const Gemm gemm{a, b, c, epilogue, pairs, rounds};
  // Likewise, a shallow product's time goes to writing C.
  const Index most_rows = depth <= kStreams ? kFewRows : Destination::kMostRows;
  const Grid grid = gemm.pairs ? paired : Grid(c.width, most_rows, c.channels, matrices);
  const Index work = gemm.c.width * gemm.c.channels * gemm.a.shape[3] / grid.tasks() / kLanes;
  parallel_ranges(matrices * grid.tasks(), work, 1, [&](Range tasks) {
    for (Index index = tasks.begin; index < tasks.end; ++index) {
      const Index task = index % grid.tasks();
      multiply_block(gemm, index / grid.tasks(), grid.rows(task), grid.columns(task));
    }
  });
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
