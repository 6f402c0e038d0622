// Softmax, layer norm and their gradients, a row at a time.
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
      if (!logarithm) store(y + i, power, size - i);  // y may be x, which a logarithm reads again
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

// Rows this short, such as the classes of a segmentation, would leave most lanes idle.
constexpr Index kShortRow = 7;

WG_INLINE void to_lanes(const Rows& x, Range rows, Vec* columns) {
  for (Index i = 0; i < x.channels; ++i)
    for (Index lane = 0; lane < rows.size(); ++lane) columns[i][lane] = x.row(rows.begin + lane)[i];
}

template <class Column>
WG_INLINE void from_lanes(const Rows& y, Range rows, const Column& column) {
  for (Index i = 0; i < y.channels; ++i) {
    const Vec values = column(i);
    for (Index lane = 0; lane < rows.size(); ++lane) y.row(rows.begin + lane)[i] = values[lane];
  }
}

// As softmax_row, with one row in each lane.
void softmax_short_rows(const Rows& x, const Rows& y, Range rows, bool logarithm) {
  Vec values[kShortRow] = {}, powers[kShortRow];
  for (Index first = rows.begin; first < rows.end; first += kLanes) {
    const Range some{first, min(first + kLanes, rows.end)};
    to_lanes(x, some, values);
    Vec top = splat(-kInfinity), rest{}, ties{};
    for (Index i = 0; i < x.channels; ++i) top = at_least(top, values[i]);
    for (Index i = 0; i < x.channels; ++i) {
      powers[i] = exp(values[i] -= top);
      const Vec one = values[i] == 0 ? powers[i] : Vec{};
      ties += one, rest += powers[i] - one;
    }
    const Vec factor = logarithm ? log1p(ties - 1 + rest) : 1 / (ties + rest);
    from_lanes(y, some, [&](Index i) WG_LAMBDA {
      return logarithm ? values[i] - factor : powers[i] * factor;
    });
  }
}

// As the kernel softmax_gradient, with one row in each lane.
void softmax_gradient_short_rows(const Rows& gradient, const Rows& y, const Rows& of_x, Range rows,
                                 bool logarithm) {
  Vec grads[kShortRow] = {}, results[kShortRow] = {};
  for (Index first = rows.begin; first < rows.end; first += kLanes) {
    const Range some{first, min(first + kLanes, rows.end)};
    to_lanes(gradient, some, grads), to_lanes(y, some, results);
    Vec total{};
    for (Index i = 0; i < y.channels; ++i) total += logarithm ? grads[i] : grads[i] * results[i];
    from_lanes(of_x, some, [&](Index i) WG_LAMBDA {
      return logarithm ? grads[i] - exp(results[i]) * total : results[i] * (grads[i] - total);
    });
  }
}

// The sum of function(inputs[i]...) over a row, in runs short enough for single precision.
template <class Function, class... Floats>
WG_INLINE double sum_over(Index size, const Function& function, const Floats*... inputs) {
  constexpr Index kChains = 4, kRun = 32 * kChains * kLanes;
  double total = 0;
  for (Index start = 0; start < size; start += kRun) {
    const Index end = min(size, start + kRun);
    Vec sums[kChains] = {};
    Index i = start;
    for (; i + kChains * kLanes <= end; i += kChains * kLanes)
      WG_UNROLL for (Index j = 0; j < kChains; ++j) sums[j] +=
          function(load(inputs + i + j * kLanes)...);
    for (; i < end; i += kLanes)
      sums[0] += lanes_below(min(end - i, kLanes)) ? function(load(inputs + i, end - i)...) : Vec{};
    total += quick_sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return total;
}

// Gives a row mean 0 and variance 1.
struct Standardizer {
  WG_INLINE Standardizer(const float* x, Index size, double eps) {
    // The second sum gives back the digits of the mean that a float cannot hold.
    const double share = 1.0 / size;
    rough = float(sum_over(size, [](Vec value) { return value; }, x) * share);
    rest = float(sum_over(size, [&](Vec value) { return value - rough; }, x) * share);
    const auto square = [&](Vec value) { return (value - rough) * (value - rough); };
    const double variance = sum_over(size, square, x) * share - double(rest) * rest;
    scale = float(1 / __builtin_sqrt((variance < 0 ? 0 : variance) + eps));
  }

  WG_INLINE Vec centred(Vec value) const { return value - rough - rest; }
  WG_INLINE Vec operator()(Vec value) const { return centred(value) * scale; }

  float rough, rest, scale;
};

}  // namespace

