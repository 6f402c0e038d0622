// The gradients of attention, from its inputs alone.
//
// With the weights P and the result's gradient G, and dropout left aside:
//   dP = G @ Vᵀ      dS = P * (dP - sum(P * dP))      dV = Pᵀ @ G      dQ = dS @ K      dK = dSᵀ @
//   Q
// One panel of queries at a time has its P and dP for all keys, which takes memory in proportion to
// the length. So the forward pass need leave no statistics, and no product is computed twice.
// A mask that is added has the gradient dS. Other masks hide with -inf, where P and dS are zero.
#include "kernels/attention_panel.h"

namespace wingrad::WG_ISA {
namespace attention {
namespace {

WG_INLINE void add_floats(const float* from, float* to, Index count) {
  for (Index i = 0; i < count; i += kLanes)
    store(to + i, load(to + i, count - i) + load(from + i, count - i), count - i);
}

// Where one task sums the gradients of a head's keys and values, in rows of whole vectors.
struct KeySums {
  Matrix<float> of_keys, of_values;

  static Index size(const Problem& problem) {
    return problem.keys * (round_up(problem.depth, kLine) + round_up(problem.width, kLine));
  }

  KeySums(const Problem& problem, float* room)
      : of_keys{room, round_up(problem.depth, kLine)},
        of_values{of_keys.at(problem.keys), round_up(problem.width, kLine)} {}
};

template <int Vectors>
class BackwardPanel : Panel<Vectors> {
  using Base = Panel<Vectors>;
  using Base::for_each_vector, Base::take, Base::head_, Base::rows_, Base::kWidth;

 public:
  static Index scratch_size(const Problem& problem) {
    const Index features = round_up(problem.depth, kLanes) + round_up(problem.width, kLanes);
    const Index blocks = ceil_div(problem.keys, kKeyBlock);
    return Base::scratch_size(problem) + 2 * (features + problem.keys + blocks) * kWidth;
  }

  BackwardPanel(const Head& head, Range rows, float* scratch, NextHead& next)
      : Base(head, rows, scratch, next) {}

  // Writes to `dq`, and adds to `sums` and to `of_mask`, if that has data.
  void run(Matrix<float> dq, const KeySums& sums, Matrix<float> of_mask) {
    score_all();
    weigh_all();
    const float* grad_rows = pack_rows(head_.gradient, head_.gain);
    const float* query_rows = pack_rows(head_.q, head_.scale);
    float* results = this->take_zeros(head_.depth);
    Vec factors[Vectors];
    for (int i = 0; i < Vectors; ++i) factors[i] = splat(1);
    for_each_block([&](Range keys, float* weights, float* slopes) {
      differentiate(keys.size(), weights, slopes);
      if (head_.drops) this->drop(keys, weights);
      if (of_mask.data) add_to_mask(keys, slopes, of_mask);
      spread(keys, weights, grad_rows, sums.of_values, head_.width);
      spread(keys, slopes, query_rows, sums.of_keys, head_.depth);
      this->mix(head_.k, keys, slopes, factors, results);
    });
    for (int i = 0; i < Vectors; ++i) factors[i] = splat(head_.scale);
    this->unpack(results, head_.depth, factors, dq);
  }

 private:
  // Calls body(keys, their P, their dP) for each block that is not hidden.
  template <class Body>
  WG_INLINE void for_each_block(const Body& body) const {
    Range keys;
    for (Index i = 0, at = 0; i < block_count_; ++i, at += keys.size() * kWidth) {
      std::memcpy(&keys, blocks_ + i * kWidth, sizeof keys);
      body(keys, weights_ + at, slopes_ + at);
    }
  }

  void score_all() {
    static_assert(sizeof(Range) <= kWidth * sizeof(float));
    blocks_ = take(ceil_div(head_.keys, kKeyBlock));
    weights_ = take(head_.keys), slopes_ = take(head_.keys);
    float* scores = weights_;
    Horizon(head_, rows_).for_each_block([&](Range keys) {
      this->score(keys, scores);
      std::memcpy(blocks_ + block_count_++ * kWidth, &keys, sizeof keys);
      scores += keys.size() * kWidth;
    });
  }

  // Leaves P without its divisor, and dP.
  __attribute__((noinline)) void weigh_all() {
    float* packed = take(head_.width);
    this->pack(head_.gradient, head_.gain, packed);
    Vec total[Vectors] = {}, weighted[Vectors] = {};
    for_each_block([&](Range keys, float* weights, float* slopes) WG_LAMBDA {
      this->project(head_.v, keys, packed, slopes);
      if (head_.drops) this->drop(keys, slopes);
      this->weigh(weights, keys.size(), total);
      Vec sum[Vectors] = {};
      for_each_vector(weights, keys.size(), [&](Index, int i, float* at) WG_LAMBDA {
        sum[i] += load(at) * load(at + (slopes - weights));
      });
      for (int i = 0; i < Vectors; ++i) weighted[i] += sum[i];
    });
    for (int i = 0; i < Vectors; ++i) {
      const Vec divisor = head_.guard == Guard::none ? total[i]
                          : total[i] == 0            ? splat(1)
                                                     : total[i];
      share_[i] = 1.0f / divisor, mean_slope_[i] = weighted[i] / divisor;
    }
  }

