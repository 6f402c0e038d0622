// One vector times a large matrix. The time goes to reading the matrix, so the rows that meet a
// zero are not read, unless the matrix holds a NaN or an infinity, which a zero would not cancel.
#include "kernels/destination.h"

namespace wingrad::WG_ISA {
namespace {

constexpr int kStreams = 8;  // rows read side by side

void add_rows_times(const float* x, const Rows& matrix, Range rows, bool skips, float* sums,
                    const float* zeros) {
  for (Index row = rows.begin; row < rows.end;) {
    const float* from[kStreams];
    Vec factors[kStreams] = {};
    int found = 0;
    for (; row < rows.end && found < kStreams; ++row)
      if (x[row] != 0 || !skips) from[found] = matrix.row(row), factors[found++] = splat(x[row]);
    if (!found) return;
    for (int i = found; i < kStreams; ++i) from[i] = skips ? from[0] : zeros;
    for (Index column = 0; column < matrix.channels; column += kLanes) {
      Vec sum{};
      WG_UNROLL for (int i = 0; i < kStreams; ++i) sum +=
          factors[i] * load(from[i] + column, matrix.channels - column);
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
  // Tasks share the rows, whose length makes for long streams, and have a total each.
  const Index parts = min(4 * thread_count(), ceil_div(matrix.rows, kChunkDepth));
  const Index width = round_up(matrix.channels, kLine);
  const Buffer totals(parts * width);
  parallel_for(parts, [&](Index part) {
    const Range rows = share(matrix.rows, parts, part);
    float *total = totals.data + part * width, *sums = scratch(2 * width);
    zero_floats(sums + width, width);
    zero_floats(total, width);
    for (Index row = rows.begin; row < rows.end; row += kChunkDepth) {
      zero_floats(sums, width);
      add_rows_times(x, matrix, {row, min(row + kChunkDepth, rows.end)}, skips, sums, sums + width);
      for (Index i = 0; i < width; i += kLanes) store(total + i, load(total + i) + load(sums + i));
    }
  });
  for (Index i = 0; i < matrix.channels; i += kLanes) {
    Vec sum{};
    for (Index part = 0; part < parts; ++part) sum += load(totals.data + part * width + i);
    store(y + i, sum, matrix.channels - i);
  }
}

}  // namespace wingrad::WG_ISA
