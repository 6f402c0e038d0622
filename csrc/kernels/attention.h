// What attention's forward and backward passes share: their arguments, and one head's share of
// them.
#pragma once

#include "kernels/common.h"
#include "kernels/vector_math.h"

namespace wingrad::WG_ISA::attention {

constexpr Index kKeyBlock = 96;  // keys whose scores stay in L1
constexpr int kMostMasks = 8;

using Bits = std::uint32_t __attribute__((vector_size(sizeof(Vec))));

// As in ops/attention.py.
enum class Masking { add, multiply, select, blank };
enum class Guard { none, hidden, nan };

// One matrix of a batch.
template <class Element>
struct Matrix {
  Element* data;
  Index row_stride, column_stride = 1;

  WG_INLINE Element* at(Index row, Index column = 0) const {
    return data + row * row_stride + column * column_stride;
  }
};

// A matrix whose columns are adjacent.
struct Features {
  const float* data;
  Index stride, columns;

  WG_INLINE const float* row(Index index) const { return data + index * stride; }
};

struct Interval {
  float least, most;  // NaN if they are to cover one
};

struct Mask {
  Masking how;
  Matrix<const float> floats;  // one of these two has no data
  Matrix<const std::uint8_t> flags;

  WG_INLINE bool is_same_for_all_queries() const { return floats.row_stride == 0; }
  WG_INLINE float entry(Index query, Index key) const {
    return floats.data ? *floats.at(query, key) : *flags.at(query, key);
  }

  // A query's entries for some keys, as floats. They are in `room` unless they lie so already.
  const float* row(Index query, Range keys, float* room) const;
  Interval entries(Range queries, Range keys) const;
  bool changes_nothing(Range queries, Range keys) const;
};

// What is the same for all heads.
struct Problem {
  Index queries, keys, depth, width;  // L, S, D and E
  float scale, fill;
  Range band;  // a query sees a key only if this has the key's position less its own
  Guard guard;
  int mask_count;
  bool drops;              // whether there is dropout
  std::int32_t threshold;  // it keeps the weights whose hash is at least this,
  float gain;              // and multiplies them by this

  // The keys that the band shows to some of `rows`.
  Range in_band(Range rows) const {
    const Index begin = min(max(rows.begin + band.begin, 0), keys);
    return {begin, max(begin, min(rows.end - 1 + band.end, keys))};
  }
  bool band_hides_any(Range rows, Range some) const {
    return !band.has(some.begin - (rows.end - 1)) || !band.has(some.end - 1 - rows.begin);
  }
};

struct Head : Problem {
  Features q, k, v;
  Mask masks[kMostMasks];
  Matrix<const std::int32_t> query_bits, key_bits;  // a column and a row, if it drops
  Features gradient{};                              // of the result, in a backward pass
  mutable float known_reach = -1;

  template <class Number>
  WG_INLINE Number masked(Number scores, Masking how, Number mask) const {
    return how == Masking::add        ? scores + mask
           : how == Masking::multiply ? scores * mask
                                      : (mask != 0 ? scores : fill - Number{});
  }

  // No score is larger in magnitude before the masks. It is infinite if no key may be skipped: a
  // weight of zero does not cancel a NaN or an infinity.
  float reach() const { return known_reach < 0 ? known_reach = find_reach() : known_reach; }
  float find_reach() const;

  // Copies the keys and the values out of their projections, where their rows lie so far apart that
  // they evict each other from the caches.
  void gather(float* room);
  Index gathered_size() const { return keys * (round_up(depth, kLine) + round_up(width, kLine)); }
};

// Finds the keys whose weights are exactly zero for some queries, without computing their scores:
// those that are masked with -inf, or with so low a number that the exponential underflows.
class Horizon {
 public:
  Horizon(const Head& head, Range rows) : head_(head), rows_(rows) {}