WG_KERNEL(layer_norm) {
  const Rows x = arguments.operand().rows();
  const float *weight = arguments.floats(x.channels), *bias = arguments.floats(x.channels);
  const double eps = arguments.real();
  const Rows y = arguments.result().rows_like(x);
  const Index size = x.channels;
  parallel_ranges(x.rows, 2 * size, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Standardizer standard(x.row(row), size, eps);
      const auto affine = [=](Vec value, Vec w, Vec b) { return standard(value) * w + b; };
      map(y.row(row), size, affine, x.row(row), weight, bias);
    }
  });
}

// With s for the standardised input and h for gradient * weight, the gradient of the input is
// (h - mean(h) - s * mean(h * s)) / deviation. A row comes from memory once, and then from cache.
WG_KERNEL(layer_norm_gradient) {
  const Rows x = arguments.operand().rows(), gradient = arguments.operand().rows_like(x);
  const Index size = x.channels;
  const float* weight = arguments.floats(size);
  const double eps = arguments.real();
  const Rows of_x = arguments.result().rows_like(x);
  float *of_weight = arguments.result().floats(size), *of_bias = arguments.result().floats(size);
  const PartialSums sums(x.rows * size, 2 * size);
  parallel_for(sums.parts, [&](Index part) {
    double* totals = sums.cleared(part);
    const Range rows = share(x.rows, sums.parts, part);
    // Sums of a few rows are short enough for single precision.
    const Index padded = round_up(size, kLanes);
    float* recent = scratch(2 * padded);
    zero_floats(recent, 2 * padded);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float *from = x.row(row), *grad = gradient.row(row);
      const Standardizer standard(from, size, eps);
      const auto weighted = [](Vec g, Vec w) { return g * w; };
      const auto product = [=](Vec g, Vec w, Vec value) { return g * w * standard(value); };
      const float shift = float(sum_over(size, weighted, grad, weight) / size);
      const float slope = float(sum_over(size, product, grad, weight, from) / size);
      float* to = of_x.row(row);
      for (Index i = 0; i < size; i += kLanes) {
        const Index rest = size - i;
        const Vec g = load(grad + i, rest), s = standard(load(from + i, rest));
        store(to + i, (g * load(weight + i, rest) - shift - s * slope) * standard.scale, rest);
        store(recent + i, load(recent + i) + g * s);
        store(recent + padded + i, load(recent + padded + i) + g);
      }
      if ((rows.end - row) % 16 != 1) continue;
      for (Index i = 0; i < size; ++i)
        totals[i] += recent[i], totals[size + i] += recent[padded + i];
      zero_floats(recent, 2 * padded);
    }
  });
  const double* totals = sums.totals();
  for (Index i = 0; i < size; ++i)
    of_weight[i] = float(totals[i]), of_bias[i] = float(totals[size + i]);
}

WG_KERNEL(softmax) {
  const Rows x = arguments.operand().rows(), y = arguments.result().rows_like(x);
  const bool logarithm = arguments.flag();
  parallel_ranges(x.rows, 4 * x.channels, 1, [&](Range rows) {
    if (x.channels <= kShortRow) return softmax_short_rows(x, y, rows, logarithm);
    for (Index row = rows.begin; row < rows.end; ++row)
      softmax_row(x.row(row), y.row(row), x.channels, logarithm);
  });
}

// From the gradient of the result, and the result.
WG_KERNEL(softmax_gradient) {
  const Rows gradient = arguments.operand().rows(), y = arguments.operand().rows_like(gradient);
  const Rows of_x = arguments.result().rows_like(y);
  const bool logarithm = arguments.flag();
  const Index size = y.channels;
  parallel_ranges(y.rows, 2 * size, 1, [&](Range rows) {
    if (size <= kShortRow) return softmax_gradient_short_rows(gradient, y, of_x, rows, logarithm);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float *grad = gradient.row(row), *result = y.row(row);
      if (logarithm) {
        const float total = float(sum_over(size, [](Vec g) { return g; }, grad));
        map(of_x.row(row), size, [=](Vec g, Vec v) { return g - exp(v) * total; }, grad, result);
      } else {
        const float total = float(sum_over(size, [](Vec g, Vec v) { return g * v; }, grad, result));
        map(of_x.row(row), size, [=](Vec g, Vec v) { return v * (g - total); }, grad, result);
      }
    }
  });
}

}  // namespace wingrad::WG_ISA
