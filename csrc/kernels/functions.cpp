// The elementwise functions. Each has the name of its op, and a row here makes that op native and
// fusable. An op's numeric attributes are `p` and `q`, in the order of their names; any other
// attribute is part of the name.
#include "kernels/formula.h"
#include "kernels/levels.h"
#include "kernels/vector_math.h"

namespace wingrad::WG_ISA {
namespace {

template <class Element>
WG_INLINE Element* row_of(const Plane& plane, Index row) {
  return reinterpret_cast<Element*>(plane.data + row * plane.stride);
}

template <int Arity, class Body>
WG_INLINE void on_vectors(const Operands& shared, const Body& body) {
  const Operands block = shared;  // a local copy stays in registers across stores
  const Vec p = splat(block.constants[0]), q = splat(block.constants[1]);
  for (Index row = 0; row < block.rows; ++row) {
    const float *a = row_of<float>(block.inputs[0], row),
                *b = row_of<float>(block.inputs[Arity - 1], row);
    float* y = row_of<float>(block.result, row);
    Index i = 0;
    // Chains side by side fill each other's waits. CMakeLists.txt has GCC interleave them.
    const auto chains = [&](auto constant) WG_LAMBDA {
      constexpr int count = decltype(constant)::value;
      Vec results[count];
      WG_UNROLL for (int j = 0; j < count; ++j) results[j] =
          body(load(a + i + j * kLanes), load(b + i + j * kLanes), p, q);
      WG_UNROLL for (int j = 0; j < count; ++j, i += kLanes) store(y + i, results[j]);
    };
    while (i + 4 * kLanes <= block.columns) chains(std::integral_constant<int, 4>());
    if (i + 2 * kLanes <= block.columns) chains(std::integral_constant<int, 2>());
    if (i + kLanes <= block.columns) chains(std::integral_constant<int, 1>());
    if (const Index rest = block.columns - i)
      store(y + i, body(load(a + i, rest), load(b + i, rest), p, q), rest);
  }
}

// The compiler vectorises these. `c` is the condition of a choice, which comes first.
template <int Arity, class Input, class Result, class Body>
WG_INLINE void on_scalars(const Operands& shared, const Body& body) {
  const Operands block = shared;
  for (Index row = 0; row < block.rows; ++row) {
    const auto* c = row_of<std::uint8_t>(block.inputs[0], row);
    const Input *a = row_of<Input>(block.inputs[Arity == 3], row),
                *b = row_of<Input>(block.inputs[Arity - 1], row);
    Result* y = row_of<Result>(block.result, row);
    for (Index i = 0; i < block.columns; ++i) y[i] = Result(body(a[i], b[i], Arity == 3 && c[i]));
  }
}

// Calls convert(result, value, scale, zero point, count) for each vector of values.
template <class From, class To, class Level, class Convert>
WG_INLINE void on_levels(const Operands& shared, const Convert& convert) {
  const Operands block = shared;
  for (Index row = 0; row < block.rows; ++row) {
    const From* x = row_of<From>(block.inputs[0], row);
    const float* scale = row_of<float>(block.inputs[1], row);
    const Level* zero = row_of<Level>(block.inputs[2], row);
    To* y = row_of<To>(block.result, row);
    const auto vector = [&](Index i, Index count) WG_LAMBDA {
      convert(y + i, x + i, load(scale + i, count), load_levels(zero + i, count), count);
    };
    Index i = 0;
    for (; i + 2 * kLanes <= block.columns; i += 2 * kLanes)
      vector(i, kLanes), vector(i + kLanes, kLanes);
    for (; i < block.columns; i += kLanes) vector(i, block.columns - i);
  }
}

template <class Level>
void quantize(const Operands& block) {
  on_levels<float, Level, Level>(
      block, [](Level* y, const float* x, Vec scale, IntVec zero, Index count)
                 WG_LAMBDA { store_levels(y, quantized(load(x, count), scale, zero), count); });
}

template <class Level>
void dequantize(const Operands& block) {
  on_levels<Level, float, Level>(
      block, [](float* y, const Level* x, Vec scale, IntVec zero, Index count)
                 WG_LAMBDA { store(y, as_floats(load_levels(x, count) - zero) * scale, count); });
}

using bool_t = std::uint8_t;
using float32_t = float;
using float64_t = double;
using std::int32_t, std::int64_t, std::int8_t, std::uint8_t;

// Integers wrap around, which C++ promises only of unsigned ones.
template <class Integer>
WG_INLINE auto bits(Integer value) {
  return std::conditional_t<sizeof(Integer) == 8, std::uint64_t, std::uint32_t>(value);
}

template <class Integer>
WG_INLINE Integer quotient(Integer a, Integer b) {
  require(b, "division by zero");
  return b == -1 ? Integer(-bits(a)) : a / b;
}

template <class Integer>
WG_INLINE Integer rest(Integer a, Integer b) {
  return Integer(bits(a) - bits(quotient(a, b)) * bits(b));
}

// Whether the quotient, which is rounded towards zero, lies above the true one.
template <class Integer>
WG_INLINE bool rounds_up(Integer a, Integer b) {
  return rest(a, b) && (a < 0) != (b < 0);
}

// A float that no integer holds becomes the least one, as it does in x86's own instructions.
template <class To, class From>
WG_INLINE To converted(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr From kLimit = sizeof(To) == 8 ? 0x1p63 : 0x1p31;
    return To(Wide(value > -kLimit && value < kLimit ? value : -kLimit));
  } else {
    return To(value);
  }
}

// GELU's tanh form is x * sigmoid(kGeluLinear * x + kGeluCubic * x³).
constexpr float kGeluLinear = 1.59576912f, kGeluCubic = kGeluLinear * 0.044715f;

WG_INLINE Vec gelu_gate(Vec x) { return sigmoid(x * (kGeluLinear + kGeluCubic * x * x)); }

// The derivative of x * s, where s is the sigmoid of something whose derivative is `slope`.
WG_INLINE Vec gated_slope(Vec x, Vec s, Vec slope) { return s * (1.0f + x * (1.0f - s) * slope); }

// clang-format off
#define FLOATS(name, arity, expression)                                           \
  {#name, arity, {Type::float32_, Type::float32_}, Type::float32_,                \
   [](const Operands& block) {                                                    \
     on_vectors<arity>(block, [](Vec a, Vec b, Vec p, Vec q) WG_LAMBDA { return expression; }); }},
#define SCALARS(name, arity, From, To, expression)                                \
  {name, arity, {arity == 3 ? Type::bool_ : Type::From##_, Type::From##_, Type::From##_}, Type::To##_, \
   [](const Operands& block) {                                                    \
     on_scalars<arity, From##_t, To##_t>(                                         \
         block, [](From##_t a, From##_t b, bool c) WG_LAMBDA { return expression; }); }},

#define ORDERED(T)                            \
  SCALARS("eq", 2, T, bool, a == b)           \
  SCALARS("ne", 2, T, bool, a != b)           \
  SCALARS("lt", 2, T, bool, a < b)            \
  SCALARS("le", 2, T, bool, a <= b)           \
  SCALARS("gt", 2, T, bool, a > b)            \
  SCALARS("ge", 2, T, bool, a >= b)           \
  SCALARS("where", 3, T, T, c ? a : b)
#define CASTS(T)                                                   \
  SCALARS("cast_bool", 1, T, bool, a != 0)                         \
  SCALARS("cast_uint8", 1, T, uint8, converted<uint8_t>(a))        \
  SCALARS("cast_int8", 1, T, int8, converted<int8_t>(a))           \
  SCALARS("cast_int32", 1, T, int32, converted<int32_t>(a))        \
  SCALARS("cast_int64", 1, T, int64, converted<int64_t>(a))        \
  SCALARS("cast_float32", 1, T, float32, a)                        \
  SCALARS("cast_float64", 1, T, float64, a)
#define BITWISE(T)                            \
  SCALARS("bitwise_and", 2, T, T, a & b)      \
  SCALARS("bitwise_or", 2, T, T, a | b)       \
  SCALARS("bitwise_xor", 2, T, T, a ^ b)
#define LEVELS(T)                                                                           \
  {"quantize", 3, {Type::float32_, Type::float32_, Type::T##_}, Type::T##_, quantize<T##_t>}, \
  {"dequantize", 3, {Type::T##_, Type::float32_, Type::T##_}, Type::float32_, dequantize<T##_t>},
#define INTEGERS(T)                                       \
  ORDERED(T) CASTS(T) BITWISE(T)                          \
  SCALARS("bitwise_not", 1, T, T, ~a)                     \
  SCALARS("add", 2, T, T, bits(a) + bits(b))              \
  SCALARS("sub", 2, T, T, bits(a) - bits(b))              \
  SCALARS("mul", 2, T, T, bits(a) * bits(b))              \
  SCALARS("trunc_divide", 2, T, T, quotient(a, b))        \
  SCALARS("fmod", 2, T, T, rest(a, b))                    \
  SCALARS("floor_divide", 2, T, T, quotient(a, b) - rounds_up(a, b)) \
  SCALARS("remainder", 2, T, T, rest(a, b) + rounds_up(a, b) * b)    \
  SCALARS("neg", 1, T, T, -bits(a))                       \
  SCALARS("abs", 1, T, T, a < 0 ? -bits(a) : bits(a))     \
  SCALARS("maximum", 2, T, T, a > b ? a : b)              \
  SCALARS("minimum", 2, T, T, a < b ? a : b)              \
  SCALARS("clamp_min", 2, T, T, a > b ? a : b)            \
  SCALARS("clamp_max", 2, T, T, a < b ? a : b)

constexpr Function kFunctions[] = {
    FLOATS(add, 2, a + b)
    FLOATS(sub, 2, a - b)
    FLOATS(mul, 2, a * b)
    FLOATS(div, 2, a / b)
    FLOATS(pow, 2, power(a, b))
    FLOATS(maximum, 2, b != b ? b : at_least(a, b))
    FLOATS(minimum, 2, b != b ? b : at_most(a, b))
    FLOATS(clamp_min, 2, b != b ? b : at_least(a, b))
    FLOATS(clamp_max, 2, b != b ? b : at_most(a, b))

    FLOATS(neg, 1, -a)
    FLOATS(abs, 1, magnitude(a))
    FLOATS(sign, 1, a > 0 ? splat(1) : a < 0 ? splat(-1) : Vec{})
    FLOATS(round, 1, nearest_integer(a))
    FLOATS(floor, 1, floor(a))
    FLOATS(ceil, 1, -floor(-a))
    FLOATS(trunc, 1, with_sign_of(a, floor(magnitude(a))))
    FLOATS(reciprocal, 1, 1.0f / a)
    FLOATS(sqrt, 1, square_root(a))
    FLOATS(rsqrt, 1, 1.0f / square_root(a))
    FLOATS(exp, 1, exp(a))
    FLOATS(expm1, 1, expm1(a))
    FLOATS(log, 1, log(a))
    FLOATS(log1p, 1, log1p(a))
    FLOATS(sin, 1, sine<0>(a))
    FLOATS(cos, 1, sine<1>(a))
    FLOATS(erf, 1, erf(a))

    // A gradient takes the incoming one, and what its activation has kept.
    FLOATS(relu, 1, at_least(a, Vec{}))
    FLOATS(relu_grad, 2, b <= 0 ? Vec{} : a)
    FLOATS(hardtanh, 1, clamp(a, q, p))
    FLOATS(hardtanh_grad, 2, (b <= q) | (b >= p) ? Vec{} : a)
    FLOATS(leaky_relu, 1, a > 0 ? a : a * p)
    FLOATS(leaky_relu_grad, 2, b > 0 ? a : a * p)
    FLOATS(sigmoid, 1, sigmoid(a))
    FLOATS(sigmoid_grad, 2, a * (1.0f - b) * b)
    FLOATS(tanh, 1, tanh(a))
    FLOATS(tanh_grad, 2, a * (1.0f - b * b))
    FLOATS(gelu_none, 1, a * normal_cdf(a))
    FLOATS(gelu_grad_none, 2, a * gelu_slope(b))
    FLOATS(gelu_tanh, 1, a * gelu_gate(a))
    FLOATS(gelu_grad_tanh, 2, a * gated_slope(b, gelu_gate(b), kGeluLinear + 3 * kGeluCubic * b * b))
    FLOATS(silu, 1, silu(a))
    FLOATS(silu_grad, 2, a * gated_slope(b, sigmoid(b), splat(1)))
    FLOATS(hardswish, 1, a * clamp(a + 3.0f, Vec{}, splat(6)) * (1 / 6.0f))
    FLOATS(hardswish_grad, 2, b <= -3 ? Vec{} : b < 3 ? a * (b / 3.0f + 0.5f) : a)

    SCALARS("isnan", 1, float32, bool, a != a)
    SCALARS("isinf", 1, float32, bool, __builtin_fabsf(a) == kInfinity)
    SCALARS("isfinite", 1, float32, bool, __builtin_fabsf(a) < kInfinity)
    ORDERED(float32) CASTS(float32)

    SCALARS("add", 2, float64, float64, a + b)
    SCALARS("sub", 2, float64, float64, a - b)
    SCALARS("mul", 2, float64, float64, a * b)
    SCALARS("div", 2, float64, float64, a / b)
    SCALARS("pow", 2, float64, float64, __builtin_pow(a, b))
    SCALARS("sqrt", 1, float64, float64, __builtin_sqrt(a))
    CASTS(float64)

    SCALARS("bitwise_not", 1, bool, bool, !a)
    ORDERED(bool) CASTS(bool) BITWISE(bool)
    INTEGERS(int32) INTEGERS(int64) CASTS(uint8) CASTS(int8)
    LEVELS(uint8) LEVELS(int8)
};
// clang-format on

}  // namespace

const List<Function> functions = {kFunctions, sizeof(kFunctions) / sizeof(Function)};

}  // namespace wingrad::WG_ISA
