// The forward sweep of a recurrent layer. The gates arrive with the input's share in them, unless
// the input comes too. A step adds the share of h, and takes each unit from its gates to its state.
#include "kernels/recurrent.h"

#include "kernels/vector_math.h"

namespace wingrad::WG_ISA {
namespace {

struct Sweep {
  const Layer& layer;
  bool saves;      // whether the gates and the history are wanted afterwards
  Index features;  // of x, or 0 without it
  Steps x, y, gates, history, first_h, c;
  Packed input[2], hidden[2], projection[2];
  const float *input_bias[2], *bias[2];
};

class Step {
 public:
  Step(const Sweep& sweep, const Share& share, Index step)
      : sweep_(sweep),
        share_(share),
        front_(sweep.layer, share, step),
        units_(sweep.layer.units),
        outputs_(sweep.layer.outputs),
        columns_(share.columns(units_)),
        h_(step ? front_.in(sweep.y, 0, 1) : front_.in(sweep.first_h)),
        y_(front_.in(sweep.y)),
        gates_(front_.in(sweep.gates)),
        history_(front_.in(sweep.history)) {}

  void first_stage() const {
    if (sweep_.saves) save_h();
    if (sweep_.features) project();
    switch (sweep_.layer.cell) {
      case Cell::tanh_rnn:
        return rnn([](Vec x) WG_LAMBDA { return tanh(x); });
      case Cell::relu_rnn:
        return rnn([](Vec x) WG_LAMBDA { return at_least(x, Vec{}); });
      case Cell::lstm:
        return lstm(y_, 0);
      case Cell::projected_lstm:
        return lstm(history_, outputs_ + units_);
      case Cell::gru:
        return gru();
      case Cell::early_reset_gru:
        return reset_early();
    }
  }

  void second_stage() const {
    if (sweep_.layer.cell == Cell::early_reset_gru) return update_after_reset();
    front_.multiply(front_.in(sweep_.history, outputs_ + units_),
                    sweep_.projection[front_.direction], share_.columns(outputs_), nullptr, y_, 0,
                    false);
  }

 private:
  using Pointers = Front::Pointers;

  void save_h() const {
    const Range own = share_.columns(outputs_);
    for (Index i = 0; i < front_.count; ++i)
      copy_floats(h_[i] + own.begin, history_[i] + own.begin, own.size());
  }

  void project() const {
    const Pointers x = front_.in(sweep_.x);
    for (Index gate = 0; gate < sweep_.layer.gates(); ++gate)
      front_.multiply(x, sweep_.input[front_.direction].group(gate), columns_,
                      sweep_.input_bias[front_.direction] + gate * units_, gates_, gate * units_,
                      false);
  }

  void multiply(const Pointers& a, Index gate, const Pointers& to, Index offset, bool adds) const {
    front_.multiply(a, sweep_.hidden[front_.direction].group(gate), columns_,
                    sweep_.bias[front_.direction] + gate * units_, to, offset, adds);
  }

  void add_to_gate(const Pointers& a, Index gate) const {
    multiply(a, gate, gates_, gate * units_, true);
  }

  // A loop of its own keeps the chain of dependent operations short, so that iterations overlap.
  template <class Function>
  WG_INLINE void activate(Index gate, const Function& function) const {
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      float* at = gates_[i] + gate * units_ + unit;
      store(at, function(load(at, n)), n);
    });
  }

  void open(Index gate) const {
    activate(gate, [](Vec x) WG_LAMBDA { return sigmoid(x); });
  }

