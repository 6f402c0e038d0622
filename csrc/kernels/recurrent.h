// What the forward and the backward sweep of a recurrent layer share: which rows take a step, the
// product with the packed weights, and how the steps are spread over the threads.
//
// src/wingrad/ops/cells.py has the same steps in ops, and says what the gates, the history and the
// deltas of each cell hold.
#pragma once

#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

enum class Cell { tanh_rnn, relu_rnn, lstm, projected_lstm, gru, early_reset_gru };

// [direction][time][row][width]. A state has one time.
struct Steps {
  float* data;
  Index stride[3];

  WG_INLINE float* at(Index direction, Index time, Index row) const {
    return data + direction * stride[0] + time * stride[1] + row * stride[2];
  }
};

// [panel][depth][column of the panel], as pack.cpp leaves one group.
struct Packed {
  const float* data;
  Index depth, columns;

  WG_INLINE Index size() const { return depth * round_up(columns, kLanes); }
  WG_INLINE Packed group(Index index) const { return {data + index * size(), depth, columns}; }
};

struct Layer {
  explicit Layer(Arguments& arguments);

  bool has_cell_state() const { return cell == Cell::lstm || cell == Cell::projected_lstm; }
  // Such a step takes a second product, which needs all the columns of the first.
  bool has_two_products() const {
    return cell == Cell::projected_lstm || cell == Cell::early_reset_gru;
  }
  Index gates() const { return cell <= Cell::relu_rnn ? 1 : has_cell_state() ? 4 : 3; }
  Index history_width() const {
    return outputs + units * (cell <= Cell::relu_rnn ? 0 : cell == Cell::projected_lstm ? 2 : 1);
  }
  Index length(Index row) const { return lengths ? max(0, min(lengths[row], steps)) : steps; }

  // These check a view against the layer.
  Steps sequence(const View& view, Index width) const;
  Steps state(const View& view, Index width) const;
  Packed packed(const View& view, Index groups, Index depth, Index columns) const;

  Cell cell;
  Index directions, steps, batch, units, outputs;
  bool descends[2];             // whether the sweep of a direction goes from the end to the start
  const std::int64_t* lengths;  // or null
};

// What one task does at each step: some rows of one direction, and one part of their columns.
struct Share {
  static constexpr Index kMostRows = 16 * kRows;

  Index direction;
  Range rows;
  Index part, parts;

  Range columns(Index width) const { return share(width, parts, part, kPanel); }
};

// The rows of a share that take a step. Each sequence counts its own steps, so one that is swept
// from its end begins at once, and padding costs nothing.
struct Front {
  Front(const Layer& layer, const Share& share, Index step);

  // Where each row lies in an array, from some column on.
  struct Pointers {
    float* to[Share::kMostRows];
    WG_INLINE float* operator[](Index i) const { return to[i]; }
  };
  WG_INLINE Pointers in(const Steps& steps, Index column = 0, Index delay = 0) const {
    Pointers pointers;
    for (Index i = 0; i < count; ++i)
      pointers.to[i] = steps.at(direction, times[i] - delay * advance, rows[i]) + column;
    return pointers;
  }

  // y[offset + columns] = a @ weights + bias, plus what is there if it `accumulates`.
  void multiply(const Pointers& a, const Packed& weights, Range columns, const float* bias,
                const Pointers& y, Index offset, bool accumulates) const;

  // Steps take the gates in alternate orders. Where the weights outgrow the cache, a step then
  // begins with those that are still there.
  WG_INLINE Index in_turn(Index index, Index size) const {
    return step % 2 ? size - 1 - index : index;
  }

  const Index direction, step, advance;
  Index count = 0, rows[Share::kMostRows], times[Share::kMostRows];
};

// Calls body(row of the front, column, floats left) for each vector.
template <class Body>
WG_INLINE void for_each_vector(const Front& front, Range columns, const Body& body) {
  for (Index i = 0; i < front.count; ++i) {
    Index column = columns.begin;
    for (; column + kLanes <= columns.end; column += kLanes) body(i, column, Index(kLanes));
    if (column < columns.end) body(i, column, columns.end - column);
  }
}

// Directions and blocks of rows need nothing of each other. Parts of the columns meet after each
// stage, but then each thread reads only its own part of the weights.
class Schedule {
 public:
  // Each gate is a sum of `depth` terms.
  Schedule(const Layer& layer, Index depth);

  // Calls stage(share, 0), stage(share, 1) and so on, for each share.
  template <class Stage>
  void run(Index stages, const Stage& stage) const {
    const auto whole = [&](Index task) {
      const Share share = share_of(task);
      for (Index index = 0; index < stages; ++index) stage(share, index);
    };
    if (!is_threaded_)
      for (Index task = 0; task < tasks(); ++task) whole(task);
    else if (parts_ == 1)
      parallel_for(tasks(), whole);
    else
      for (Index index = 0; index < stages; ++index)
        parallel_for(tasks(), [&](Index task) { stage(share_of(task), index); });
  }

 private:
  Index tasks() const { return directions_ * blocks_ * parts_; }
  Share share_of(Index task) const {
    const Index groups = directions_ * blocks_, group = task % groups;
    return {group / blocks_, share(batch_, blocks_, group % blocks_), task / groups, parts_};
  }

  Index directions_, batch_, blocks_, parts_ = 1;
  bool is_threaded_;
};

void copy_state(const Layer& layer, const Steps& from, const Steps& to, Index width);

// Writes zeros beyond the end of each sequence.
void clear_padding(const Layer& layer, const Steps& steps, Index width);

}  // namespace wingrad::WG_ISA
