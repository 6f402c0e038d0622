// The gradient of a convolution's weights, as Gᵀ [Σ over tiles (A dy Aᵀ) ⊙ (Bᵀ d B)] G.
#include "kernels/batch_sum.h"
#include "kernels/tile_set.h"

namespace wingrad::WG_ISA {
namespace {

// An item is a tile in each slice of a slab. A column is an input channel of a piece of one slice's
// kernel, and each piece fills its vectors. Each tap in depth has sums of its own.
template <class T>
struct WinogradMethod {
  using H = typename T::Height;
  using W = typename T::Width;
  static constexpr int points = T::points;
  static constexpr Index kChunkTiles = 48, kMostSlices = 8;
  const WeightGradient& task;
  const Pieces pieces;
  const Slabs slabs;
  const Index tiles, channels, pitch;
  const Index sums_per_point, chunk, most_columns;

  explicit WinogradMethod(const WeightGradient& task)
      : task(task),
        pieces(1, task.window.kernel, task.window.kernel, T::kernel),
        slabs(task.depth, kMostSlices),
        tiles(TileSet<T>::count(task.y_grad, task.window, task.depth)),
        channels(task.x.channels / task.groups),
        pitch(round_up(channels, kLanes)),
        sums_per_point(task.depth.kernel),
        chunk(kChunkTiles / slabs.thickness()),
        most_columns(task.depth.kernel > 1 ? max(64, kStrip) : 128) {}

  Index items() const { return slabs.count() * tiles; }
  Index columns() const { return pieces.count() * pitch; }
  Index rows_for(Index items) const { return slabs.places() * items + 1; }  // the last is a spare

  void add(const GradientBlock& block, Range items, Range, bool accumulate) const {
    for (Index item = items.begin, count; item < items.end; item += count, accumulate = true) {
      const Index first = item % tiles;
      count = min(items.end - item, tiles - first);
      const Slab slab = slabs[item / tiles];
      const TileSet<T> set(task.y_grad, task.window, task.depth, {first, first + count});
      transform_tiles(block, set, slab);
      multiply(block, set, slab, accumulate);
    }
  }

  void transform_tiles(const GradientBlock& shared, const TileSet<T>& set, const Slab& slab) const {
    const GradientBlock block = shared;  // a local copy stays in registers across stores
    const Input x = group_of(task.x, task.groups, block.group);
    const Input grad = group_of(task.y_grad, task.groups, block.group);
    const Range own_pieces{block.columns.begin / pitch, ceil_div(block.columns.end, pitch)};
    const Index spare_row = rows_for(set.size()) - 1;
    slabs.for_each_input(slab, [&](Index slice, Index place) WG_LAMBDA {
      for (Index tile = 0; tile < set.size(); ++tile)
        for (Index piece = own_pieces.begin; piece < own_pieces.end; ++piece) {
          const Index first = piece * pitch - block.columns.begin;
          transform_patch<typename H::Input, typename W::Input, W::outputs>(
              x, set.inputs(set[tile], slice, pieces[piece]), set.rows(set[tile], place, spare_row),
              {max(-first, 0), min(channels, block.columns.size() - first)}, block.x_plane,
              [&](Index row, Index channel) WG_LAMBDA { return block.x_at(row, first + channel); });
        }
    });
    for (Index z = 0; z < slab.slices.size(); ++z)
      for (Index tile = 0; tile < set.size(); ++tile)
        transform_patch<typename H::OutputAdjoint, typename W::OutputAdjoint, W::outputs>(
            grad, set.outputs(set[tile], slab.slices.begin + z), set.rows(set[tile], z, spare_row),
            block.rows, block.grad_plane, [&](Index row, Index channel) WG_LAMBDA {
              return block.grads + row * kTransposedStride + (channel - block.rows.begin);
            });
  }

  void multiply(const GradientBlock& block, const TileSet<T>& set, const Slab& slab,
                bool accumulate) const {
    Prefetches prefetches;
    if (max(task.x.channels, task.y_grad.channels) <= Prefetches::kMostChannels &&
        task.groups == 1) {
      set.prefetch_outputs(prefetches, task.y_grad, slab, true);
      set.prefetch_next_inputs(prefetches, task.x, slabs, slab);
    }
    for (int point = 0; point < T::points; ++point) {
      const Index each = set.rows_per_slice(point);
      for (Index tap = 0; tap < sums_per_point; ++tap) {
        const Reach& reach = slab.taps[tap];
        const Index first = reach.inside.begin * each;
        multiply_point(block, point, tap * T::points + point, first, reach.place * each + first,
                       reach.inside.size() * each, accumulate, prefetches);
      }
    }
  }

  bool finish(const GradientBlock& block, float* result, bool accumulate) const {
    const Pair kernel = task.window.kernel;
    const Index plane = block.sum_plane, inputs = channels, line = kernel.x * inputs;
    const Index first_output =
        block.group * (task.y_grad.channels / task.groups) + block.rows.begin;
    FiniteCheck check;
    for (Cursor at(0, sums_per_point, block.rows.size()); at.n == 0; at.advance()) {
      const Index tap = at.y, row = at.x;
      float* const filter = result + (first_output + row) * task.taps() * inputs;
      Index index = block.columns.begin / pitch, channel = block.columns.begin % pitch;
      for (Index offset = 0; offset < block.columns.size(); offset += kLanes) {
        const Piece piece = pieces[index];
        const float* from = block.sum_at(row, offset) + tap * T::points * plane;
        float* to =
            filter + (tap * kernel.y + piece.first.y) * line + piece.first.x * inputs + channel;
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
