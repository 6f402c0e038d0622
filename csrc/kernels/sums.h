// The sums that a micro-kernel holds in registers, and the ways in which they leave.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

// Narrow vectors leave too few free issue slots to prefetch and count at every step.
constexpr int kStepsPerLook = kLanes == 16 ? 1 : 4;

template <int Rows, int Vectors>
struct Sums {
  Vec at[Rows][Vectors];

  WG_INLINE Sums() {
    each([&](int row, int vector) WG_LAMBDA { at[row][vector] = Vec{}; });
  }

  template <class Body>
  static WG_INLINE void each(const Body& body) {
    WG_UNROLL for (int row = 0; row < Rows; ++row) {
      WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) body(row, vector);
    }
  }

  // Adds `depth` steps, where element(row, k) reads A, and moves `b` past them.
  template <class Element, class Look>
  WG_INLINE void add(Index depth, const Element& element, const float*& b, const Look& look) {
    const auto step = [&](Index k) WG_LAMBDA {
      Vec panel_row[Vectors];
      WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) panel_row[vector] =
          load(b + vector * kLanes);
      WG_UNROLL for (int row = 0; row < Rows; ++row) {
        const Vec factor = splat(element(row, k));
        WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) at[row][vector] +=
            factor * panel_row[vector];
      }
      b += Vectors * kLanes;
    };
    Index k = 0;
    for (; k + kStepsPerLook <= depth; k += kStepsPerLook) {
      look();
      WG_UNROLL for (int i = 0; i < kStepsPerLook; ++i) step(k + i);
    }
    for (; k < depth; ++k) step(k);
  }

  // Into rows of kPanel floats. Wider sums go on in the next panel.
  WG_INLINE void put(float* c, Index panel_stride, bool accumulate) {
    const auto place = [&](int row, int vector) WG_LAMBDA {
      return c + vector / kVectors * panel_stride + row * kPanel + vector % kVectors * kLanes;
    };
    // Adding a block's sum, rather than going on from the total, keeps the rounding error low.
    if (accumulate)
      each([&](int row, int vector) WG_LAMBDA { at[row][vector] += load(place(row, vector)); });
    each([&](int row, int vector) WG_LAMBDA { store(place(row, vector), at[row][vector]); });
  }
};

// Before the product, what `finish` will touch.
template <int Rows, int Vectors>
WG_INLINE void fetch_outputs(const GatheredProduct& product, Index first) {
  const Index column = product.columns.begin;
  WG_UNROLL for (int row = 0; row < Rows; ++row) {
    WG_UNROLL for (int line = 0; line < Vectors * kLanes; line += kLine) {
      prefetch_to_write(address(product.y[first + row], column + line));
      if (product.addend) prefetch(address(product.addend[first + row], column + line));
      if (product.gate) prefetch(address(product.gate[first + row], column + line));
    }
  }
}

template <int Rows, int Vectors>
WG_INLINE void finish(Sums<Rows, Vectors>& sums, const GatheredProduct& product, Index first) {
  const Index column = product.columns.begin;
  const Index tail = product.columns.size() - (Vectors - 1) * kLanes;
  const auto count = [&](int vector) WG_LAMBDA { return vector + 1 < Vectors ? kLanes : tail; };
  if (const float* bias = product.bias)
    sums.each([&](int row, int vector) WG_LAMBDA {
      sums.at[row][vector] += load(bias + column + vector * kLanes, count(vector));
    });
  if (const float* const* addend = product.addend)
    sums.each([&](int row, int vector) WG_LAMBDA {
      sums.at[row][vector] += load(addend[first + row] + column + vector * kLanes, count(vector));
    });
  const Vec lower = splat(product.lower), upper = splat(product.upper);
  if (product.lower != -kInfinity || product.upper != kInfinity)
    sums.each([&](int row, int vector)
                  WG_LAMBDA { sums.at[row][vector] = clamp(sums.at[row][vector], lower, upper); });
  if (const float* const* gate = product.gate)
    sums.each([&](int row, int vector) WG_LAMBDA {
      const Vec open = load(gate[first + row] + column + vector * kLanes, count(vector));
      sums.at[row][vector] = gated(sums.at[row][vector], open);
    });
  WG_UNROLL for (int row = 0; row < Rows; ++row) {
    float* y = product.y[first + row] + column;
    WG_UNROLL for (int vector = 0; vector < Vectors; ++vector)
        store(y + vector * kLanes, sums.at[row][vector], count(vector));
  }
}

}  // namespace wingrad::WG_ISA
