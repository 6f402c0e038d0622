// The backward sweep of a recurrent layer. The gradient of the state is carried in the array in
// which it ends. A step begins by adding the product of the last step's deltas to it, for the same
// columns as it then makes deltas of, so threads that share the columns meet only once.
#include "kernels/epilogue.h"
#include "kernels/recurrent.h"
#include "kernels/vector_math.h"

namespace wingrad::WG_ISA {
namespace {

WG_INLINE Vec of_sigmoid(Vec y) { return y * (1.0f - y); }
WG_INLINE Vec of_tanh(Vec y) { return 1.0f - y * y; }

struct Sweep {
  const Layer& layer;
  Steps d_y, gates, history, deltas, d_h, d_c;
  // Transposed: the weights of h, and those of any second product.
  Packed hidden[2], second[2];
};

Index deltas_width(const Layer& layer) {
  if (layer.cell == Cell::gru) return 6 * layer.units;
  return layer.gates() * layer.units + (layer.cell == Cell::projected_lstm ? layer.outputs : 0);
}

void pull_back_to_h(const Sweep& sweep, const Share& share, Index step) {
  const Layer& layer = sweep.layer;
  const Front front(layer, share, step);
  // A GRU has left the part that bypasses its gates there.
  front.multiply(front.in(sweep.deltas, layer.cell == Cell::gru ? 3 * layer.units : 0),
                 sweep.hidden[share.direction], share.columns(layer.outputs), nullptr,
                 front.in(sweep.d_h), 0, layer.gates() == 3);
}

class Step {
 public:
  Step(const Sweep& sweep, const Share& share, Index step)
      : sweep_(sweep),
        share_(share),
        front_(sweep.layer, share, step),
        units_(sweep.layer.units),
        outputs_(sweep.layer.outputs),
        columns_(share.columns(units_)),
        d_y_(front_.in(sweep.d_y)),
        d_h_(front_.in(sweep.d_h)),
        gates_(front_.in(sweep.gates)),
        history_(front_.in(sweep.history)),
        deltas_(front_.in(sweep.deltas)) {}

  void first_stage() const {
    switch (sweep_.layer.cell) {
      case Cell::tanh_rnn:
        return rnn([](Vec grad, Vec y) WG_LAMBDA { return grad * of_tanh(y); });
      case Cell::relu_rnn:
        return rnn([](Vec grad, Vec y) WG_LAMBDA { return gated(grad, y); });
      case Cell::lstm:
        return lstm([&](Index i, Index unit, Index n) WG_LAMBDA { return arrived(i, unit, n); });
      case Cell::projected_lstm:
        return for_each_vector(front_, share_.columns(outputs_),
                               [&](Index i, Index column, Index n) WG_LAMBDA {
                                 store(delta(i, 4, column), arrived(i, column, n), n);
                               });
      case Cell::gru:
        return gru<true>();
      case Cell::early_reset_gru:
        return gru<false>();
    }
  }

  // The product waits in the place of a delta that is made from it.
  void second_stage() const {
    const bool is_lstm = sweep_.layer.has_cell_state();
    front_.multiply(front_.in(sweep_.deltas, (is_lstm ? 4 : 2) * units_),
                    sweep_.second[front_.direction], columns_, nullptr, deltas_, 0, false);
    if (is_lstm)
      return lstm([&](Index i, Index unit, Index n)
                      WG_LAMBDA { return load(deltas_[i] + unit, n); });
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      const Vec d_reset = load(delta(i, 0, unit), n), r = gate(i, 0, unit, n);
      store(delta(i, 0, unit), d_reset * load(history_[i] + unit, n) * of_sigmoid(r), n);
      store(d_h_[i] + unit, load(d_h_[i] + unit, n) + d_reset * r, n);
    });
  }

 private:
  // The whole gradient of this step's h.
  WG_INLINE Vec arrived(Index i, Index column, Index n) const {
    return load(d_h_[i] + column, n) + load(d_y_[i] + column, n);
  }
  WG_INLINE Vec gate(Index i, Index index, Index unit, Index n) const {
    return load(gates_[i] + index * units_ + unit, n);
  }
  WG_INLINE float* delta(Index i, Index index, Index unit) const {
    return deltas_[i] + index * units_ + unit;
  }

