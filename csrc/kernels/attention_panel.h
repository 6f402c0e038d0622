// A panel of one head's queries, with a query in each lane.
//
// Its scores are thus transposed: the products have the keys or the values on the left, which the
// micro-kernel reads unpacked, and a softmax runs down a lane. Every array here has a row of kWidth
// floats for each feature or each key.
#pragma once

#include "kernels/attention.h"
#include "kernels/sums.h"

namespace wingrad::WG_ISA::attention {

// Calls body(rows as a constant, first row) for each group of rows that the micro-kernel takes. The
// last two share their rows, since a group of few has too few sums to hide their latency.
template <class Body>
WG_INLINE void for_each_group(Index rows, const Body& body) {
  for (Index first = 0, size; first < rows; first += size) {
    const Index rest = rows - first;
    size = rest > kRows && rest < 2 * kRows - 2 ? (rest + 1) / 2 : min(rest, kRows);
    with_constant<kRows>(size, [&](auto constant) WG_LAMBDA { body(constant, first); });
  }
}

template <int Vectors>
class Panel {
 public:
  static constexpr Index kWidth = Vectors * kLanes;

  static Index scratch_size(const Problem& problem) {
    return (problem.depth + 2 * kKeyBlock) * kWidth;
  }

 protected:
  Panel(const Head& head, Range rows, float* scratch) : head_(head), rows_(rows), free_(scratch) {
    queries_ = take(head.depth), mask_ = take(kKeyBlock), mask_rows_ = take(kKeyBlock);
    pack(head.q, head.scale, queries_);
    for (int i = 0; i < Vectors; ++i) top_[i] = splat(-kInfinity), query_bits_[i] = Bits{};
    for (Index i = 0; i < rows.size() && head.drops; ++i)
      query_bits_[i / kLanes][i % kLanes] = *head.query_bits.at(rows.begin + i);
  }

  float* take(Index rows) { return (free_ += rows * kWidth) - rows * kWidth; }

  // Calls body(row, vector, its place) for `rows` rows of one of the arrays.
  template <class Body>
  static WG_INLINE void for_each_vector(float* array, Index rows, const Body& body) {
    for (Index row = 0; row < rows; ++row) {
      WG_UNROLL for (int i = 0; i < Vectors; ++i) body(row, i, array + row * kWidth + i * kLanes);
    }
  }

  // The panel's rows of a matrix, transposed.
  void pack(const Features& from, float factor, float* to) const {
    transpose_block(from.row(rows_.begin), from.stride, to, kWidth, rows_.size(), from.columns,
                    kWidth);
    for_each_vector(to, from.columns,
                    [&](Index, int, float* at) WG_LAMBDA { store(at, load(at) * factor); });
  }

  // The reverse, with a factor for each query.
  void unpack(float* from, Index columns, const Vec (&factors)[Vectors], Matrix<float> to) const {
    for_each_vector(from, columns,
                    [&](Index, int i, float* at) WG_LAMBDA { store(at, load(at) * factors[i]); });
    transpose_block(from, kWidth, to.at(rows_.begin), to.row_stride, columns, rows_.size(),
                    columns);
  }

  // to = matrix[keys] @ packed
  static __attribute__((noinline)) void project(const Features matrix, Range keys,
                                                const float* packed, float* to) {
    for_each_group(keys.size(), [&](auto rows, Index first) WG_LAMBDA {
      const float *a = matrix.row(keys.begin + first), *b = packed;
      Sums<rows, Vectors> sums;
      sums.add(
          matrix.columns, [&](int row, Index i) WG_LAMBDA { return a[row * matrix.stride + i]; }, b,
          [] {});
      sums.each([&](int row, int i) WG_LAMBDA {
        store(to + (first + row) * kWidth + i * kLanes, sums.at[row][i]);
      });
    });
  }

  // results = results * decay + matrix[keys]ᵀ @ weights
  static __attribute__((noinline)) void mix(const Features matrix, Range keys, const float* weights,
                                            const Vec (&decay)[Vectors], float* results) {
    for_each_group(matrix.columns, [&](auto rows, Index first) WG_LAMBDA {
      const float *a = matrix.row(keys.begin) + first, *b = weights;
      Sums<rows, Vectors> sums;
      sums.add(
          keys.size(), [&](int row, Index i) WG_LAMBDA { return a[i * matrix.stride + row]; }, b,
          [] {});
      sums.each([&](int row, int i) WG_LAMBDA {
        float* at = results + (first + row) * kWidth + i * kLanes;
        store(at, load(at) * decay[i] + sums.at[row][i]);
      });
    });
  }