  // Finishes P, and turns dP into dS.
  void differentiate(Index keys, float* weights, float* slopes) const {
    Vec share[Vectors], mean[Vectors];
    for (int i = 0; i < Vectors; ++i) share[i] = share_[i], mean[i] = mean_slope_[i];
    for_each_vector(weights, keys, [&](Index, int i, float* at) WG_LAMBDA {
      float* slope = at + (slopes - weights);
      const Vec weight = load(at) * share[i];
      store(at, weight);
      store(slope, weight * (load(slope) - mean[i]));
    });
  }

  // The panel's rows of a matrix as the micro-kernel's right operand: [panel][row][vector].
  const float* pack_rows(const Features& from, float factor) {
    float *const packed = take(round_up(from.columns, kLanes)), *to = packed;
    for (Index first = 0; first < from.columns; first += kPanel)
      for (Index row = rows_.begin; row < rows_.end; ++row)
        for (Index i = first; i < min(first + kPanel, from.columns); i += kLanes, to += kLanes)
          store(to, load(from.row(row) + i, from.columns - i) * factor);
    return packed;
  }

  // to[keys] += entries @ packed
  __attribute__((noinline)) void spread(Range keys, const float* entries, const float* packed,
                                        const Matrix<float> to, Index columns) const {
    const Index depth = rows_.size();
    for_each_group(keys.size(), [&](auto rows, Index first) WG_LAMBDA {
      const Index key = keys.begin + first;
      const float *a = entries + first * kWidth, *b = packed;
      for (Index column = 0; column < columns; column += kPanel)
        with_constant<kVectors>(ceil_div(columns - column, kLanes), [&](auto vectors) WG_LAMBDA {
          Sums<rows, vectors> sums;
          sums.add(
              depth, [&](int row, Index i) WG_LAMBDA { return a[row * kWidth + i]; }, b, [] {});
          float* corner = to.data + key * to.row_stride + column;
          sums.each([&](int row, int i) WG_LAMBDA {
            float* at = corner + row * to.row_stride + i * kLanes;
            store(at, load(at) + sums.at[row][i]);
          });
        });
    });
  }

  void add_to_mask(Range keys, const float* slopes, Matrix<float> of_mask) const {
    const Index count = keys.size();
    float* rows = this->mask_rows_;
    transpose_block(slopes, kWidth, rows, kKeyBlock, count, rows_.size(), count);
    // Queries that share a row are summed first, which keeps the rounding error low.
    const Index distinct = of_mask.row_stride ? rows_.size() : 1;
    for (Index row = distinct; row < rows_.size(); ++row)
      add_floats(rows + row * kKeyBlock, rows, count);
    for (Index row = 0; row < distinct; ++row)
      add_floats(rows + row * kKeyBlock, of_mask.at(rows_.begin + row, keys.begin), count);
  }

  float* blocks_;  // a Range in each row
  Index block_count_ = 0;
  float *weights_, *slopes_;
  Vec share_[Vectors], mean_slope_[Vectors];
};

// One launch. No two tasks add to the same memory: where there are too few heads for the threads,
// or heads share a mask, each task has sums of its own, and these are added up in a fixed order.
class Backward {
 public:
  explicit Backward(Arguments& arguments) : all_(arguments) {
    grad_ = all_.features(arguments.operand(), all_.queries, all_.width);
    dq_ = all_.features(arguments.result(), all_.queries, all_.depth);
    dk_ = all_.features(arguments.result(), all_.keys, all_.depth);
    dv_ = all_.features(arguments.result(), all_.keys, all_.width);
    if (!arguments.skips_absent()) read_mask_gradient(arguments.result());
    groups_ = all_.heads / sharers_;
    const Index wanted = thread_count() > 1 ? 4 * thread_count() : 1;
    head_parts_ = min(ceil_div(wanted, groups_), sharers_);
    const Index most = max(all_.queries / (4 * kPanel), 1);
    const Index tasks = groups_ * head_parts_;
    query_parts_ = tasks % thread_count() ? min(ceil_div(wanted, tasks), most) : 1;
  }

