// softmax(queries @ keysᵀ) @ values, without storing the scores.
//
// A task takes one head and a panel of queries, with a query in each lane. Its scores are thus
// transposed: both products have the keys or the values on the left, which the micro-kernel reads
// where they lie, and a softmax runs down a lane. The keys come in blocks that stay in L1, and what
// has been summed is rescaled whenever a block brings a larger score (Milakov and Gimelshein's
// online softmax). Queries too few to fill a vector go one by one, with their features in the
// lanes.
#include "kernels/sums.h"
#include "kernels/vector_math.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kKeyBlock = 96;
constexpr int kMostMasks = 8;

// As in ops/attention.py.
enum class Masking { add, multiply, select, blank };
enum class Guard { none, hidden, nan };

// One matrix of a batch.
template <class Element>
struct Matrix {
  Element* data;
  Index row_stride, column_stride;

  WG_INLINE Element* at(Index row, Index column = 0) const {
    return data + row * row_stride + column * column_stride;
  }
};

struct Mask {
  Masking how;
  Matrix<const float> floats;  // one of these two has no data
  Matrix<const std::uint8_t> flags;

  WG_INLINE bool is_same_for_all_queries() const { return floats.row_stride == 0; }

  // A query's entries for some keys, as floats. They are in `room` unless they lie so already.
  const float* row(Index query, Range keys, float* room) const {
    const Index step = floats.column_stride;
    if (floats.data && step == 1) return floats.at(query, keys.begin);
    if (floats.data)
      for (Index i = 0; i < keys.size(); ++i) room[i] = *floats.at(query, keys.begin + i);
    else if (const std::uint8_t* from = flags.at(query, keys.begin); step == 1)
      for (Index i = 0; i < keys.size(); ++i) room[i] = from[i];
    else
      for (Index i = 0; i < keys.size(); ++i) room[i] = from[i * step];
    return room;
  }
};

// What is the same for all heads.
struct Problem {
  Index queries, keys, depth, width;  // L, S, D and E
  float scale, fill;
  bool is_causal;
  Guard guard;
  int mask_count;
};

struct Head : Problem {
  Matrix<const float> q, k, v;
  Matrix<float> y;
  Mask masks[kMostMasks];

  WG_INLINE Vec masked(Vec scores, Masking how, Vec mask) const {
    return how == Masking::add        ? scores + mask
           : how == Masking::multiply ? scores * mask
                                      : (mask != 0 ? scores : splat(fill));
  }

  // The keys from here on have no weight for any of `rows`.
  Index keys_seen_by(Range rows) const {
    for (int i = 0; i < mask_count; ++i)
      if (masks[i].how != Masking::select || fill != -kInfinity) return keys;
    return is_causal ? min(keys, rows.end) : keys;
  }
};

// For x <= 0. What would be denormal is zero, since products with denormals are slow.
WG_INLINE Vec weight_of(Vec x) {
  constexpr float kLeast = -87;
  const Exponential e(at_least(x, splat(kLeast)));
  const Vec power = power_of_two(e.exponent);
  return x < kLeast ? Vec{} : power * e.fraction + power;
}

// What to subtract from scores whose largest is `top`. Scores of -inf must stay so.
WG_INLINE Vec shift_for(Vec top) { return top == -kInfinity ? Vec{} : top; }

// Adds 0 * values for `keys` to the results of `rows`: nothing, or NaN where a value is not finite.
void add_weightless(const Head& head, Range rows, Range keys) {
  const bool is_adjacent = head.v.column_stride == 1;
  for (Index column = 0; column < head.width && keys.size() > 0; column += kLanes) {
    const Index count = min(kLanes, head.width - column);
    FiniteCheck check;
    for (Index key = keys.begin; key < keys.end; ++key) {
      Vec values = is_adjacent ? load(head.v.at(key, column), count) : Vec{};
      for (Index i = 0; i < count && !is_adjacent; ++i) values[i] = *head.v.at(key, column + i);
      check.see(values);
    }
    for (Index row = rows.begin; row < rows.end && !check.passed(); ++row)
      store(head.y.at(row, column), load(head.y.at(row, column), count) + check.poison, count);
  }
}

