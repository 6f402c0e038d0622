// The gradient of a convolution's weights.
//
// Directly it is Σ over pixels of dy ⊗ patch. With Winograd it is Gᵀ [Σ over tiles (A dy Aᵀ) ⊙ (Bᵀ
// d B)] G. Either way it is, for each point, a product dyᵀ @ x whose depth is the whole batch, so
// one driver serves both. A task owns a block of the result and streams the batch through it in
// chunks.
#include "kernels/errands.h"
#include "kernels/patches.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

// One task's part of the result, and its scratch.
struct Block {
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

// An item is an output pixel, and a column is one element of its patch.
struct DirectMethod {
  static constexpr int points = 1;
  static constexpr Index chunk = 128, most_columns = 512;
  const WeightGradient& task;
  const Segments segments;

  explicit DirectMethod(const WeightGradient& task)
      : task(task), segments(task.x, task.y_grad.width, task.window, task.groups) {}

  Index items() const { return task.y_grad.pixels(); }
  Index columns() const { return segments.count * segments.length; }
  Cursor cursor(Index item) const { return Cursor(item, task.y_grad.height, task.y_grad.width); }
  Pair item_size() const { return {1, 1}; }
  Pair lead() const { return {0, 0}; }

  // Also gives the depth of each point's product.
  void gather(const Block& block, Range items, Index* depths) const {
    depths[0] = items.size();
    const Input x = task.x, grad = task.y_grad;
    const Pair stride = task.window.stride;
    const Cursor first = cursor(items.begin);
    const Index first_output = block.group * (grad.channels / task.groups) + block.rows.begin;
    Cursor at = first;
    for (Index item = 0; item < items.size(); ++item, at.advance())
      copy_floats(grad.pixel(at.n, at.y, at.x) + first_output,
                  block.grads + item * kTransposedStride, block.rows.size());

    // Each run of columns lies within one segment: in one panel, or over several whole ones.
    for (Index offset = 0, run; offset < block.columns.size(); offset += run) {
      const Index column = block.columns.begin + offset, within = column % segments.length;
      const Index rest = min(segments.length - within, block.columns.size() - offset);
      const Index panels = offset % kPanel ? 0 : rest / kPanel;
      run = panels ? panels * kPanel : min(rest, kPanel - offset % kPanel);
      const Pair shift = segments.offset(column / segments.length, task.window);
      const Index channel = block.group * (x.channels / task.groups) + within,
                  width = block.width_at(offset), panel_stride = block.panel_stride;
      float* to = block.x_at(0, offset);
      at = first;
      for (Index item = 0; item < items.size(); ++item, at.advance(), to += width) {
        const Index iy = at.y * stride.y + shift.y, ix = at.x * stride.x + shift.x;
        const float* from = x.contains(iy, ix) ? x.pixel(at.n, iy, ix) + channel : nullptr;
        for (Index panel = 0; panel < panels; ++panel)
          WG_UNROLL for (Index i = 0; i < kPanel; i += kLanes)
              store(to + panel * panel_stride + i, from ? load(from + panel * kPanel + i) : Vec{});
        if (!panels) from ? copy_floats(from, to, run) : zero_floats(to, run);
      }
    }
    // Stale bits in the unused lanes would be harmless but, if subnormal, slow.
    if (const Index unused = round_up(block.columns.size(), kLanes) - block.columns.size())
      for (Index item = 0; item < items.size(); ++item)
        store(block.x_at(item, block.columns.size()), Vec{}, unused);
  }

  bool finish(const Block& block, float* result, bool accumulate) const {
    const Index first_output =
        block.group * (task.y_grad.channels / task.groups) + block.rows.begin;
    for (Index row = 0; row < block.rows.size(); ++row) {
      float* to = result + (first_output + row) * columns() + block.columns.begin;
      for (Index offset = 0; offset < block.columns.size(); offset += kLanes)
        put(to + offset, load(block.sum_at(row, offset)), block.columns.size() - offset,
            accumulate);
    }
    return true;
  }
};

// An item is a tile, and a column is an input channel.
template <class T>
struct WinogradMethod {
  using H = typename T::Height;
  using W = typename T::Width;
  static constexpr int points = T::points;
  static constexpr Index chunk = 48, most_columns = 128;
  const WeightGradient& task;

