// Dividing each row by its root mean square.
#include "kernels/common.h"

namespace wingrad::WG_ISA {
namespace {

// In runs short enough for single precision.
double sum_of_squares(const float* x, Index size) {
  constexpr Index kRun = 32 * kLanes;
  double total = 0;
  for (Index start = 0; start < size; start += kRun) {
    Vec sums{};
    for (Index i = start; i < min(size, start + kRun); i += kLanes) {
      const Vec values = load(x + i, size - i);
      sums += values * values;
    }
    total += quick_sum_of_lanes(sums);
  }
  return total;
}

}  // namespace

WG_KERNEL(rms_norm) {
  const Rows x = arguments.operand().rows();
  const float* weight = arguments.floats(x.channels);
  const double eps = arguments.real();
  const Rows y = arguments.result().rows_like(x);
  const Index size = x.channels;
  parallel_ranges(x.rows, size, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float* from = x.row(row);
      const float scale = float(1 / __builtin_sqrt(sum_of_squares(from, size) / size + eps));
      for (Index i = 0, left = size; left > 0; i += kLanes, left -= kLanes)
        store(y.row(row) + i, load(from + i, left) * scale * load(weight + i, left), left);
    }
  });
}

}  // namespace wingrad::WG_ISA
