// What the kernels take, and the table through which a program reaches one build of them.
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
  WG_INLINE Images<const Float> read_only() const {
    return {data, batch, height, width, channels, batch_stride, y_stride, x_stride};
  }
};
using Input = Images<const float>;
using Output = Images<float>;

// Four dimensions with any strides.
struct Strided {
  const float* data;
  Index shape[4], stride[4];
};

// Output (y, x) meets input (y * stride.y - padding.y + tap * dilation.y, ...). The output's size
// is that of its array, and whatever falls outside the input is zero.
struct Window {
  Pair kernel, stride, padding, dilation;
};

// [rows][channels], with any distance between the rows.
struct Rows {
  float* data;
  Index rows, channels, stride;

  WG_INLINE float* row(Index index) const { return data + index * stride; }
};

// Element types, under the names that Python knows them by.
#define WG_FOR_EACH_TYPE(X)                                                             \
  X(bool, 1)                                                                            \
  X(uint8, 1) X(uint16, 2) X(uint32, 4) X(uint64, 8) X(int8, 1) X(int16, 2) X(int32, 4) \
      X(int64, 8) X(float16, 2) X(float32, 4) X(float64, 8)
#define WG_ENUMERATOR(name, bytes) name##_,
enum class Type { WG_FOR_EACH_TYPE(WG_ENUMERATOR) };
#undef WG_ENUMERATOR

WG_INLINE Index size_of(Type type) {
#define WG_BYTES(name, bytes) bytes,
  constexpr Index kBytes[] = {WG_FOR_EACH_TYPE(WG_BYTES)};
#undef WG_BYTES
  return kBytes[int(type)];
}

class Arguments;

struct Kernel {
  const char* name;
  void (*launch)(Arguments&);
};

// Rows of adjacent elements. The stride counts bytes, and is 0 where all rows are the same.
struct Plane {
  char* data;
  Index stride;
};

// One step of a formula, on one block. See kernels/formula.h.
struct Operands {
  Plane result, inputs[3];
  Index rows, columns;
  const float* constants;
};

struct Function {
  const char* name;
  int arity;
  Type inputs[3], result;
  void (*apply)(const Operands&);
};

template <class Item>
struct List {
  const Item* items;
  Index count;
};

// Every build lists its kernels and its functions in the same order.
struct Kernels {
  const char* instruction_set;
  Index lanes;  // floats in a vector
  Index panel;  // columns in a panel of packed weights
  List<Kernel> kernels;
  const List<Function>* functions;
};

}  // namespace wingrad