  template <class Function>
  WG_INLINE void rnn(const Function& function) const {
    add_to_gate(h_, 0);
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      const Vec h = function(load(gates_[i] + unit, n));
      store(gates_[i] + unit, h, n), store(y_[i] + unit, h, n);
    });
  }

  void lstm(const Pointers& to, Index offset) const {
    for (Index index = 0; index < 4; ++index) {
      const Index gate = front_.in_turn(index, 4);
      add_to_gate(h_, gate);
      gate == 2 ? activate(gate, [](Vec x) WG_LAMBDA { return tanh(x); }) : open(gate);
    }
    const Pointers c = front_.in(sweep_.c);
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      const auto gate = [&](Index k) WG_LAMBDA { return load(gates_[i] + k * units_ + unit, n); };
      const Vec before = load(c[i] + unit, n), after = gate(1) * before + gate(0) * gate(2);
      if (sweep_.saves) store(history_[i] + outputs_ + unit, before, n);
      store(c[i] + unit, after, n);
      store(to[i] + offset + unit, gate(3) * tanh(after), n);
    });
  }

  void gru() const {
    for (Index index = 0; index < 3; ++index) {
      const Index gate = front_.in_turn(index, 3);
      if (gate == 2)
        multiply(h_, gate, history_, units_, false);
      else
        add_to_gate(h_, gate), open(gate);
    }
    update([&](Index i, Index unit, Index n) WG_LAMBDA {
      return load(gates_[i] + unit, n) * load(history_[i] + units_ + unit, n);
    });
  }

  void reset_early() const {
    for (Index gate = 0; gate < 2; ++gate) add_to_gate(h_, gate), open(gate);
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      store(history_[i] + units_ + unit, load(gates_[i] + unit, n) * load(h_[i] + unit, n), n);
    });
  }

  void update_after_reset() const {
    add_to_gate(front_.in(sweep_.history, units_), 2);
    update([](Index, Index, Index) WG_LAMBDA { return Vec{}; });
  }

  // The end of a GRU's step. `recalled` gives what the candidate still lacks.
  template <class Recalled>
  WG_INLINE void update(const Recalled& recalled) const {
    for_each_vector(front_, columns_, [&](Index i, Index unit, Index n) WG_LAMBDA {
      float* at = gates_[i] + 2 * units_ + unit;
      const Vec candidate = tanh(load(at, n) + recalled(i, unit, n)), keep = load(at - units_, n);
      store(at, candidate, n);
      store(y_[i] + unit, candidate + keep * (load(h_[i] + unit, n) - candidate), n);
    });
  }

  const Sweep& sweep_;
  const Share& share_;
  const Front front_;
  const Index units_, outputs_;
  const Range columns_;
  const Pointers h_, y_, gates_, history_;
};

void write_last_h(const Sweep& sweep, const Steps& last_h) {
  const Layer& layer = sweep.layer;
  for (Index direction = 0; direction < layer.directions; ++direction) {
    for (Index row = 0; row < layer.batch; ++row) {
      const Index length = layer.length(row), time = layer.descends[direction] ? 0 : length - 1;
      const float* h =
          length ? sweep.y.at(direction, time, row) : sweep.first_h.at(direction, 0, row);
      copy_floats(h, last_h.at(direction, 0, row), layer.outputs);
    }
  }
}

}  // namespace

WG_KERNEL(recur) {
  const Layer layer(arguments);
  const Index units = layer.units, outputs = layer.outputs, width = layer.gates() * units;
  Sweep sweep{layer, arguments.flag(), arguments.integer(0, INT32_MAX)};
  if (sweep.features) sweep.x = layer.sequence(arguments.operand(), sweep.features);
  sweep.y = layer.sequence(arguments.result(), outputs);
  sweep.gates = layer.sequence(arguments.result(), width);
  sweep.history = layer.sequence(arguments.result(), layer.history_width());
  sweep.first_h = layer.state(arguments.operand(), outputs);
  const Steps last_h = layer.state(arguments.result(), outputs);
  if (layer.has_cell_state()) {
    const Steps first_c = layer.state(arguments.operand(), units);
    sweep.c = layer.state(arguments.result(), units);
    copy_state(layer, first_c, sweep.c, units);
  }
  for (Index direction = 0; direction < layer.directions; ++direction) {
    if (sweep.features) {
      sweep.input_bias[direction] = arguments.floats(width);
      sweep.input[direction] =
          layer.packed(arguments.operand(), layer.gates(), sweep.features, units);
    }
    sweep.bias[direction] = arguments.floats(width);
    sweep.hidden[direction] = layer.packed(arguments.operand(), layer.gates(), outputs, units);
    if (layer.cell == Cell::projected_lstm)
      sweep.projection[direction] = layer.packed(arguments.operand(), 1, units, outputs);
  }

  const Index stages = layer.has_two_products() ? 2 : 1;
  Schedule(layer, sweep.features + outputs)
      .run(stages * layer.steps, [&](const Share& share, Index index) {
        const Step step(sweep, share, index / stages);
        index % stages ? step.second_stage() : step.first_stage();
      });
  write_last_h(sweep, last_h);
  clear_padding(layer, sweep.y, outputs);
  if (!sweep.saves) return;
  clear_padding(layer, sweep.gates, width);
  clear_padding(layer, sweep.history, layer.history_width());
}

}  // namespace wingrad::WG_ISA
