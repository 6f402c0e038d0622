// A panel of one head's queries, with a query in each lane.
//
// Its scores are thus transposed: the products have the keys or the values on the left, which the
// micro-kernel reads unpacked, and a softmax runs down a lane. Every array here has a row of kWidth
// floats for each feature or each key.
#pragma once

#include "kernels/attention.h"
#include "kernels/sums.h"

namespace wingrad::WG_ISA::attention {

template <int Vectors>
class Panel {
 public:
  static constexpr Index kWidth = Vectors * kLanes;

  static Index scratch_size(const Problem& problem) { return (problem.depth + kKeyBlock) * kWidth; }

 protected:
  Panel(const Head& head, Range rows, float* scratch, NextHead& next)
      : head_(head), rows_(rows), next_(next), free_(scratch) {
    queries_ = take(head.depth), mask_rows_ = take(kKeyBlock);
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

  // Calls body(a vector of one column of the panel's rows, its offset in one of the arrays).
  template <class Body>
  WG_INLINE void for_each_column(const float* from, Index stride, Index columns,
                                 const Body& body) const {
    for (Index first = 0; first < kWidth; first += kLanes) {
      const Index height = rows_.size() - first;
      const auto square = [&](Index column, Index height, Index width) WG_LAMBDA {
        Vec values[kLanes];
        const float* row = from + first * stride + column;
        WG_UNROLL for (int i = 0; i < kLanes; ++i) {
          values[i] = load(row, width);
          if (i + 1 < height) row += stride;  // lanes past the last query repeat it
        }
        transpose(values);
        WG_UNROLL for (int i = 0; i < kLanes; ++i) if (i < width)
            body(values[i], (column + i) * kWidth + first);
      };
      Index column = 0;
      for (; column + kLanes <= columns && height >= kLanes; column += kLanes)
        square(column, kLanes, kLanes);
      for (; column < columns; column += kLanes) square(column, height, columns - column);
    }
  }

  // The panel's rows of a matrix, transposed.
  __attribute__((noinline)) void pack(const Features& from, float factor, float* to) const {
    for_each_column(from.row(rows_.begin), from.stride, from.columns,
                    [&](Vec column, Index at) WG_LAMBDA { store(to + at, column * factor); });
  }

  // The reverse, with a factor for each query. `from` has a multiple of kLanes rows.
  __attribute__((noinline)) void unpack(const float* from, Index columns,
                                        const Vec (&factors)[Vectors], Matrix<float> to) const {
    for (int vector = 0; vector < Vectors; ++vector) {
      const Index first = rows_.begin + vector * kLanes, height = rows_.end - first;
      const Vec factor = factors[vector];
      for (Index column = 0; column < columns; column += kLanes) {
        Vec values[kLanes];
        WG_UNROLL for (int i = 0; i < kLanes; ++i) values[i] =
            load(from + (column + i) * kWidth + vector * kLanes) * factor;
        transpose(values);
        float* corner = to.at(first) + column;
        WG_UNROLL for (int i = 0; i < kLanes; ++i) if (i < height)
            store(corner + i * to.row_stride, values[i], columns - column);
      }
    }
  }

  float* take_zeros(Index rows) {
    float* array = take(round_up(rows, kLanes));
    return zero_floats(array, free_ - array), array;
  }

  // to = matrix[keys] @ packed
  __attribute__((noinline)) void project(const Features matrix, Range keys, const float* packed,
                                         float* to) {
    for_each_group(keys.size(), [&](auto rows, Index first) WG_LAMBDA {
      next_.fetch_a_row();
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
  __attribute__((noinline)) void mix(const Features matrix, Range keys, const float* weights,
                                     const Vec (&decay)[Vectors], float* results) {
    for_each_group(matrix.columns, [&](auto rows, Index first) WG_LAMBDA {
      next_.fetch_a_row();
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

  __attribute__((noinline)) void apply(const Mask& mask, Range keys, float* scores) const {
    const float* first = mask.row(rows_.begin, keys, mask_rows_);
    const bool is_shared = mask.is_same_for_all_queries(), is_copied = first == mask_rows_;
    for (Index i = 1; i < rows_.size() && is_copied && !is_shared; ++i)
      mask.row(rows_.begin + i, keys, mask_rows_ + i * kKeyBlock);
    with_constant<3>(int(mask.how) + 1, [&](auto number) WG_LAMBDA {
      constexpr auto how = Masking(decltype(number)::value - 1);
      const auto apply_to = [&](float* at, Vec entries)
                                WG_LAMBDA { store(at, head_.masked(load(at), how, entries)); };
      if (is_shared)
        for_each_vector(scores, keys.size(), [&](Index row, int, float* at) WG_LAMBDA {
          apply_to(at, splat(first[row]));
        });
      else
        for_each_column(first, is_copied ? kKeyBlock : mask.floats.row_stride, keys.size(),
                        [&](Vec entries, Index at) WG_LAMBDA { apply_to(scores + at, entries); });
    });
  }

  NextHead& next_;
  float* free_;
  Bits query_bits_[Vectors];
};

}  // namespace wingrad::WG_ISA::attention
