// What follows a product, while its result is still in cache.
#pragma once

#include "kernels/formula.h"

namespace wingrad::WG_ISA {

// The gradient of a ReLU whose output was `gate`.
WG_INLINE Vec gated(Vec value, Vec gate) { return gate <= 0 ? Vec{} : value; }

// A formula whose first input is the result. The others have its shape, with any strides.
struct Rest {
  Strided operands[kMostInputs];
  Formula formula;

  Rest(Arguments& arguments, const Output& y);

  // Writes one block of y. The first input's pixels are at `values`, `stride` floats apart.
  void evaluate(Evaluator& evaluator, const float* values, Index stride, const Output& y, Index n,
                Index row, Range columns, Range channels) const;
};

// A kernel computes clamp(product + bias + residual) in its registers, and stores that. Then comes
// either a gate or any other formula.
struct Epilogue {
  const float* bias = nullptr;
  Input residual{};  // or with null data
  float lower = -kInfinity, upper = kInfinity;
  Input gate{};  // or with null data
  const Rest* rest = nullptr;

  // For neighbouring pixels that have just been stored.
  WG_INLINE void finish(const Output& y, Index n, Index row, Range columns, Range channels) const {
    if (gate.data) apply_gate(y, n, row, columns, channels);
    if (!rest) return;
    if (!rest->formula.is_unary()) return apply_rest(y, n, row, columns, channels);
    const Plane values{reinterpret_cast<char*>(y.pixel(n, row, columns.begin) + channels.begin),
                       y.x_stride * Index(sizeof(float))};
    const Index pixels = columns.size(), rows = y.x_stride == channels.size() ? 1 : pixels;
    rest->formula.apply_in_place(values, rows, channels.size() * (rows == 1 ? pixels : 1));
  }

 private:
  WG_INLINE void apply_gate(const Output& y, Index n, Index row, Range columns,
                            Range channels) const {
    for (Index column = columns.begin; column < columns.end; ++column) {
      float* values = y.pixel(n, row, column);
      const float* gates = gate.pixel(n, row, column);
      for (Index c = channels.begin; c < channels.end; c += kLanes) {
        const Index count = channels.end - c;
        store(values + c, gated(load(values + c, count), load(gates + c, count)), count);
      }
    }
  }

  void apply_rest(const Output& y, Index n, Index row, Range columns, Range channels) const;
};

// Reads an epilogue for `y`: the bias, the residual, the bounds, the gate and the rest.
class EpilogueRecord {
 public:
  EpilogueRecord(Arguments& arguments, const Output& y);
  EpilogueRecord(const EpilogueRecord&) = delete;

  Epilogue epilogue;

 private:
  union {
    Rest rest_;
  };
};

// Calls body(first pixel, length) for parts of rows, of at most `longest` pixels.
template <class Body>
WG_INLINE void for_each_strip(const Output& y, Range pixels, Index longest, const Body& body) {
  Cursor(pixels.begin, y.height, y.width)
      .for_each_run(pixels.size(), [&](Index, Cursor at, Index length) WG_LAMBDA {
        for (const Index end = at.x + length; at.x < end; at.x += longest)
          body(at, min(longest, end - at.x));
      });
}

}  // namespace wingrad::WG_ISA
