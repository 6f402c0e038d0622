// softmax(queries @ keysᵀ) @ values, without storing the scores.
//
// A task takes panels of queries. The keys come in blocks that stay in L1, and what has been summed
// is rescaled whenever a block brings a larger score (Milakov and Gimelshein's online softmax).
// Queries too few to fill a vector go one by one, with their features in the lanes.
#include "kernels/attention_panel.h"

namespace wingrad::WG_ISA {
namespace attention {
namespace {

// Redoes the result of a query whose weights are to be zeros. `total` is their sum before that.
WG_INLINE void apply_guard(const Head& head, Index query, float total, float* y) {
  bool is_blank =
      total == 0 ? head.guard != Guard::none : total != total && head.guard == Guard::nan;
  for (int i = 0; i < head.mask_count; ++i)
    is_blank |= head.masks[i].how == Masking::blank && *head.masks[i].flags.at(query);
  if (!is_blank) return;
  // Zero times a value that is not finite is NaN. A head with a reach has none.
  for (Index column = 0; column < head.width; column += kLanes) {
    FiniteCheck check;
    for (Index key = 0; key < head.keys && head.reach() == kInfinity; ++key)
      check.see(load(head.v.row(key) + column, head.width - column));
    store(y + column, check.poison, head.width - column);
  }
}

template <int Vectors>
class ForwardPanel : Panel<Vectors> {
  using Base = Panel<Vectors>;
  using Base::head_, Base::rows_, Base::top_, Base::kWidth;

 public:
  static Index scratch_size(const Problem& problem) {
    return Base::scratch_size(problem) + (round_up(problem.width, kLanes) + kKeyBlock) * kWidth;
  }

  ForwardPanel(const Head& head, Range rows, float* scratch, NextHead& next)
      : Base(head, rows, scratch, next) {}

  void run(Matrix<float> y) {
    float *results = this->take_zeros(head_.width), *scores = this->take(kKeyBlock);
    Vec total[Vectors] = {}, factors[Vectors];
    Horizon(head_, rows_).for_each_block([&](Range keys) {
      for (int i = 0; i < Vectors; ++i) factors[i] = top_[i];
      this->score(keys, scores);
      for (int i = 0; i < Vectors; ++i) {
        factors[i] = weight_of(factors[i] - shift_for(top_[i]));
        total[i] *= factors[i];
      }
      this->weigh(scores, keys.size(), total);
      if (head_.drops) this->drop(keys, scores);
      this->mix(head_.v, keys, scores, factors, results);
    });
    for (int i = 0; i < Vectors; ++i) factors[i] = head_.gain / total[i];
    this->unpack(results, head_.width, factors, y);
    for (Index i = 0; i < rows_.size(); ++i)
      apply_guard(head_, rows_.begin + i, total[i / kLanes][i % kLanes], y.at(rows_.begin + i));
  }
};

// One query's scores, in whole vectors, of which the lanes past the last key are -inf.
void score_row(const Head& head, Index query, float* scores, float* room) {
  const Index depth = head.depth, keys = head.keys;
  for (Index i = 0; i < depth; i += kLanes)
    store(room + i, load(head.q.row(query) + i, depth - i) * head.scale);
  const Range shown = head.in_band({query, query + 1});
  for (Index key = 0; key < shown.begin; ++key) scores[key] = -kInfinity;
  for_each_group(shown.size(), [&](auto count, Index first) WG_LAMBDA {
    constexpr int rows = decltype(count)::value;
    const Index key = shown.begin + first;
    Vec sums[rows] = {};
    for (Index i = 0; i < depth; i += kLanes) {
      WG_UNROLL for (int row = 0; row < rows; ++row) sums[row] +=
          load(room + i) * load(head.k.row(key + row) + i, depth - i);
    }
    WG_UNROLL for (int row = 0; row < rows; ++row) scores[key + row] =
        quick_sum_of_lanes(sums[row]);
  });
  for (Index key = shown.end; key < keys; ++key) scores[key] = -kInfinity;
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

Index row_scratch_size(const Problem& problem) {
  return 2 * round_up(max(problem.keys, problem.depth), kLine);
}

void attend_row(const Head& head, Index query, float* y, float* weights) {
  score_row(head, query, weights, weights + round_up(head.keys, kLine));
  const float total = weigh_row(weights, head.keys), share = 1 / total;
  constexpr int kAtOnce = 8;
  for (Index column = 0; column < head.width; column += kAtOnce * kLanes) {
    const Index count = head.width - column;
    with_constant<kAtOnce>(ceil_div(count, kLanes), [&](auto constant) WG_LAMBDA {
      constexpr int vectors = decltype(constant)::value;
      const Index tail = count - (vectors - 1) * kLanes;
      Vec result[vectors] = {};
      for (Index first = 0; first < head.keys; first += kKeyBlock) {
        Vec sum[vectors] = {};
        for (Index key = first; key < min(head.keys, first + kKeyBlock); ++key) {
          const float* values = head.v.row(key) + column;
          WG_UNROLL for (int i = 0; i < vectors; ++i) sum[i] +=
              weights[key] * load(values + i * kLanes, i + 1 < vectors ? kLanes : tail);
        }
        for (int i = 0; i < vectors; ++i) result[i] += sum[i];
      }
      for (int i = 0; i < vectors; ++i)
        store(y + column + i * kLanes, result[i] * share, count - i * kLanes);
    });
  }
  apply_guard(head, query, total, y);
}

// Some of one head's queries, from a multiple of kPanel on.
void attend(Head head, Range rows, Matrix<float> y, NextHead next) {
  const Index left_over = rows.size() % kLanes;
  const Index singles = left_over <= kLanes / 4 && !head.drops ? left_over : 0;
  const Range in_panels{rows.begin, rows.end - singles};
  const bool gathers = in_panels.size() > 2 * kPanel;
  const Index own = max(ForwardPanel<kVectors>::scratch_size(head), row_scratch_size(head));
  float* room = scratch(own + (gathers ? head.gathered_size() : 0));
  if (gathers) head.gather(room + own);
  for (Index first = in_panels.begin; first < in_panels.end; first += kPanel) {
    const Range panel{first, min(first + kPanel, in_panels.end)};
    with_constant<kVectors>(ceil_div(panel.size(), kLanes), [&](auto vectors) {
      ForwardPanel<vectors>(head, panel, room, next).run(y);
    });
  }
  for (Index query = in_panels.end; query < rows.end; ++query)
    attend_row(head, query, y.at(query), room);
}

}  // namespace
}  // namespace attention

WG_KERNEL(attention) {
  const attention::Batch all(arguments);
  const View y = all.features(arguments.result(), all.queries, all.width);
  const Index panels = ceil_div(all.queries, kPanel);
  const Index work = min(all.keys * (all.depth + all.width) / 4, 1 << 12);
  parallel_ranges(all.heads * panels, work * ceil_div(min(all.queries, kPanel), 4), 1,
                  [&](Range tasks) {
                    const Index first = tasks.begin / panels, last = (tasks.end - 1) / panels;
                    attention::Head head = all.head(first), next = head;
                    for (Index number = first; number <= last; ++number, head = next) {
                      attention::NextHead ahead;
                      if (number < last)
                        ahead = {next = all.head(number + 1), all.matrix_of<float>(y, number + 1)};
                      const Range rows{max(tasks.begin - number * panels, 0) * kPanel,
                                       min((tasks.end - number * panels) * kPanel, all.queries)};
                      attention::attend(head, rows, all.matrix_of<float>(y, number), ahead);
                    }
                  });
}

}  // namespace wingrad::WG_ISA
