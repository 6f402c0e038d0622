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

template <class Number, int Count>
struct Several {
  Number at[Count];
};

// The sums of the vectors that function(inputs[i]...) gives, over a row, in runs short enough for
// single precision.
template <int Count, class Function, class... Floats>
WG_INLINE Several<double, Count> sums_over(Index size, const Function& function,
                                           const Floats*... inputs) {
  constexpr int kChains = Count > 2 ? 2 : 4;
  constexpr Index kRun = 32 * kChains * kLanes;
  Several<double, Count> totals{};
  for (Index start = 0; start < size; start += kRun) {
    const Index end = min(size, start + kRun);
    Vec sums[Count][kChains] = {};
    Index i = start;
    for (; i + kChains * kLanes <= end; i += kChains * kLanes)
      WG_UNROLL for (int chain = 0; chain < kChains; ++chain) {
        const Several<Vec, Count> terms = function(load(inputs + i + chain * kLanes)...);
        WG_UNROLL for (int j = 0; j < Count; ++j) sums[j][chain] += terms.at[j];
      }
    for (; i < end; i += kLanes) {
      const Several<Vec, Count> terms = function(load(inputs + i, end - i)...);
      const IntVec is_inside = lanes_below(min(end - i, kLanes));
      WG_UNROLL for (int j = 0; j < Count; ++j) sums[j][0] += is_inside ? terms.at[j] : Vec{};
    }
    WG_UNROLL for (int j = 0; j < Count; ++j) {
      const Vec* own = sums[j];
      const Vec first = own[0] + own[1], last = own[kChains - 2] + own[kChains - 1];
      totals.at[j] += quick_sum_of_lanes(kChains > 2 ? first + last : first);
    }
  }
  return totals;
}

template <class Function, class... Floats>
WG_INLINE double sum_over(Index size, const Function& function, const Floats*... inputs) {
  const auto alone = [&](auto... values) WG_LAMBDA { return Several<Vec, 1>{function(values...)}; };
  return sums_over<1>(size, alone, inputs...).at[0];
}

WG_INLINE float rough_mean(const float* x, Index size) {
  return float(sum_over(size, [](Vec value) { return value; }, x) * (1.0 / size));
}

// Gives a row mean 0 and variance 1.
struct Standardizer {
  // From the means of x - rough and of its square. The first gives back the digits of the row's
  // mean that a float cannot hold.
  WG_INLINE Standardizer(float rough, double mean, double square, double eps)
      : rough(rough), rest(float(mean)) {
    const double variance = square - double(rest) * rest;
    scale = float(1 / __builtin_sqrt((variance < 0 ? 0 : variance) + eps));
  }

  WG_INLINE Vec operator()(Vec value) const { return (value - rough - rest) * scale; }

  float rough, rest, scale;
};

// Each step of a row waits for the one before, so a few rows take each step together.
constexpr Index kRowsTogether = 4;

// Calls body(row, its rough mean).
template <class Body>
WG_INLINE void with_rough_means(const Rows& x, Range rows, const Body& body) {
  for (Index first = rows.begin; first < rows.end; first += kRowsTogether) {
    const Index count = min(kRowsTogether, rows.end - first);
    float means[kRowsTogether];
    for (Index i = 0; i < count; ++i) means[i] = rough_mean(x.row(first + i), x.channels);
    for (Index i = 0; i < count; ++i) body(first + i, means[i]);
  }
}

}  // namespace

WG_KERNEL(layer_norm) {
  const Rows x = arguments.operand().rows();
  const float *weight = arguments.floats(x.channels), *bias = arguments.floats(x.channels);
  const double eps = arguments.real();
  const Rows y = arguments.result().rows_like(x);
  const Index size = x.channels;
  parallel_ranges(x.rows, 2 * size, 1, [&](Range rows) {
    const double share = 1.0 / size;
    with_rough_means(x, rows, [&](Index row, float rough) WG_LAMBDA {
      const auto powers = [=](Vec value) {
        return Several<Vec, 2>{value - rough, (value - rough) * (value - rough)};
      };
      const auto [sum, square] = sums_over<2>(size, powers, x.row(row)).at;
      const Standardizer standard(rough, sum * share, square * share, eps);
      const auto affine = [=](Vec value, Vec w, Vec b) { return standard(value) * w + b; };
      map(y.row(row), size, affine, x.row(row), weight, bias);
    });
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
  parallel_for(sums.parts, [=, &sums](Index part) {
    double* totals = sums.cleared(part);
    const Range rows = share(x.rows, sums.parts, part);
    // Sums of a few rows are short enough for single precision.
    const Index padded = round_up(size, kLanes);
    float* recent = scratch(2 * padded);
    zero_floats(recent, 2 * padded);
    const double share = 1.0 / size;
    with_rough_means(x, rows, [&](Index row, float rough) WG_LAMBDA {
      const float *from = x.row(row), *grad = gradient.row(row);
      const auto terms = [=](Vec value, Vec g, Vec w) {
        const Vec deviation = value - rough, h = g * w;
        return Several<Vec, 4>{deviation, deviation * deviation, h, h * deviation};
      };
      const auto [sum, square, of_h, moment] = sums_over<4>(size, terms, from, grad, weight).at;
      const Standardizer standard(rough, sum * share, square * share, eps);
      const float shift = float(of_h * share);
      const float slope = float((moment - of_h * standard.rest) * share * standard.scale);
      float* to = of_x.row(row);
      const Index ahead = kRowsTogether * x.stride, grad_ahead = kRowsTogether * gradient.stride;
      for (Index i = 0; i < size; i += kLanes) {
        prefetch(address(from, i + ahead)), prefetch(address(grad, i + grad_ahead));
        const Index rest = size - i;
        const Vec g = load(grad + i, rest), s = standard(load(from + i, rest));
        store(to + i, (g * load(weight + i, rest) - shift - s * slope) * standard.scale, rest);
        store(recent + i, load(recent + i) + g * s);
        store(recent + padded + i, load(recent + padded + i) + g);
      }
      if ((rows.end - row) % 16 != 1) return;
      for (Index i = 0; i < size; ++i)
        totals[i] += recent[i], totals[size + i] += recent[padded + i];
      zero_floats(recent, 2 * padded);
    });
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
