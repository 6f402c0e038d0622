// Softmax and layer norm, a row at a time.
#include "kernels/common.h"
#include "kernels/vector_math.h"

namespace wingrad::WG_ISA {
namespace {

// y[i] = function(inputs[i]...)
template <class Function, class... Floats>
WG_INLINE void map(float* y, Index size, const Function& function, const Floats*... inputs) {
  Index i = 0;
  for (; i + kLanes <= size; i += kLanes) store(y + i, function(load(inputs + i)...));
  if (i < size) store(y + i, function(load(inputs + i, size - i)...), size - i);
}

void softmax_row(const float* x, float* y, Index size, bool logarithm) {
  const auto padded = [&](Index i) WG_LAMBDA {
    return size - i >= kLanes      ? load(x + i)
           : lanes_below(size - i) ? load(x + i, size - i)
                                   : splat(-kInfinity);
  };
  Vec tops = splat(-kInfinity);
  for (Index i = 0; i < size; i += kLanes) tops = at_least(tops, padded(i));
  float top = tops[0];
  for (int lane = 1; lane < kLanes; ++lane) top = tops[lane] > top ? tops[lane] : top;

  // The largest values add 1 each. Counted apart, they leave a logarithm near zero its digits.
  double rest = 0, ties = 0;
  for (Index start = 0; start < size; start += 64 * kLanes) {
    Vec sums{}, ones{};
    for (Index i = start; i < min(size, start + 64 * kLanes); i += kLanes) {
      const Vec shifted = padded(i) - top, power = exp(shifted);
      const Vec one = shifted == 0 ? power : Vec{};
      ones += one;
      sums += power - one;
      store(y + i, power, size - i);
    }
    rest += sum_of_lanes(sums);
    ties += sum_of_lanes(ones);
  }
  const float factor = float(logarithm ? __builtin_log1p(ties - 1 + rest) : 1 / (ties + rest));
  if (logarithm)
    map(y, size, [&](Vec value) { return value - top - factor; }, x);
  else
    map(y, size, [&](Vec power) { return power * factor; }, y);
}

// The sum of function(x) over a row, in runs short enough for single precision.
template <class Function>
WG_INLINE double sum_over(const float* x, Index size, const Function& function) {
  double total = 0;
  for (Index start = 0; start < size; start += 32 * kLanes) {
    Vec sums{};
    for (Index i = start; i < min(size, start + 32 * kLanes); i += kLanes) {
      const Vec term = function(load(x + i, size - i));
      sums += size - i >= kLanes ? term : lanes_below(size - i) ? term : Vec{};
    }
    total += sum_of_lanes(sums);
  }
  return total;
}

}  // namespace

WG_KERNEL(layer_norm) {
  const Rows x = arguments.operand().rows();
  const float *weight = arguments.floats(x.channels), *bias = arguments.floats(x.channels);
  const double eps = arguments.real();
  const Rows y = arguments.result().rows_like(x);
  const Index size = x.channels;
  parallel_ranges(x.rows, 2 * size, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float* from = x.row(row);
      // The second sum gives back the digits of the mean that a float cannot hold.
      const float rough = float(sum_over(from, size, [](Vec value) { return value; }) / size);
      const float rest =
          float(sum_over(from, size, [&](Vec value) { return value - rough; }) / size);
      const auto centred = [&](Vec value) WG_LAMBDA { return value - rough - rest; };
      const double squares =
          sum_over(from, size, [&](Vec value) { return centred(value) * centred(value); });
      const float scale = float(1 / __builtin_sqrt(squares / size + eps));
      map(
          y.row(row), size, [&](Vec value, Vec w, Vec b) { return centred(value) * scale * w + b; },
          from, weight, bias);
    }
  });
}

WG_KERNEL(softmax) {
  const Rows x = arguments.operand().rows(), y = arguments.result().rows_like(x);
  const bool logarithm = arguments.flag();
  parallel_ranges(x.rows, 4 * x.channels, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row)
      softmax_row(x.row(row), y.row(row), x.channels, logarithm);
  });
}

}  // namespace wingrad::WG_ISA