  // Calls body(keys) for each block of keys, less the hidden ones at its ends. Blocks have fixed
  // places, so skipping does not change how any sum is rounded.
  template <class Body>
  WG_INLINE void for_each_block(const Body& body) {
    for (Index first = 0; first < head_.keys; first += kKeyBlock) {
      const Range keys = trimmed({first, min(first + kKeyBlock, head_.keys)});
      if (keys.size() > 0) body(keys);
    }
  }

 private:
  Range trimmed(Range keys);
  bool hides(Range keys);
  float find_negligible() const;
  float masked_score(float score, Index query, Index key) const;

  const Head& head_;
  const Range rows_;
  float negligible_ = __builtin_nanf("");  // masked scores below this have no weight, once known
};

// The rows of the head that a task takes next, which are fetched one by one between products. They
// come from another core's cache, and a short head would spend a fifth of its time waiting for
// them.
class NextHead {
 public:
  NextHead() = default;
  NextHead(const Head& head, Matrix<float> result)
      : q_(head.q), k_(head.k), v_(head.v), y_(result) {
    constexpr Index kMostFloats = 1 << 15;  // of the keys and values, so that two heads fit L2
    rows_ = min(min(head.queries, head.keys), kMostFloats / (head.depth + head.width));
  }

  WG_INLINE void fetch_a_row() {
    if (row_ == rows_) return;
    for (Index i = 0; i < k_.columns; i += kLine) {
      prefetch_to_l2(address(q_.row(row_), i));
      prefetch_to_l2(address(k_.row(row_), i));
    }
    for (Index i = 0; i < v_.columns; i += kLine) {
      prefetch_to_l2(address(v_.row(row_), i));
      prefetch_to_write(address(y_.at(row_), i));
    }
    ++row_;
  }

 private:
  Features q_{}, k_{}, v_{};
  Matrix<float> y_{};
  Index row_ = 0, rows_ = 0;
};

// The arguments of a launch. All arrays have been stretched to one batch.
struct Batch : Problem {
  View q, k, v, masks[kMostMasks], query_bits, key_bits;
  Masking masking[kMostMasks];
  Index heads;

  explicit Batch(Arguments& arguments);

  // Requires a matrix of this kind for each head.
  View matrices(const View& view, Type type, Index rows, Index columns) const;
  View features(const View& view, Index rows, Index columns) const;  // adjacent floats

  Head head(Index number) const;
  Features features_of(const View& view, Index head) const;

  template <class Element>
  Matrix<Element> matrix_of(const View& view, Index head) const {
    const int rows = view.rank - 2, columns = view.rank - 1;
    return {reinterpret_cast<Element*>(view.data) + offset_of(view, head),
            view.shape[rows] > 1 ? view.stride[rows] : 0,
            view.shape[columns] > 1 ? view.stride[columns] : 1};
  }

 private:
  static Index offset_of(const View& view, Index head);
};

constexpr float kUnderflow = -87.3f;  // from here down, `weight_of` is zero

// e^x for x <= 0, with a relative error of 2e-7. It is never denormal, since products with
// denormals are slow.
WG_INLINE Vec weight_of(Vec x) {
  // Adding 1.5 * 2^23 rounds to an integer n, and the low bits become the exponent of 2^(n - 1).
  constexpr float kRound = 12582912.0f + 126, kLog2E = 1.44269504f;
  x = at_least(x, splat(kUnderflow));
  const Vec shifted = x * kLog2E + kRound, r = x * kLog2E - (shifted - kRound);
  // A minimax fit of 2^(r + 1), for |r| <= 1/2.
  return Vec(Bits(shifted) << 23) *
         polynomial(r, 0.00265294544, 0.0193430256, 0.111014675, 0.480444842, 1.38629396, 2.);
}

// What to subtract from scores whose largest is `top`. Scores of -inf must stay so.
WG_INLINE Vec shift_for(Vec top) { return top == -kInfinity ? Vec{} : top; }

}  // namespace wingrad::WG_ISA::attention
