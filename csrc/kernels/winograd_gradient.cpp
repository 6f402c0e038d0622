// The gradient of a convolution's weights, as Gᵀ [Σ over tiles (A dy Aᵀ) ⊙ (Bᵀ d B)] G.
#include "kernels/batch_sum.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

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

  void add(const GradientBlock& shared, Range items, Range next, bool accumulate) const {
    const GradientBlock block = shared;  // a local copy stays in registers across stores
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
    Index depths[points];
    for (int point = 0; point < points; ++point) depths[point] = tile.row(point);
    multiply_chunk(shared, points, depths, accumulate, prefetches_for(*this, next));
  }

  bool finish(const GradientBlock& block, float* result, bool accumulate) const {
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

}  // namespace

bool winograd_weight_gradient(const WeightGradient& task, int tile) {
  return with_tile(
      tile, [&](auto chosen) { return sum_over_batch(WinogradMethod<decltype(chosen)>{task}); });
}

}  // namespace wingrad::WG_ISA