  template <class PullBack>
  WG_INLINE void rnn(const PullBack& pull_back) const {
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      store(delta(i, 0, unit), pull_back(arrived(i, unit, n), gate(i, 0, unit, n)), n);
    });
  }

  template <class Gradient>
  WG_INLINE void lstm(const Gradient& gradient) const {
    const Front::Pointers d_c = front_.in(sweep_.d_c);
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      const Vec admit = gate(i, 0, unit, n), keep = gate(i, 1, unit, n);
      const Vec candidate = gate(i, 2, unit, n), emit = gate(i, 3, unit, n);
      const Vec before = load(history_[i] + outputs_ + unit, n), d_hidden = gradient(i, unit, n);
      const Vec squashed = tanh(keep * before + admit * candidate);
      const Vec d_cell = load(d_c[i] + unit, n) + d_hidden * emit * of_tanh(squashed);
      store(delta(i, 0, unit), d_cell * candidate * of_sigmoid(admit), n);
      store(delta(i, 1, unit), d_cell * before * of_sigmoid(keep), n);
      store(delta(i, 2, unit), d_cell * admit * of_tanh(candidate), n);
      store(delta(i, 3, unit), d_hidden * squashed * of_sigmoid(emit), n);
      store(d_c[i] + unit, d_cell * keep, n);
    });
  }

  template <bool ResetsLate>
  void gru() const {
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      const Vec grad = arrived(i, unit, n), keep = gate(i, 1, unit, n);
      const Vec candidate = gate(i, 2, unit, n), h = load(history_[i] + unit, n);
      const Vec d_candidate = grad * (1.0f - keep) * of_tanh(candidate);
      const Vec d_keep = grad * (h - candidate) * of_sigmoid(keep);
      store(d_h_[i] + unit, grad * keep, n);
      store(delta(i, 1, unit), d_keep, n), store(delta(i, 2, unit), d_candidate, n);
      if constexpr (ResetsLate) {
        const Vec r = gate(i, 0, unit, n), recalled = load(history_[i] + units_ + unit, n);
        const Vec d_r = d_candidate * recalled * of_sigmoid(r);
        store(delta(i, 0, unit), d_r, n), store(delta(i, 3, unit), d_r, n);
        store(delta(i, 4, unit), d_keep, n), store(delta(i, 5, unit), d_candidate * r, n);
      }
    });
  }

  const Sweep& sweep_;
  const Share& share_;
  const Front front_;
  const Index units_, outputs_;
  const Range columns_;
  const Front::Pointers d_y_, d_h_, gates_, history_, deltas_;
};

}  // namespace

WG_KERNEL(recur_backward) {
  const Layer layer(arguments);
  const Index units = layer.units, outputs = layer.outputs;
  const auto carried = [&](Index width) {
    const Steps last = layer.state(arguments.operand(), width);
    const Steps first = layer.state(arguments.result(), width);
    copy_state(layer, last, first, width);
    return first;
  };
  Sweep sweep{layer};
  sweep.d_y = layer.sequence(arguments.operand(), outputs);
  sweep.gates = layer.sequence(arguments.operand(), layer.gates() * units);
  sweep.history = layer.sequence(arguments.operand(), layer.history_width());
  sweep.deltas = layer.sequence(arguments.result(), deltas_width(layer));
  sweep.d_h = carried(outputs);
  if (layer.has_cell_state()) sweep.d_c = carried(units);
  const Index depth = (layer.cell == Cell::early_reset_gru ? 2 : layer.gates()) * units;
  for (Index direction = 0; direction < layer.directions; ++direction) {
    sweep.hidden[direction] = layer.packed(arguments.operand(), 1, depth, outputs);
    if (layer.has_two_products())
      sweep.second[direction] = layer.packed(arguments.operand(), 1, outputs, units);
  }

  const Index stages = layer.has_two_products() ? 2 : 1;
  Schedule(layer, outputs).run(stages * layer.steps + 1, [&](const Share& share, Index index) {
    if (index % stages == 0) pull_back_to_h(sweep, share, index / stages - 1);
    const Step step(sweep, share, index / stages);
    index % stages ? step.second_stage() : step.first_stage();
  });
  clear_padding(layer, sweep.deltas, deltas_width(layer));
}

}  // namespace wingrad::WG_ISA
