// What the kernels take, and the table through which the bindings reach one build of them.
//
// Everything under kernels/ is compiled once for each instruction set, in a namespace of its own.
// This header is shared by all of them, so any function in it must be inlined: otherwise the linker
// would keep one copy, perhaps the AVX-512 one.
#pragma once

#include <cstddef>
#include <cstdint>

#define WG_INLINE inline __attribute__((always_inline))

namespace wingrad {

using Index = std::ptrdiff_t;

struct Pair {
  Index y, x;
};

// A batch of images whose channels are adjacent in memory. Strides count floats.
template <class Float>
struct Images {
  Float* data;
  Index batch, height, width, channels;
  Index batch_stride, y_stride, x_stride;

  WG_INLINE Index offset(Index n, Index y, Index x) const {
    return n * batch_stride + y * y_stride + x * x_stride;
  }
  WG_INLINE Float* pixel(Index n, Index y, Index x) const { return data + offset(n, y, x); }
  WG_INLINE bool contains(Index y, Index x) const {
    return std::size_t(y) < std::size_t(height) && std::size_t(x) < std::size_t(width);
  }
  WG_INLINE Index pixels() const { return batch * height * width; }
};
using Input = Images<const float>;
using Output = Images<float>;

// Four dimensions with any strides.
template <class Float>
struct Strided {
  Float* data;
  Index shape[4], stride[4];
};

// Output (y, x) meets input (y * stride.y - padding.y + tap * dilation.y, ...). The output's size
// is that of its array, and whatever falls outside the input is zero.
struct Window {
  Pair kernel, stride, padding, dilation;
};

enum class Unary {
  identity,
  clamp,
  leaky_relu,
  sigmoid,
  tanh,
  gelu,
  gelu_tanh,
  silu,
  hardswish,
  erf
};

struct Activation {
  Unary function;
  float first, second;  // the bounds of clamp; the slope of leaky_relu
};

enum class Binary { add, subtract, multiply, divide };

// Applied while a result is still in cache: activation(result + bias + residual), or zero where
// the gate is not positive.
struct Epilogue {
  const float* bias;  // or null
  Input residual;     // or with null data
  Activation activation;
  Input gate;  // or with null data
};

constexpr int kDirect = -1;  // in place of an index into the list of Winograd tiles

struct Convolution {
  Input x;
  const float* weights;  // from pack_weights; for depthwise, [tap][channel]
  Output y;
  Window window;
  Index groups;
  Epilogue epilogue;
};

// What packing learns about weights. See src/wingrad/winograd/locality.py.
struct Survey {
  Index zeros;
  float contrast;  // the largest; infinite for weights that are unfit for tiles
};

// Some pixels of an output, by their numbers in [batch][height][width].
struct Pixels {
  const std::int64_t* numbers;  // null for the first `count`
  Index count;
};

// A Winograd convolution's tiles, and how to test their windows (kernels/windows.h).
struct Tiling {
  int tile;
  bool transforms_late;
  Pair solid;  // the first taps along each axis. Any further ones may be zeros that fill a kernel.
  const float *scales, *trusted_scales;  // of the input channels, from pack_weights
  float threshold;
  bool* doubtful;  // [batch][height][width]: set where the output is left unwritten
};

struct WeightGradient {
  Input x, y_grad;
  float* weight_grad;  // [output channel][tap][input channel of the group]
  Window window;
  Index groups;
};

// c[i][j] = a[i][j] @ b[i][j]. The rows of c are contiguous, and b has a stride of 1 in one of its
// last two dimensions. The epilogue sees c as images: batch i, height j, one pixel for each row.
struct Gemm {
  Strided<const float> a, b;
  Output c;
  Epilogue epilogue;
};

// [rows][channels]. Only the kernels that work by channel take gaps between the rows.
struct Rows {
  const float* data;
  Index rows, channels, stride;

  WG_INLINE const float* row(Index index) const { return data + index * stride; }
};

// y = (x - center) * scale + shift, plus the addend if it has data, times any factor.
struct ChannelAffine {
  Rows x, addend;
  const float *center, *scale, *shift, *factor;
  Activation activation;
  float* y;
  Index y_stride;
};

// Reductions leave [parts][...] partial sums in double precision, and the caller adds them up.
struct PartialSums {
  double* data;
  Index parts;
};

// An average divides by rows[y] * columns[x].
struct Divisors {
  const float *rows, *columns;
};

struct OptimizerStep {
  Index size;
  const double* coefficients;  // as in ops/optimizer.py
  const float *parameter, *grad, *state[2];
  float *new_parameter, *new_state[2];
};

// name, return type, parameters. winograd_convolution returns whether any pixel is doubtful, and
// winograd_weight_gradient whether all results were finite.
#define WG_FOR_EACH_KERNEL(X)                                                                    \
  X(pack_weights, Survey,                                                                        \
    (const Strided<const float>&, Index groups, int tile, Pair solid, float* to, float* scales)) \
  X(direct_convolution, void, (const Convolution&, Pixels, bool skips_zeros))                    \
  X(winograd_convolution, bool, (const Convolution&, const Tiling&))                             \
  X(depthwise_convolution, void, (const Convolution&))                                           \
  X(direct_weight_gradient, void, (const WeightGradient&))                                       \
  X(winograd_weight_gradient, bool, (const WeightGradient&, int tile))                           \
  X(depthwise_weight_gradient, void,                                                             \
    (const Input& x, const Input& y_grad, const Window&, PartialSums))                           \
  X(gemm, void, (const Gemm&))                                                                   \
  X(multiply_vector, void, (const float* x, const Rows& matrix, float* y))                       \
  X(apply_epilogue, void, (const Input& x, const Output& y, const Epilogue&))                    \
  X(copy, void, (const Strided<const float>& from, const Strided<float>& to))                    \
  X(gather_patches, void, (const Strided<const float>& x, const Output& y, const Window&))       \
  X(add_rows, void, (const Rows& values, const std::int64_t* rows, float* table, Index height))  \
  X(activate, void, (const float* x, float* y, Index size, Activation))                          \
  X(activation_gradient, void,                                                                   \
    (const float* grad, const float* kept, float* y, Index size, Activation))                    \
  X(combine, void, (const float* a, const float* b, float* y, Index size, Index b_size, Binary)) \
  X(softmax, void, (const Rows& x, float* y, bool logarithm))                                    \
  X(layer_norm, void,                                                                            \
    (const Rows& x, const float* weight, const float* bias, double eps, float* y))               \
  X(channel_moments, void, (const Rows& x, PartialSums))                                         \
  X(channel_sums, void, (const Rows& grad, const Rows& x, const float* center, PartialSums))     \
  X(channel_affine, void, (const ChannelAffine&))                                                \
  X(max_pool, void, (const Input& x, const Output& y, const Window&))                            \
  X(max_pool_gradient, void,                                                                     \
    (const Input& y_grad, const Input& x, const Output& x_grad, const Window&))                  \
  X(average_pool, void, (const Input& x, const Output& y, const Window&, Divisors))              \
  X(average_pool_gradient, void,                                                                 \
    (const Input& y_grad, const Output& x_grad, const Window&, Divisors))                        \
  X(sgd_update, void, (const OptimizerStep&, bool nesterov))                                     \
  X(adam_update, void, (const OptimizerStep&))

struct Kernels {
  const char* instruction_set;
  Index lanes;  // floats in a vector
#define WG_MEMBER(name, Result, parameters) Result(*name) parameters;
  WG_FOR_EACH_KERNEL(WG_MEMBER)
#undef WG_MEMBER
};

}  // namespace wingrad
