// Activations, their gradients, arithmetic and softmax, over contiguous memory.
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

// GELU's tanh form is x * sigmoid(kGeluLinear * x + kGeluCubic * x³).
constexpr float kGeluLinear = 1.59576912f, kGeluCubic = kGeluLinear * 0.044715f;
constexpr float kNormalDensityAtZero = 0.39894228f;

WG_INLINE Vec gelu_gate(Vec x) { return sigmoid(x * (kGeluLinear + kGeluCubic * x * x)); }

// Sigmoid and tanh keep their output for the gradient, the others their input.
void activation_gradient_span(const float* grad, const float* kept, float* y, Index size,
                              Activation activation) {
  const Vec first = splat(activation.first), second = splat(activation.second);
  const auto each = [&](const auto& function) WG_LAMBDA { map(y, size, function, grad, kept); };
  switch (activation.function) {
    case Unary::identity:
      return each([](Vec g, Vec) { return g; });
    case Unary::clamp:
      if (activation.second == kInfinity)
        return each([&](Vec g, Vec x) { return x <= first ? Vec{} : g; });
      return each([&](Vec g, Vec x) { return (x <= first) | (x >= second) ? Vec{} : g; });
    case Unary::leaky_relu:
      return each([&](Vec g, Vec x) { return x > 0 ? g : g * first; });
    case Unary::sigmoid:
      return each([](Vec g, Vec s) { return g * (1.0f - s) * s; });
    case Unary::tanh:
      return each([](Vec g, Vec t) { return g * (1.0f - t * t); });
    case Unary::gelu:
      return each([](Vec g, Vec x) {
        return g * (normal_cdf(x) + x * kNormalDensityAtZero * exp(-0.5f * x * x));
      });
    case Unary::gelu_tanh:
      return each([](Vec g, Vec x) {
        const Vec s = gelu_gate(x);
        return g * s * (1.0f + x * (1.0f - s) * (kGeluLinear + 3 * kGeluCubic * x * x));
      });
    case Unary::silu:
      return each([](Vec g, Vec x) {
        const Vec s = sigmoid(x);
        return g * s * (1.0f + x * (1.0f - s));
      });
    case Unary::hardswish:
      return each([](Vec g, Vec x) { return x <= -3 ? Vec{} : x < 3 ? g * (x / 3.0f + 0.5f) : g; });
    case Unary::erf:
      return each([](Vec g, Vec x) { return g * 1.12837917f * exp(-x * x); });
  }
}

template <class Function>
void combine_with(const float* a, const float* b, float* y, Index size, Index b_size,
                  const Function& function) {
  parallel_ranges(size, 1, kLine, [&](Range range) {
    if (b_size == 1) {
      const Vec scalar = splat(*b);
      return map(
          y + range.begin, range.size(), [&](Vec x) { return function(x, scalar); },
          a + range.begin);
    }
    for (Index i = range.begin, phase = i % b_size, run; i < range.end; i += run, phase = 0) {
      run = min(b_size - phase, range.end - i);
      map(y + i, run, function, a + i, b + phase);
    }
  });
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

void activate_span(const float* input, float* y, Index size, Activation activation) {
  const Vec first = splat(activation.first), second = splat(activation.second);
  const auto each = [&](const auto& function) WG_LAMBDA { map(y, size, function, input); };
  switch (activation.function) {
    case Unary::identity:
      return each([](Vec x) { return x; });
    case Unary::clamp:
      return each([&](Vec x) { return clamp(x, first, second); });
    case Unary::leaky_relu:
      return each([&](Vec x) { return x > 0 ? x : x * first; });
    case Unary::sigmoid:
      return each([](Vec x) { return sigmoid(x); });
    case Unary::tanh:
      return each([](Vec x) { return tanh(x); });
    case Unary::gelu:
      return each([](Vec x) { return x * normal_cdf(x); });
    case Unary::gelu_tanh:
      return each([](Vec x) { return x * gelu_gate(x); });
    case Unary::silu:
      return each([](Vec x) { return x / (1.0f + exp(-x)); });
    case Unary::hardswish:
      return each([](Vec x) { return x * clamp(x + 3.0f, Vec{}, splat(6)) / 6.0f; });
    case Unary::erf:
      return each([](Vec x) { return erf(x); });
  }
}

void activate(const float* x, float* y, Index size, Activation activation) {
  parallel_ranges(size, 1, kLine, [&](Range part) {
    activate_span(x + part.begin, y + part.begin, part.size(), activation);
  });
}

void activation_gradient(const float* grad, const float* kept, float* y, Index size,
                         Activation activation) {
  parallel_ranges(size, 1, kLine, [&](Range part) {
    activation_gradient_span(grad + part.begin, kept + part.begin, y + part.begin, part.size(),
                             activation);
  });
}

// `b` repeats along `a`, so it may be a scalar or a bias.
void combine(const float* a, const float* b, float* y, Index size, Index b_size, Binary function) {
  switch (function) {
    case Binary::add:
      return combine_with(a, b, y, size, b_size, [](Vec p, Vec q) { return p + q; });
    case Binary::subtract:
      return combine_with(a, b, y, size, b_size, [](Vec p, Vec q) { return p - q; });
    case Binary::multiply:
      return combine_with(a, b, y, size, b_size, [](Vec p, Vec q) { return p * q; });
    case Binary::divide:
      return combine_with(a, b, y, size, b_size, [](Vec p, Vec q) { return p / q; });
  }
}

void layer_norm(const Rows& x, const float* weight, const float* bias, double eps, float* y) {
  const Index size = x.channels;
  parallel_ranges(x.rows, 2 * size, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float* from = x.data + row * size;
      // The second sum gives back the digits of the mean that a float cannot hold.
      const float rough = float(sum_over(from, size, [](Vec value) { return value; }) / size);
      const float rest =
          float(sum_over(from, size, [&](Vec value) { return value - rough; }) / size);
      const auto centred = [&](Vec value) WG_LAMBDA { return value - rough - rest; };
      const double squares =
          sum_over(from, size, [&](Vec value) { return centred(value) * centred(value); });
      const float scale = float(1 / __builtin_sqrt(squares / size + eps));
      map(
          y + row * size, size,
          [&](Vec value, Vec w, Vec b) { return centred(value) * scale * w + b; }, from, weight,
          bias);
    }
  });
}

void softmax(const Rows& x, float* y, bool logarithm) {
  parallel_ranges(x.rows, 4 * x.channels, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row)
      softmax_row(x.data + row * x.channels, y + row * x.channels, x.channels, logarithm);
  });
}

}  // namespace wingrad::WG_ISA