// Redoes the result of a query whose weights are to be zeros. `total` is their sum before that.
void apply_guard(const Head& head, Index query, float total) {
  bool is_blank =
      total == 0 ? head.guard != Guard::none : total != total && head.guard == Guard::nan;
  for (int i = 0; i < head.mask_count; ++i)
    is_blank |= head.masks[i].how == Masking::blank && *head.masks[i].flags.at(query);
  if (!is_blank) return;
  zero_floats(head.y.at(query), head.width);
  add_weightless(head, {query, query + 1}, {0, head.keys});
}

// Calls body(rows as a constant, first row) for each group of rows that the micro-kernel takes.
template <class Body>
WG_INLINE void for_each_group(Index rows, const Body& body) {
  Index first = 0;
  for (; first + kRows <= rows; first += kRows) body(std::integral_constant<int, kRows>(), first);
  if (first < rows)
    with_constant<kRows - 1>(rows - first, [&](auto rest) WG_LAMBDA { body(rest, first); });
}

// Fetches the lines of a matrix's rows while the rows before them are multiplied.
WG_INLINE void prefetch_rows(const Matrix<const float>& matrix, Range rows, Index columns) {
  if (matrix.column_stride != 1) return;
  for (Index row = rows.begin; row < rows.end; ++row)
    for (Index column = 0; column < columns; column += kLine)
      prefetch(address(matrix.data, row * matrix.row_stride + column));
}

// Up to `Vectors` vectors of queries. Every array here has a row of kWidth floats for each feature
// or each key.
template <int Vectors>
class Panel {
 public:
  Panel(const Head& head, Range rows) : head_(head), rows_(rows) {
    queries_ = scratch((head.depth + head.width + 3 * kKeyBlock) * kWidth);
    results_ = queries_ + head.depth * kWidth;
    scores_ = results_ + head.width * kWidth;
    mask_ = scores_ + kKeyBlock * kWidth;
    mask_rows_ = mask_ + kKeyBlock * kWidth;
    for (int i = 0; i < Vectors; ++i) top_[i] = splat(-kInfinity), total_[i] = Vec{};
  }

  void run() {
    pack_queries();
    zero_floats(results_, head_.width * kWidth);
    const Index seen = head_.keys_seen_by(rows_);
    for (Index first = 0; first < seen; first += kKeyBlock) {
      const Range keys{first, min(first + kKeyBlock, seen)};
      score(keys);
      if (head_.is_causal && keys.end > rows_.begin + 1) hide_later(keys);
      for (int i = 0; i < head_.mask_count; ++i)
        if (head_.masks[i].how != Masking::blank) apply(head_.masks[i], keys);
      weigh(keys.size());
      mix(keys);
    }
    finish({seen, head_.keys});
  }

 private:
  static constexpr Index kWidth = Vectors * kLanes;

  // Calls body(row, vector, its place) for `rows` rows of one of the arrays.
  template <class Body>
  static WG_INLINE void for_each_vector(float* array, Index rows, const Body& body) {
    for (Index row = 0; row < rows; ++row) {
      WG_UNROLL for (int i = 0; i < Vectors; ++i) body(row, i, array + row * kWidth + i * kLanes);
    }
  }

  void pack_queries() {
    const Matrix<const float>& q = head_.q;
    if (q.column_stride == 1)
      transpose_block(q.at(rows_.begin), q.row_stride, queries_, kWidth, rows_.size(), head_.depth,
                      kWidth);
    else
      for (Index feature = 0; feature < head_.depth; ++feature)
        for (Index i = 0; i < kWidth; ++i)
          queries_[feature * kWidth + i] = i < rows_.size() ? *q.at(rows_.begin + i, feature) : 0;
    const float scale = head_.scale;
    for_each_vector(queries_, head_.depth,
                    [&](Index, int, float* at) WG_LAMBDA { store(at, load(at) * scale); });
  }

