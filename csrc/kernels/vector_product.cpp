// One vector times a large matrix. The time goes to reading the matrix, so the rows that meet a
// zero are not read, unless the matrix holds a NaN or an infinity, which a zero would not cancel.
#include "kernels/destination.h"

namespace wingrad::WG_ISA {
namespace {

constexpr int kStreams = 8;  // rows read side by side
constexpr Index kMostColumns = 8192;

void add_rows_times(const float* x, const Rows& matrix, Range rows, Range columns, bool skips,
                    float* sums, const float* zeros) {
  for (Index row = rows.begin; row < rows.end;) {
    const float* from[kStreams];
    Vec factors[kStreams] = {};
    int found = 0;
    for (; row < rows.end && found < kStreams; ++row)
      if (x[row] != 0 || !skips)
        from[found] = matrix.row(row) + columns.begin, factors[found++] = splat(x[row]);
    if (!found) return;
    for (int i = found; i < kStreams; ++i) from[i] = skips ? from[0] : zeros;
    for (Index column = 0; column < columns.size(); column += kLanes) {
      Vec sum{};
      WG_UNROLL for (int i = 0; i < kStreams; ++i) sum +=
          factors[i] * load(from[i] + column, columns.size() - column);
      store(sums + column, load(sums + column) + sum);
    }
  }
}

}  // namespace

// Sets a flag if any value is not finite.
WG_KERNEL(flag_non_finite) {
  const Rows values = arguments.operand().rows();
  float* flag = arguments.result().floats(1);
  bool is_finite = true;
  parallel_ranges(values.rows, values.channels, 1, [&](Range rows) {
    FiniteCheck check;
    for (Index row = rows.begin; row < rows.end; ++row)
      for (Index c = 0; c < values.channels; c += kLanes)
        check.see(load(values.row(row) + c, values.channels - c));
    if (!check.passed()) __atomic_store_n(&is_finite, false, __ATOMIC_RELAXED);
  });
  if (!is_finite) *flag = 1;
}

WG_KERNEL(multiply_vector) {
  const Rows matrix = arguments.operand().rows();
  const bool skips = !*arguments.floats(1);
  const float* x = arguments.floats(matrix.rows);
  float* y = arguments.result().floats(matrix.channels);
  // Tasks share the rows, whose length makes for long streams, and each part has a total of its
  // own. Only very long rows are cut, so that their sums stay in cache.
  const Index threads = thread_count(), chunks = ceil_div(matrix.rows, kChunkDepth);
  const Index parts =
      min(round_up(min(4 * threads, chunks), threads), ceil_div(matrix.rows, kStreams));
  const Index slices = ceil_div(matrix.channels, kMostColumns);
  const Index width = round_up(matrix.channels, kLine);
  const Buffer totals(parts * width);
  parallel_for(parts * slices, [&](Index task) {
    const Range rows = share(matrix.rows, parts, task / slices);
    const Range columns = share(matrix.channels, slices, task % slices, kLine);
    const Index size = round_up(columns.size(), kLine);
    float *total = totals.data + task / slices * width + columns.begin, *sums = scratch(2 * size);
    zero_floats(sums + size, size);
    zero_floats(total, size);
    for (Index row = rows.begin; row < rows.end; row += kChunkDepth) {
      zero_floats(sums, size);
      add_rows_times(x, matrix, {row, min(row + kChunkDepth, rows.end)}, columns, skips, sums,
                     sums + size);
      for (Index i = 0; i < size; i += kLanes) store(total + i, load(total + i) + load(sums + i));
    }
  });
  parallel_ranges(matrix.channels, parts, kLine, [&](Range columns) {
    for (Index i = columns.begin; i < columns.end; i += kLanes) {
      Vec sum{};
      for (Index part = 0; part < parts; ++part) sum += load(totals.data + part * width + i);
      store(y + i, sum, columns.end - i);
    }
  });
}

}  // namespace wingrad::WG_ISA