  Index items() const { return TileWalk<T>::count(task.y_grad); }
  Index columns() const { return task.x.channels; }
  Cursor cursor(Index item) const { return TileWalk<T>(task.y_grad, item).at(); }
  Pair item_size() const { return {H::outputs, W::outputs}; }
  Pair lead() const { return TileWalk<T>(task.y_grad, 0).lead(); }

  void gather(const Block& shared, Range items, Index* depths) const {
    const Block block = shared;  // a local copy stays in registers across stores
    const Input x = task.x, grad = task.y_grad;
    TileWalk<T> tile(grad, items.begin);
    for (Index done = 0; done < items.size(); ++done, tile.advance()) {
      transform_patch<typename H::Input, typename W::Input>(
          x, tile, task.window.padding, block.columns, block.x_plane,
          [&](Index item, Index channel)
              WG_LAMBDA { return block.x_at(item, channel - block.columns.begin); });
      transform_patch<typename H::OutputAdjoint, typename W::OutputAdjoint>(
          grad, tile, {0, 0}, block.rows, block.grad_plane,
          [&](Index item, Index channel) WG_LAMBDA {
            return block.grads + item * kTransposedStride + (channel - block.rows.begin);
          });
    }
    for (int point = 0; point < points; ++point) depths[point] = tile.row(point);
  }