  void score(Range keys) {
    const Matrix<const float> k = head_.k;
    const Index depth = head_.depth;
    for_each_group(keys.size(), [&](auto rows, Index first) WG_LAMBDA {
      const Index key = keys.begin + first;
      prefetch_rows(k, {key + kRows, key + 2 * kRows}, depth);
      prefetch_rows(head_.v, {key, key + rows}, head_.width);
      const float *a = k.at(key), *b = queries_;
      Sums<rows, Vectors> sums;
      sums.add(
          depth,
          [&](int row, Index i) WG_LAMBDA { return a[row * k.row_stride + i * k.column_stride]; },
          b, [] {});
      float* to = scores_ + first * kWidth;
      sums.each([&](int row, int i)
                    WG_LAMBDA { store(to + row * kWidth + i * kLanes, sums.at[row][i]); });
    });
  }

  void hide_later(Range keys) {
    for_each_vector(scores_, keys.size(), [&](Index row, int i, float* at) WG_LAMBDA {
      const Index earlier_queries = keys.begin + row - rows_.begin - i * kLanes;
      store(at, lanes_below(min(max(earlier_queries, 0), kLanes)) ? splat(-kInfinity) : load(at));
    });
  }

  void apply(const Mask& mask, Range keys) {
    const Masking how = mask.how;
    if (mask.is_same_for_all_queries()) {
      const float* entries = mask.row(0, keys, mask_rows_);
      return for_each_vector(scores_, keys.size(), [&](Index row, int, float* at) WG_LAMBDA {
        store(at, head_.masked(load(at), how, splat(entries[row])));
      });
    }
    const float* first = mask.row(rows_.begin, keys, mask_rows_);
    const bool is_copied = first == mask_rows_;
    for (Index i = 1; i < rows_.size() && is_copied; ++i)
      mask.row(rows_.begin + i, keys, mask_rows_ + i * kKeyBlock);
    transpose_block(first, is_copied ? kKeyBlock : mask.floats.row_stride, mask_, kWidth,
                    rows_.size(), keys.size(), kWidth);
    const Index apart = mask_ - scores_;
    for_each_vector(scores_, keys.size(), [&](Index, int, float* at) WG_LAMBDA {
      store(at, head_.masked(load(at), how, load(at + apart)));
    });
  }

  // Turns the scores into weights, relative to the largest score so far. A NaN reaches the total.
  void weigh(Index keys) {
    Vec top[Vectors], shift[Vectors], sum[Vectors] = {};
    for (int i = 0; i < Vectors; ++i) top[i] = top_[i];
    for_each_vector(scores_, keys, [&](Index, int i, float* at) WG_LAMBDA {
      top[i] = at_least(top[i], load(at));
    });
    for (int i = 0; i < Vectors; ++i) shift[i] = shift_for(top[i]);
    for_each_vector(scores_, keys, [&](Index, int i, float* at) WG_LAMBDA {
      const Vec weight = weight_of(load(at) - shift[i]);
      sum[i] += weight;
      store(at, weight);
    });
    for (int i = 0; i < Vectors; ++i) {
      decay_[i] = weight_of(top_[i] - shift[i]);
      total_[i] = total_[i] * decay_[i] + sum[i];
      top_[i] = top[i];
    }
  }

  void mix(Range keys) {
    const Matrix<const float> v = head_.v;
    for_each_group(head_.width, [&](auto rows, Index first) WG_LAMBDA {
      const float *a = v.at(keys.begin, first), *b = scores_;
      Sums<rows, Vectors> sums;
      sums.add(
          keys.size(),
          [&](int row, Index i) WG_LAMBDA { return a[row * v.column_stride + i * v.row_stride]; },
          b, [] {});
      float* to = results_ + first * kWidth;
      sums.each([&](int row, int i) WG_LAMBDA {
        float* at = to + row * kWidth + i * kLanes;
        store(at, load(at) * decay_[i] + sums.at[row][i]);
      });
    });
  }

  void finish(Range unseen) {
    Vec share[Vectors];
    for (int i = 0; i < Vectors; ++i) share[i] = 1.0f / total_[i];
    for_each_vector(results_, head_.width,
                    [&](Index, int i, float* at) WG_LAMBDA { store(at, load(at) * share[i]); });
    transpose_block(results_, kWidth, head_.y.at(rows_.begin), head_.y.row_stride, head_.width,
                    rows_.size(), head_.width);
    add_weightless(head_, rows_, unseen);
    for (Index i = 0; i < rows_.size(); ++i)
      apply_guard(head_, rows_.begin + i, total_[i / kLanes][i % kLanes]);
  }

