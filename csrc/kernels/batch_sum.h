// The driver of a convolution's weight gradient.
//
// Directly or with Winograd, that is for each point a product dyᵀ @ x whose depth is the whole
// batch. A task owns a block of the result and streams the batch through it in chunks. A method
// says what the batch's items and the result's columns are. Its `add` sums one chunk and prefetches
// the next, and its `finish` writes the sums out.
#pragma once

#include "kernels/convolution.h"
#include "kernels/prefetch.h"
#include "kernels/sparse.h"

namespace wingrad::WG_ISA {

// One task's part of the result, and its scratch.
struct GradientBlock {
  Index group;
  Range rows, columns;  // output channels of the group; what Method::columns counts
  Index panel_stride, x_plane, grad_plane, sum_plane;
  float* xs;     // [point][panel][item][width of the panel]
  float* grads;  // [point][item][kTransposedStride]
  float* sums;   // [point][panel][row][kPanel]

  Index width_at(Index offset) const {
    return min(kPanel, round_up(columns.size(), kLanes) - offset / kPanel * kPanel);
  }
  WG_INLINE float* x_at(Index item, Index offset) const {
    return xs + offset / kPanel * panel_stride + item * width_at(offset) + offset % kPanel;
  }
  WG_INLINE float* sum_at(Index row, Index offset) const {
    return sums + (offset / kPanel * rows.size() + row) * kPanel + offset % kPanel;
  }
};

WG_INLINE void put(float* to, Vec value, Index count, bool accumulate) {
  store(to, accumulate ? value + load(to, count) : value, count);
}

// The pixels that `items` cover.
template <class Method>
Prefetches prefetches_for(const Method& method, Range items) {
  const Window& window = method.task.window;
  const Pair size = method.item_size(), step{size.y * window.stride.y, size.x * window.stride.x};
  const Pair reach{size.y + (window.kernel.y - 1) * window.dilation.y,
                   size.x + (window.kernel.x - 1) * window.dilation.x};
  Prefetches prefetches;
  if (max(method.task.x.channels, method.task.y_grad.channels) > Prefetches::kMostChannels)
    return prefetches;
  const Cursor first = method.cursor(items.begin);
  const Pair lead = method.lead(), padding{lead.y + window.padding.y, lead.x + window.padding.x};
  prefetches.add(method.task.y_grad, first, items.size(), size, size, lead);
  prefetches.add(method.task.x, first, items.size(), step, reach, padding);
  return prefetches;
}

// Adds `depth` rows of a point's operands, each from a row of its own, to one plane of the sums.
template <class... Format>
void multiply_point(const GradientBlock& block, Index point, Index plane, Index first_grad,
                    Index first_x, Index depth, bool accumulate, Prefetches& prefetches,
                    Format... format) {
  const Index rows = block.rows.size(), panels = ceil_div(block.columns.size(), kPanel);
  const Index steps = steps_of(rows, depth), a_share = block.grad_plane / panels;
  const float* a = block.grads + point * block.grad_plane + first_grad * kTransposedStride;
  for (Index panel = 0; panel < panels; ++panel) {
    const Index offset = panel * kPanel;
    const float* b = block.x_at(first_x, offset) + point * block.x_plane;
    float* c = block.sum_at(0, offset) + plane * block.sum_plane;
    multiply_transposed(
        {a, b, c, rows, depth, block.width_at(offset) / kLanes, accumulate,
         Lookahead(address(a, block.grad_plane + panel * a_share), a_share, steps, 1),
         Lookahead(address(b, block.panel_stride), block.panel_stride, steps, 2),
         prefetches.take(steps)},
        format...);
  }
}

template <class Method>
bool run_block(const Method& method, GradientBlock block, Range items, float* result) {
  const Index chunk = min(method.chunk, items.size()), rows = method.rows_for(chunk),
              panels = ceil_div(block.columns.size(), kPanel);
  block.panel_stride = unaliased(rows * kPanel);
  block.x_plane = unaliased(panels * block.panel_stride);
  block.grad_plane = unaliased(rows * kTransposedStride);
  block.sum_plane = unaliased(panels * block.rows.size() * kPanel);
  block.xs = scratch(Method::points *
                     (block.x_plane + block.grad_plane + method.sums_per_point * block.sum_plane));
  block.grads = block.xs + Method::points * block.x_plane;
  block.sums = block.grads + Method::points * block.grad_plane;

  // Three levels of summation keep the rounding error from growing with the batch.
  constexpr Index kChunksPerRound = 32;
  const Index chunks = ceil_div(items.size(), chunk);
  bool finite = true;
  for (Index index = 0; index < chunks; ++index) {
    const Range part = share(items.size(), chunks, index);
    const Range own{items.begin + part.begin, items.begin + part.end};
    method.add(block, own, {own.end, own.end + own.size()}, index % kChunksPerRound > 0);
    if (index + 1 == chunks || (index + 1) % kChunksPerRound == 0)
      finite &= method.finish(block, result, index >= kChunksPerRound);
  }
  return finite;
}

template <class Method>
bool sum_over_batch(const Method& method) {
  const WeightGradient& task = method.task;
  const Index rows = task.y_grad.channels / task.groups, columns = method.columns(),
              items = method.items();
  const Index row_blocks = ceil_div(rows, kMostTransposedRows);
  const Index column_blocks = ceil_div(columns, method.most_columns);
  const Index blocks = task.groups * row_blocks * column_blocks;

  // Where the blocks do not keep the threads equally busy, the batch is split too. The weights are
  // then small, and each further split gets a copy of the result.
  Index splits = 1;
  if (blocks < 8 * thread_count())
    while (blocks * splits % thread_count() && blocks * splits < 8 * thread_count() &&
           (splits + 1) * method.chunk <= 2 * items)
      ++splits;
  const Index size = task.y_grad.channels * task.taps() * (task.x.channels / task.groups);
  const Buffer copies((splits - 1) * size);

  bool finite = true;
  parallel_for(splits * blocks, [&](Index index) {
    const Index split = index / blocks, number = index % blocks;
    GradientBlock block{};
    block.group = number / column_blocks / row_blocks;
    block.rows = share(rows, row_blocks, number / column_blocks % row_blocks, kLanes);
    block.columns = share(columns, column_blocks, number % column_blocks, kStrip);
    float* result = split ? copies.data + (split - 1) * size : task.weight_grad;
    if (!run_block(method, block, share(items, splits, split), result))
      __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
  });
  parallel_ranges(splits > 1 ? size : 0, splits, kLine, [&](Range range) {
    for (Index i = range.begin; i < range.end; i += kLanes) {
      Vec sum = load(task.weight_grad + i, range.end - i);
      for (Index split = 1; split < splits; ++split)
        sum += load(copies.data + (split - 1) * size + i, range.end - i);
      store(task.weight_grad + i, sum, range.end - i);
    }
  });
  return finite;
}

}  // namespace wingrad::WG_ISA