  // The masked scores of a block of keys, which raise `top_`.
  void score(Range keys, float* scores) {
    project(head_.k, keys, queries_, scores);
    if (head_.band_hides_any(rows_, keys)) apply_band(keys, scores);
    for (int i = 0; i < head_.mask_count; ++i)
      if (!head_.masks[i].changes_nothing(rows_, keys)) apply(head_.masks[i], keys, scores);
    Vec top[Vectors];
    for (int i = 0; i < Vectors; ++i) top[i] = top_[i];
    const Index half = (keys.size() + 1) / 2, apart = (keys.size() - half) * kWidth;
    for_each_vector(scores, half, [&](Index, int i, float* at) WG_LAMBDA {
      top[i] = at_least(top[i], at_least(load(at), load(at + apart)));
    });
    for (int i = 0; i < Vectors; ++i) top_[i] = top[i];
  }

  // Turns scores into weights relative to `top_`, and adds those to `total`. A NaN reaches it.
  __attribute__((noinline)) void weigh(float* scores, Index keys, Vec (&total)[Vectors]) const {
    Vec shift[Vectors], sum[Vectors] = {};
    for (int i = 0; i < Vectors; ++i) shift[i] = shift_for(top_[i]);
    for_each_vector(scores, keys, [&](Index, int i, float* at) WG_LAMBDA {
      const Vec weight = weight_of(load(at) - shift[i]);
      sum[i] += weight;
      store(at, weight);
    });
    for (int i = 0; i < Vectors; ++i) total[i] += sum[i];
  }

  // Zeroes the entries that dropout drops. The hash is `_dropout_factors` of ops/attention.py.
  void drop(Range keys, float* entries) const {
    const std::int32_t threshold = head_.threshold;
    const auto key_bits = head_.key_bits;
    for_each_vector(entries, keys.size(), [&](Index row, int i, float* at) WG_LAMBDA {
      Bits hash = (query_bits_[i] ^ std::uint32_t(*key_bits.at(0, keys.begin + row))) * 0x21f0aaad;
      hash = (hash ^ Bits(IntVec(hash) >> 15)) * 0x735a2d97;
      store(at, IntVec(hash) >= threshold ? load(at) : Vec{});
    });
  }

  const Head& head_;
  const Range rows_;
  float *queries_, *mask_rows_;
  Vec top_[Vectors];  // the largest score so far

 private:
  void apply_band(Range keys, float* scores) const {
    const Range band = head_.band;
    const auto below = [](Index lane) WG_LAMBDA { return lanes_below(min(max(lane, 0), kLanes)); };
    for_each_vector(scores, keys.size(), [&](Index row, int i, float* at) WG_LAMBDA {
      const Index ahead = keys.begin + row - (rows_.begin + i * kLanes);  // of the first lane
      const IntVec is_shown = below(ahead - band.begin + 1) & ~below(ahead - band.end + 1);
      store(at, is_shown ? load(at) : splat(-kInfinity));
    });
  }

  void apply(const Mask& mask, Range keys, float* scores) const {
    const Masking how = mask.how;
    const float* first = mask.row(rows_.begin, keys, mask_rows_);
    if (mask.is_same_for_all_queries())
      return for_each_vector(scores, keys.size(), [&](Index row, int, float* at) WG_LAMBDA {
        store(at, head_.masked(load(at), how, splat(first[row])));
      });
    const bool is_copied = first == mask_rows_;
    for (Index i = 1; i < rows_.size() && is_copied; ++i)
      mask.row(rows_.begin + i, keys, mask_rows_ + i * kKeyBlock);
    transpose_block(first, is_copied ? kKeyBlock : mask.floats.row_stride, mask_, kWidth,
                    rows_.size(), keys.size(), kWidth);
    const Index apart = mask_ - scores;
    for_each_vector(scores, keys.size(), [&](Index, int, float* at) WG_LAMBDA {
      store(at, head_.masked(load(at), how, load(at + apart)));
    });
  }

  float *free_, *mask_;
  Bits query_bits_[Vectors];
};

}  // namespace wingrad::WG_ISA::attention