  const Head& head_;
  const Range rows_;
  float *queries_, *results_, *scores_, *mask_, *mask_rows_;
  Vec top_[Vectors], total_[Vectors], decay_[Vectors];
};

// One query's scores, in whole vectors, of which the lanes past the last key are -inf.
void score_row(const Head& head, Index query, float* scores, float* room) {
  const Index depth = head.depth, keys = head.keys;
  for (Index i = 0; i < depth; ++i) room[i] = *head.q.at(query, i) * head.scale;
  for (Index key = 0; key < keys; ++key) {
    const float* from = head.k.at(key);
    Vec sum{};
    for (Index i = 0; i < depth; i += kLanes)
      sum += load(room + i, depth - i) * load(from + i, depth - i);
    scores[key] = head.is_causal && key > query ? -kInfinity : quick_sum_of_lanes(sum);
  }
  for (int number = 0; number < head.mask_count; ++number) {
    const Mask& mask = head.masks[number];
    if (mask.how == Masking::blank) continue;
    const float* entries = mask.row(query, {0, keys}, room);
    for (Index i = 0; i < keys; i += kLanes)
      store(scores + i,
            head.masked(load(scores + i, keys - i), mask.how, load(entries + i, keys - i)));
  }
  for (Index key = keys; key % kLanes; ++key) scores[key] = -kInfinity;
}

// Turns those scores into weights, and returns their sum.
float weigh_row(float* scores, Index keys) {
  Vec tops = splat(-kInfinity);
  for (Index i = 0; i < keys; i += kLanes) tops = at_least(tops, load(scores + i));
  float top = tops[0];
  for (int lane = 1; lane < kLanes; ++lane) top = tops[lane] > top ? tops[lane] : top;
  const Vec shift = shift_for(splat(top));
  double total = 0;
  for (Index first = 0; first < keys; first += kKeyBlock) {
    Vec sum{};
    for (Index i = first; i < min(keys, first + kKeyBlock); i += kLanes) {
      store(scores + i, weight_of(load(scores + i) - shift));
      sum += load(scores + i);
    }
    total += quick_sum_of_lanes(sum);
  }
  return float(total);
}

// For keys and values whose features are adjacent.
void attend_row(const Head& head, Index query) {
  const Index padded = round_up(head.keys, kLine);
  float* weights = scratch(padded + max(head.keys, head.depth));
  score_row(head, query, weights, weights + padded);
  const float total = weigh_row(weights, head.keys), share = 1 / total;
  constexpr int kAtOnce = 4;
  for (Index column = 0; column < head.width; column += kAtOnce * kLanes) {
    const Index count = head.width - column;
    with_constant<kAtOnce>(ceil_div(count, kLanes), [&](auto vectors) WG_LAMBDA {
      Vec result[vectors] = {};
      for (Index first = 0; first < head.keys; first += kKeyBlock) {
        Vec sum[vectors] = {};
        for (Index key = first; key < min(head.keys, first + kKeyBlock); ++key) {
          for (int i = 0; i < vectors; ++i)
            sum[i] += weights[key] * load(head.v.at(key, column + i * kLanes), count - i * kLanes);
        }
        for (int i = 0; i < vectors; ++i) result[i] += sum[i];
      }
      for (int i = 0; i < vectors; ++i)
        store(head.y.at(query, column + i * kLanes), result[i] * share, count - i * kLanes);
    });
  }
  apply_guard(head, query, total);
}

// Matrices of one shape, for each place in the batch that `model` has.
View batch_of(const View& view, const View& model, Type type, Index rows, Index columns) {
  require(view.type == type && view.rank == model.rank, "attention got an array of another kind");
  for (int axis = 0; axis < view.rank; ++axis) {
    const Index wanted = axis == view.rank - 1   ? columns
                         : axis == view.rank - 2 ? rows
                                                 : model.shape[axis];
    require(view.shape[axis] == wanted, "attention got an array of another shape");
  }
  return view;
}

