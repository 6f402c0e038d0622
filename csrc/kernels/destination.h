// The output rows of a gathered product, and their epilogue.
#pragma once

#include "kernels/bfloat16.h"
#include "kernels/epilogue.h"
#include "kernels/paired.h"
#include "kernels/sparse.h"

namespace wingrad::WG_ISA {

// Between the chunks of a sum, the output itself holds the total so far.
class Destination {
 public:
  static constexpr Index kMostRows = 384;

  // Pixels `rows` of y, or of a list of its pixels, from channel `first_channel` on.
  Destination(const Output& y, const Epilogue& epilogue, Range rows, Index first_channel,
              const Pixels& pixels = {})
      : image_(y),
        epilogue_(epilogue),
        pixels_(pixels),
        range_(rows),
        first_channel_(first_channel),
        bias_(epilogue.bias ? epilogue.bias + first_channel : nullptr),
        has_residual_(epilogue.residual.data),
        has_gate_(epilogue.gate.data),
        rows_(rows.size()) {
    for_each_run(y, pixels, rows, [&](Index row, const Cursor& at, Index length) WG_LAMBDA {
      const auto point = [&](auto* rows, const auto& image) WG_LAMBDA {
        if (image.data)
          fill_pointers(rows + row, length, image.pixel(at.n, at.y, at.x) + first_channel,
                        image.x_stride);
      };
      point(y_, y), point(residual_, epilogue.residual), point(gate_, epilogue.gate);
    });
  }

  // Adds one chunk, of which `product` gives the operands. With a Sparsity it skips zeros, with
  // BalancedRows it pairs terms, and with RoundedRows it multiplies in bfloat16.
  template <class... Method>
  void add(GatheredProduct product, Range columns, bool is_first, bool is_last,
           Method... method) const {
    product.y = y_;
    product.rows = rows_;
    product.columns = columns;
    product.addend = !is_first ? y_ : has_residual_ ? residual_ : nullptr;
    product.bias = is_first ? bias_ : nullptr;
    product.lower = is_last ? epilogue_.lower : -kInfinity;
    product.upper = is_last ? epilogue_.upper : kInfinity;
    product.gate = is_last && has_gate_ ? gate_ : nullptr;
    multiply_gathered(product, method...);
    if (is_last && epilogue_.rest && epilogue_.rest->formula.is_unary()) finish(columns);
  }

  // After all chunks of all `columns`. A formula with operands of its own has waited till now,
  // since a panel of those is a line from each of many pages.
  void complete(Range columns) const {
    if (epilogue_.rest && !epilogue_.rest->formula.is_unary()) finish(columns);
  }

 private:
  void finish(Range columns) const {
    const Range channels{first_channel_ + columns.begin, first_channel_ + columns.end};
    for_each_run(image_, pixels_, range_, [&](Index, const Cursor& at, Index length) {
      epilogue_.finish(image_, at.n, at.y, {at.x, at.x + length}, channels);
    });
  }

  const Output& image_;
  const Epilogue& epilogue_;
  const Pixels pixels_;
  const Range range_;
  const Index first_channel_;
  const float* const bias_;
  const bool has_residual_, has_gate_;
  const Index rows_;
  float* y_[kMostRows];
  const float *residual_[kMostRows], *gate_[kMostRows];
};

}  // namespace wingrad::WG_ISA