  void run() const {
    // Parts of the queries add to different rows of the mask, unless it has only one.
    const Index copies = head_parts_ * (mask_rows_ == 1 ? query_parts_ : 1);
    const Index mask_size = mask_rows_ * all_.keys, sums_size = KeySums::size(all_);
    const Buffer mask_copies(checked_product(groups_ * (copies - 1), mask_size));
    const Buffer all_sums(query_parts_ > 1 ? checked_product(all_.heads * query_parts_, sums_size)
                                           : 0);
    const auto mask_copy = [&](Index group, Index copy) {
      return copy ? mask_copies.data + (group * (copies - 1) + copy - 1) * mask_size
                  : of_mask_ + group * mask_size;
    };
    if (of_mask_)
      parallel_ranges(groups_ * copies, mask_size, 1, [&](Range some) {
        for (Index i = some.begin; i < some.end; ++i)
          zero_floats(mask_copy(i / copies, i % copies), mask_size);
      });

    const Index parts = head_parts_ * query_parts_;
    const Index work = min(all_.queries, 1 << 10) * min(all_.keys * all_.depth, 1 << 10);
    parallel_ranges(groups_ * parts, work, 1, [&](Range tasks) {
      for (Index task = tasks.begin; task < tasks.end; ++task) {
        const Index group = task / parts, part = task % parts, query_part = part % query_parts_;
        const Matrix<float> of_mask{of_mask_ ? mask_copy(group, part * copies / parts) : nullptr,
                                    mask_rows_ > 1 ? all_.keys : 0};
        const Range heads = share(sharers_, head_parts_, part / query_parts_);
        for (Index i = heads.begin; i < heads.end; ++i) {
          const Index head = group * sharers_ + i, slot = head * query_parts_ + query_part;
          run_part(head, query_part, of_mask,
                   query_parts_ > 1 ? all_sums.data + slot * sums_size : nullptr);
        }
      }
    });

    if (query_parts_ > 1)
      parallel_for(all_.heads, [&](Index head) {
        float* first = all_sums.data + head * query_parts_ * sums_size;
        for (Index i = 1; i < query_parts_; ++i)
          add_floats(first + i * sums_size, first, sums_size);
        deliver(head, KeySums(all_, first));
      });
    if (of_mask_ && copies > 1)
      parallel_ranges(groups_, copies * mask_size, 1, [&](Range groups) {
        for (Index group = groups.begin; group < groups.end; ++group)
          for (Index copy = 1; copy < copies; ++copy)
            add_floats(mask_copy(group, copy), mask_copy(group, 0), mask_size);
      });
  }

 private:
  // It is (groups of consecutive heads, queries or 1, keys).
  void read_mask_gradient(const View& view) {
    require(view.rank == 3 && view.size > 0 && all_.heads % view.shape[0] == 0 &&
                (view.shape[1] == 1 || view.shape[1] == all_.queries) && view.shape[2] == all_.keys,
            "the gradient of a mask does not fit the scores");
    of_mask_ = view.floats(view.size);
    sharers_ = all_.heads / view.shape[0], mask_rows_ = view.shape[1];
  }

  // A part takes every so many panels, so that a causal mask leaves all parts as much to do.
  void run_part(Index number, Index part, Matrix<float> of_mask, float* shared_sums) const {
    Head head = all_.head(number);
    head.gradient = all_.features_of(grad_, number);
    const Matrix<float> dq = all_.matrix_of<float>(dq_, number);
    const Index own = BackwardPanel<kVectors>::scratch_size(head), sums_size = KeySums::size(head);
    float* room = scratch(own + head.gathered_size() + (shared_sums ? 0 : sums_size));
    const KeySums sums(head, shared_sums ? shared_sums : room + own + head.gathered_size());
    zero_floats(sums.of_keys.data, sums_size);
    if (head.queries > kPanel) head.gather(room + own);
    NextHead next;
    if (query_parts_ == 1 && number + 1 < all_.heads)
      next = {all_.head(number + 1), all_.matrix_of<float>(dq_, number + 1)};
    for (Index first = part * kPanel; first < head.queries; first += query_parts_ * kPanel) {
      const Range rows{first, min(first + kPanel, head.queries)};
      with_constant<kVectors>(ceil_div(rows.size(), kLanes), [&](auto vectors) {
        BackwardPanel<vectors>(head, rows, room, next).run(dq, sums, of_mask);
      });
    }
    if (!shared_sums) deliver(number, sums);
  }

  void deliver(Index head, const KeySums& sums) const {
    const auto dk = all_.matrix_of<float>(dk_, head), dv = all_.matrix_of<float>(dv_, head);
    for (Index key = 0; key < all_.keys; ++key) {
      copy_floats(sums.of_keys.at(key), dk.at(key), all_.depth);
      copy_floats(sums.of_values.at(key), dv.at(key), all_.width);
    }
  }

  const Batch all_;
  View grad_, dq_, dk_, dv_;
  float* of_mask_ = nullptr;
  Index mask_rows_ = 0;
  Index sharers_ = 1, groups_;      // the heads that share a matrix of that mask, and such matrices
  Index head_parts_, query_parts_;  // the tasks of a group
};

}  // namespace
}  // namespace attention

WG_KERNEL(attention_gradient) { attention::Backward(arguments).run(); }

}  // namespace wingrad::WG_ISA