template <class Element>
Matrix<Element> matrix_of(const View& view, const Index* place) {
  const int rows = view.rank - 2, columns = view.rank - 1;
  auto* data = reinterpret_cast<Element*>(view.data);
  for (int axis = 0; axis < rows; ++axis) data += place[axis] * view.stride[axis];
  return {data, view.shape[rows] > 1 ? view.stride[rows] : 0,
          view.shape[columns] > 1 ? view.stride[columns] : 1};
}

// The arguments of a launch. All arrays have been stretched to one batch.
struct Attention : Problem {
  View y, q, k, v, masks[kMostMasks];
  Masking masking[kMostMasks];

  explicit Attention(Arguments& arguments) : y(arguments.result()) {
    const int last = y.rank - 1;
    const View given_keys = arguments.operand();
    require(y.rank >= 2 && given_keys.rank == y.rank && y.size > 0 && given_keys.size > 0,
            "attention takes batches of matrices that are not empty");
    queries = y.shape[last - 1], width = y.shape[last];
    keys = given_keys.shape[last - 1], depth = given_keys.shape[last];
    require(y.type == Type::float32_ && (y.stride[last] == 1 || width == 1),
            "the result of attention must be rows of floats");
    checked_product(max(keys, max(depth, width)), 1 << 20);  // so that the scratch can be counted
    k = batch_of(given_keys, y, Type::float32_, keys, depth);
    q = batch_of(arguments.operand(), y, Type::float32_, queries, depth);
    v = batch_of(arguments.operand(), y, Type::float32_, keys, width);
    scale = float(arguments.real());
    fill = float(arguments.real());
    is_causal = arguments.flag();
    guard = Guard(arguments.integer(0, Index(Guard::nan)));
    mask_count = int(arguments.integer(0, kMostMasks));
    for (int i = 0; i < mask_count; ++i) {
      masking[i] = Masking(arguments.integer(0, Index(Masking::blank)));
      const Type type = masking[i] < Masking::select ? Type::float32_ : Type::bool_;
      masks[i] =
          batch_of(arguments.operand(), y, type, queries, masking[i] == Masking::blank ? 1 : keys);
    }
  }

  Head head(Index number) const {
    Index place[kMostAxes];
    for (int axis = y.rank - 3; axis >= 0; --axis)
      place[axis] = number % y.shape[axis], number /= y.shape[axis];
    Head head{*this,
              matrix_of<const float>(q, place),
              matrix_of<const float>(k, place),
              matrix_of<const float>(v, place),
              matrix_of<float>(y, place),
              {}};
    for (int i = 0; i < mask_count; ++i) {
      Mask& mask = head.masks[i];
      mask.how = masking[i];
      if (masks[i].type == Type::float32_) {
        mask.floats = matrix_of<const float>(masks[i], place);
      } else {
        mask.flags = matrix_of<const std::uint8_t>(masks[i], place);
        mask.floats = {nullptr, mask.flags.row_stride, mask.flags.column_stride};
      }
    }
    return head;
  }
};

}  // namespace

WG_KERNEL(attention) {
  const Attention all(arguments);
  const Head first = all.head(0);
  const bool goes_by_rows =
      all.queries <= max(1, kLanes / 4) && first.k.column_stride == 1 && first.v.column_stride == 1;
  const Index heads = all.y.size / all.queries / all.width;
  const Index panels = goes_by_rows ? 1 : ceil_div(all.queries, kPanel);
  const Index work = checked_product(all.keys, all.depth + all.width) / 4;
  parallel_ranges(heads * panels, min(work, 1 << 16) * ceil_div(min(all.queries, kPanel), 4), 1,
                  [&](Range tasks) {
                    for (Index task = tasks.begin; task < tasks.end; ++task) {
                      const Head head = all.head(task / panels);
                      const Range rows = share(all.queries, panels, task % panels, kLanes);
                      if (goes_by_rows)
                        for (Index query = rows.begin; query < rows.end; ++query)
                          attend_row(head, query);
                      else
                        with_constant<kVectors>(ceil_div(rows.size(), kLanes), [&](auto vectors) {
                          Panel<vectors>(head, rows).run();
                        });
                    }
                  });
}

}  // namespace wingrad::WG_ISA
