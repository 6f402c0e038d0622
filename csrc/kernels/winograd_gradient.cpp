// The gradient of a convolution's weights, as Gᵀ [Σ over tiles (A dy Aᵀ) ⊙ (Bᵀ d B)] G.
#include "kernels/batch_sum.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

// An item is a tile, and a column is an input channel of one piece, each of which fills its
// vectors.
template <class T>
struct WinogradMethod {
  using H = typename T::Height;
  using W = typename T::Width;
  using Walk = TileWalk<T>;
  static constexpr int points = T::points;
  static constexpr Index chunk = 48, most_columns = 128;
  const WeightGradient& task;
  const Pieces pieces;
  const Index channels, pitch;

  explicit WinogradMethod(const WeightGradient& task)
      : task(task),
        pieces(task.depth.kernel, task.window.kernel, task.window.kernel, T::kernel),
        channels(task.x.channels / task.groups),
        pitch(round_up(channels, kLanes)) {}

  Index items() const { return Walk::count(task.y_grad, task.window.dilation); }
  Index columns() const { return pieces.count() * pitch; }
  Walk walk_from(Index item) const { return {task.y_grad, task.window.dilation, item}; }

  void add(const GradientBlock& shared, Range items, Range next, bool accumulate) const {
    const GradientBlock block = shared;  // a local copy stays in registers across stores
    const Input x = group_of(task.x, task.groups, block.group);
    const Input grad = group_of(task.y_grad, task.groups, block.group);
    const Range own_pieces{block.columns.begin / pitch, ceil_div(block.columns.end, pitch)};
    Walk tile = walk_from(items.begin);
    for (Index done = 0; done < items.size(); ++done, tile.advance()) {
      for (Index piece = own_pieces.begin; piece < own_pieces.end; ++piece) {
        const Index first = piece * pitch - block.columns.begin;
        transform_patch<typename H::Input, typename W::Input>(
            x, tile.inputs(pieces[piece], task.window.padding, task.depth), tile,
            {max(-first, 0), min(channels, block.columns.size() - first)}, block.x_plane,
            [&](Index item, Index channel) WG_LAMBDA { return block.x_at(item, first + channel); });
      }
      transform_patch<typename H::OutputAdjoint, typename W::OutputAdjoint>(
          grad, tile.outputs(), tile, block.rows, block.grad_plane,
          [&](Index item, Index channel) WG_LAMBDA {
            return block.grads + item * kTransposedStride + (channel - block.rows.begin);
          });
    }
    Index depths[points];
    for (int point = 0; point < points; ++point) depths[point] = tile.row(Walk::kind(point));
    Prefetches prefetches;
    if (max(task.x.channels, task.y_grad.channels) <= Prefetches::kMostChannels &&
        task.groups == 1) {
      tile.prefetch_outputs(prefetches, task.y_grad, next.size());
      tile.prefetch_inputs(prefetches, task.x, task.window, task.depth, next.size());
    }
    multiply_chunk(shared, points, depths, accumulate, prefetches);
  }

  bool finish(const GradientBlock& block, float* result, bool accumulate) const {
    const Pair kernel = task.window.kernel;
    const Index plane = block.sum_plane, inputs = channels, line = kernel.x * inputs;
    const Index first_output =
        block.group * (task.y_grad.channels / task.groups) + block.rows.begin;
    FiniteCheck check;
    for (Index row = 0; row < block.rows.size(); ++row) {
      float* const filter = result + (first_output + row) * task.taps() * inputs;
      Index index = block.columns.begin / pitch, channel = block.columns.begin % pitch;
      for (Index offset = 0; offset < block.columns.size(); offset += kLanes) {
        const Piece piece = pieces[index];
        const float* from = block.sum_at(row, offset);
        float* to = filter + (piece.depth_tap * kernel.y + piece.first.y) * line +
                    piece.first.x * inputs + channel;
        transform<typename H::WeightAdjoint, typename W::WeightAdjoint>(
            [&](int y, int x) WG_LAMBDA { return load(from + T::point(y, x) * plane); },
            [&](int y, int x, Vec value) WG_LAMBDA {
              check.see(value);
              if (y < piece.taps.y && x < piece.taps.x)
                put(to + y * line + x * inputs, value, inputs - channel, accumulate);
            });
        if ((channel += kLanes) == pitch) channel = 0, ++index;
      }
    }
    return check.passed();
  }
};

}  // namespace

bool winograd_weight_gradient(const WeightGradient& task, int tile) {
  return with_tile(
      tile, [&](auto chosen) { return sum_over_batch(WinogradMethod<decltype(chosen)>(task)); });
}

}  // namespace wingrad::WG_ISA
