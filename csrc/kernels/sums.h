// The sums that a micro-kernel holds in registers, and the ways in which they leave.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

// Narrow vectors leave too few free issue slots to prefetch and count at every step.
constexpr int kStepsPerLook = kLanes == 16 ? 1 : 4;

// Calls body(rows as a constant, first row) for each group of rows that a micro-kernel takes. The
// last ones share their rows, since a group of under four has too few sums to hide their latency.
template <class Body>
WG_INLINE void for_each_group(Index rows, const Body& body) {
  static_assert(kRows == 6);  // the ends are 5 + 4 + 4, 4 + 4 and 5 + 4
  const Index rest = rows % kRows;
  const Index shared = rest == 0 || rest > 3 ? rest : min(rows, rest + (rest == 1 ? 2 : 1) * kRows);
  Index first = 0;
  for (; first < rows - shared; first += kRows) body(std::integral_constant<int, kRows>(), first);
  for (Index size; first < rows; first += size) {
    size = ceil_div(rows - first, ceil_div(rows - first, kRows));
    with_constant<kRows - 1>(size, [&](auto constant) WG_LAMBDA { body(constant, first); });
  }
}

// Calls group(rows, vectors, first row) for each group of rows, the first two as constants.
template <class Group>
WG_INLINE void for_each_row_group(Index rows, Index vectors, const Group& group) {
  with_constant<kVectors>(vectors, [&](auto width) WG_LAMBDA {
    for_each_group(rows, [&](auto size, Index first) WG_LAMBDA { group(size, width, first); });
  });
}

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

// The same for whole vectors a row at a time, for kernels whose sums are so short that each test
// counts. A chunk in the middle of a sum only adds, and so does not `finish`.
template <bool Adds, bool Finishes, bool Gates>
struct Ending {
  static constexpr bool adds = Adds, finishes = Finishes, gates = Gates;
};

template <class Body>
WG_INLINE auto with_ending(const GatheredProduct& product, const Body& body) {
  if (product.only_adds()) return body(Ending<true, false, false>());
  if (product.gate)
    return product.addend ? body(Ending<true, true, true>()) : body(Ending<false, true, true>());
  return product.addend ? body(Ending<true, true, false>()) : body(Ending<false, true, false>());
}

struct RowTarget {
  float* y;
  const float *addend, *gate;
};

template <class End, int Vectors>
class RowFinisher {
 public:
  WG_INLINE explicit RowFinisher(const GatheredProduct& product)
      : column_(product.columns.begin), lower_(splat(product.lower)), upper_(splat(product.upper)) {
    WG_UNROLL for (int i = 0; i < Vectors; ++i) bias_[i] =
        product.bias ? load(product.bias + column_ + i * kLanes) : Vec{};
  }

  static WG_INLINE RowTarget target_of(const GatheredProduct& product, Index row) {
    return {product.y[row], End::adds && End::finishes ? product.addend[row] : nullptr,
            End::gates ? product.gate[row] : nullptr};
  }

  WG_INLINE void fetch(const RowTarget& row) const {
    WG_UNROLL for (int line = 0; line < Vectors * kLanes; line += kLine) {
      prefetch_to_write(address(row.y, column_ + line));
      if (End::adds && End::finishes) prefetch(address(row.addend, column_ + line));
      if (End::gates) prefetch(address(row.gate, column_ + line));
    }
  }

  // sum(i) is the row's vector i.
  template <class Sum>
  WG_INLINE void finish(const RowTarget& row, const Sum& sum) const {
    float* y = pinned(row.y + column_);
    const float* addend = End::adds && End::finishes ? pinned(row.addend + column_) : y;
    const float* gate = End::gates ? pinned(row.gate + column_) : nullptr;
    WG_UNROLL for (int i = 0; i < Vectors; ++i) {
      Vec value = End::finishes ? sum(i) + bias_[i] : sum(i);
      if (End::adds) value += load(addend + i * kLanes);
      if (End::finishes) value = clamp(value, lower_, upper_);
      store(y + i * kLanes, End::gates ? gated(value, load(gate + i * kLanes)) : value);
    }
  }

 private:
  const Index column_;
  const Vec lower_, upper_;
  Vec bias_[Vectors];
};

}  // namespace wingrad::WG_ISA