  bool finish(const Block& block, float* result, bool accumulate) const {
    const Index channels = columns(), plane = block.sum_plane;
    FiniteCheck check;
    for (Index row = 0; row < block.rows.size(); ++row) {
      for (Index offset = 0; offset < block.columns.size(); offset += kLanes) {
        const float* from = block.sum_at(row, offset);
        float* to =
            result + (block.rows.begin + row) * T::taps * channels + block.columns.begin + offset;
        const Index count = block.columns.size() - offset;
        transform<typename H::WeightAdjoint, typename W::WeightAdjoint>(
            [&](int y, int x) WG_LAMBDA { return load(from + T::point(y, x) * plane); },
            [&](int y, int x, Vec value) WG_LAMBDA {
              check.see(value);
              put(to + (y * W::taps + x) * channels, value, count, accumulate);
            });
      }
    }
    return check.passed();
  }
};

// The pixels that `gather` will read for `items`.
template <class Method>
Errands errands_for(const Method& method, Range items) {
  const Window& window = method.task.window;
  const Pair size = method.item_size(), step{size.y * window.stride.y, size.x * window.stride.x};
  const Pair reach{size.y + (window.kernel.y - 1) * window.dilation.y,
                   size.x + (window.kernel.x - 1) * window.dilation.x};
  Errands errands;
  if (max(method.task.x.channels, method.task.y_grad.channels) > Errands::kMostChannels)
    return errands;
  const Cursor first = method.cursor(items.begin);
  const Pair lead = method.lead(), padding{lead.y + window.padding.y, lead.x + window.padding.x};
  errands.add(method.task.y_grad, first, items.size(), size, size, lead);
  errands.add(method.task.x, first, items.size(), step, reach, padding);
  return errands;
}

void multiply_chunk(const Block& block, int points, const Index* depths, bool accumulate, Errands errands) {
  const Index rows = block.rows.size(), panels = ceil_div(block.columns.size(), kPanel);
  for (int point = 0; point < points; ++point) {
    const Index depth = depths[point], steps = steps_of(rows, depth);
    const float* a = block.grads + point * block.grad_plane;
    for (Index panel = 0; panel < panels; ++panel) {
      const Index offset = panel * kPanel;
      const float* b = block.x_at(0, offset) + point * block.x_plane;
      float* c = block.sum_at(0, offset) + point * block.sum_plane;
      const Index a_share = block.grad_plane / panels;
      multiply_transposed(
          {a, b, c, rows, depth, block.width_at(offset) / kLanes, accumulate,
           Lookahead(address(a, block.grad_plane + panel * a_share), a_share, steps, 1),
           Lookahead(address(b, block.panel_stride), block.panel_stride, steps, 2),
           errands.take(steps)});
    }
  }
}

// With a 1x1 kernel, a block reads only its own channels of each pixel, and reads them once.
void multiply_pointwise_chunk(const Block& block, const WeightGradient& task, Index depth,
                              bool accumulate, Range next) {
  const Cursor at(next.begin, task.y_grad.height, task.y_grad.width);
  PixelErrands xs(task.x, at, next.size(), task.window.stride, block.columns);
  PixelErrands grads(task.y_grad, at, next.size(), {1, 1}, block.rows);
  for (Index offset = 0; offset < block.columns.size(); offset += kPanel)
    for (Index row = 0; row < block.rows.size(); row += kRows)
      multiply_transposed({block.grads + row, block.x_at(0, offset), block.sum_at(row, offset),
                           min(kRows, block.rows.size() - row), depth,
                           block.width_at(offset) / kLanes, accumulate, grads.take(depth),
                           Lookahead(), xs.take(depth)});
}

template <class Method>
bool run_block(const Method& method, Block block, Range items, float* result) {
  const Index chunk = min(Method::chunk, items.size()),
              panels = ceil_div(block.columns.size(), kPanel);
  block.panel_stride = unaliased(chunk * kPanel);
  block.x_plane = unaliased(panels * block.panel_stride);
  block.grad_plane = unaliased(chunk * kTransposedStride);
  block.sum_plane = unaliased(panels * block.rows.size() * kPanel);
  block.xs = scratch(Method::points * (block.x_plane + block.grad_plane + block.sum_plane));
  block.grads = block.xs + Method::points * block.x_plane;
  block.sums = block.grads + Method::points * block.grad_plane;

  // Three levels of summation keep the rounding error from growing with the batch.
  constexpr Index kChunksPerRound = 32;
  const Index chunks = ceil_div(items.size(), chunk);
  const WeightGradient& task = method.task;
  const bool has_wide_pixels = task.window.kernel.y * task.window.kernel.x * task.groups == 1 &&
                               max(task.x.channels, task.y_grad.channels) > Errands::kMostChannels;
  bool finite = true;
  for (Index index = 0; index < chunks; ++index) {
    const Range part = share(items.size(), chunks, index);
    Index depths[Method::points];
    method.gather(block, {items.begin + part.begin, items.begin + part.end}, depths);
    const Range next{items.begin + part.end, items.begin + part.end + part.size()};
    const bool accumulate = index % kChunksPerRound > 0;
    if (has_wide_pixels)
      multiply_pointwise_chunk(block, task, part.size(), accumulate, next);
    else
      multiply_chunk(block, Method::points, depths, accumulate, errands_for(method, next));
    if (index + 1 == chunks || (index + 1) % kChunksPerRound == 0)
      finite &= method.finish(block, result, index >= kChunksPerRound);
  }
  return finite;
}

template <class Method>
bool run(const Method& method, const WeightGradient& task) {
  const Index rows = task.y_grad.channels / task.groups, columns = method.columns(),
              items = method.items();
  const Index row_blocks = ceil_div(rows, kMostTransposedRows);
  const Index column_blocks = ceil_div(columns, Method::most_columns);
  const Index blocks = task.groups * row_blocks * column_blocks;

  // Where the blocks do not keep the threads equally busy, the batch is split too. The weights are
  // then small, and each further split gets a copy of the result.
  Index splits = 1;
  if (blocks < 8 * thread_count())
    while (blocks * splits % thread_count() && blocks * splits < 8 * thread_count() &&
           (splits + 1) * Method::chunk <= 2 * items)
      ++splits;
  const Index size = task.y_grad.channels * task.window.kernel.y * task.window.kernel.x *
                     (task.x.channels / task.groups);
  const Buffer copies((splits - 1) * size);

  bool finite = true;
  parallel_for(splits * blocks, [&](Index index) {
    const Index split = index / blocks, number = index % blocks;
    Block block{};
    block.group = number / column_blocks / row_blocks;
    block.rows = share(rows, row_blocks, number / column_blocks % row_blocks, kLanes);
    block.columns = share(columns, column_blocks, number % column_blocks, kPanel);
    float* result = split ? copies.data + (split - 1) * size : task.weight_grad;
    if (!run_block(method, block, share(items, splits, split), result))
      __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
  });
  for (Index split = 1; split < splits; ++split)
    combine(task.weight_grad, copies.data + (split - 1) * size, task.weight_grad, size, size,
            Binary::add);
  return finite;
}

}  // namespace

bool weight_gradient(const WeightGradient& task, int tile) {
  if (tile == kDirect) return run(DirectMethod(task), task);
  return with_tile(tile,
                   [&](auto chosen) { return run(WinogradMethod<decltype(chosen)>{task}, task); });
}

}  // namespace wingrad::WG_ISA
