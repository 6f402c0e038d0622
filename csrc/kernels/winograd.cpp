// Winograd convolution: y = Aᵀ [Σ over channels (G g Gᵀ) ⊙ (Bᵀ d B)] A for each tile d of the
// input.
//
// The sum over channels is one matrix product for each point of the tile. A task transforms a
// block of tiles into its own scratch; then, for each panel of output channels, it runs those
// products and at once the output transform. The transformed data thus stay in cache.
//
// The weights come transformed, or else as direct convolution packs them, in a quarter of the room.
// The task then transforms them late: a chunk at a time, just before its products.
//
// A tile that fails the test in windows.h is doubtful: its outputs are not written, but marked.
#include "kernels/epilogue.h"
#include "kernels/grid.h"
#include "kernels/prefetch.h"
#include "kernels/windows.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kMostTiles = 16 * kRows;  // in a block

template <class T>
class Block {
  using H = typename T::Height;
  using W = typename T::Width;
  static constexpr Index kWeightPlane = unaliased(kBlockDepth * kPanel);

 public:
  Block(const Convolution& conv, const Tiling& tiling, Range tiles)
      : conv_(conv),
        tiling_(tiling),
        tiles_(tiles),
        chunk_(tiles.size() * kBlockDepth),
        input_plane_(unaliased(ceil_div(conv.x.channels, kBlockDepth) * chunk_)),
        sum_plane_(unaliased(tiles.size() * kPanel)),
        tested_(scratch(WindowTest<T>::scratch_size(conv.x.channels) +
                        T::points *
                            (input_plane_ + sum_plane_ + tiling.transforms_late * kWeightPlane))),
        inputs_(tested_ + WindowTest<T>::scratch_size(conv.x.channels)),
        sums_(inputs_ + T::points * input_plane_),
        weights_(sums_ + T::points * sum_plane_) {}

  // Returns whether any tile is doubtful.
  bool run(Range columns) {
    const TileWalk<T> end = transform_inputs();
    if (doubts_ && columns.begin == 0) mark_doubtful();  // all columns come to the same verdicts
    if (doubts_ == tiles_.size()) return true;
    if (conv_.x.channels <= Prefetches::kMostChannels)
      list_prefetches(end, columns.size() == conv_.y.channels);
    for (Index column = columns.begin; column < columns.end; column += kPanel) {
      const Range panel{column, min(column + kPanel, columns.end)};
      tiling_.transforms_late ? transform_and_multiply(end, panel) : multiply(end, panel);
      transform_outputs(panel);
    }
    return doubts_ > 0;
  }

 private:
  TileWalk<T> first_tile() const { return {conv_.y, tiles_.begin}; }

  // This block's results, then the inputs of the block that this thread is likely to take next.
  void list_prefetches(const TileWalk<T>& next, bool has_all_columns) {
    constexpr Pair step{H::outputs, W::outputs};
    const Pair lead = next.lead(), padding = conv_.window.padding;
    if (has_all_columns) {
      const Cursor first = first_tile().at();
      prefetches_.add(conv_.epilogue.residual, first, tiles_.size(), step, step, lead);
      prefetches_.add(conv_.epilogue.gate, first, tiles_.size(), step, step, lead);
      prefetches_.add(conv_.y, first, tiles_.size(), step, step, lead);
    }
    prefetches_.add(conv_.x, next.at(), tiles_.size(), step, {H::points, W::points},
                    {lead.y + padding.y, lead.x + padding.x});
  }

  // Returns where the walk ends.
  TileWalk<T> transform_inputs() {
    const Input x = conv_.x;
    float* const inputs = inputs_;
    const Index chunk = chunk_;
    const Tiling tiling = tiling_;
    TileWalk<T> tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance()) {
      WindowTest<T> test(conv_, tiling, tested_);
      transform_patch<typename H::Input, typename W::Input>(
          x, tile, conv_.window.padding, {0, x.channels}, input_plane_,
          [&](Index row, std::size_t channel) WG_LAMBDA {
            return inputs + channel / kBlockDepth * chunk + channel % kBlockDepth +
                   row * kBlockDepth;
          },
          test);
      doubts_ += is_doubtful_[done] = !test.passes(tile.at().n, {tile.top(), tile.left()});
    }
    return tile;
  }

  void mark_doubtful() const {
    const Output& y = conv_.y;
    TileWalk<T> tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance()) {
      if (!is_doubtful_[done]) continue;
      for (Index i = tile.top(); i < tile.top() + H::outputs; ++i)
        for (Index j = tile.left(); j < tile.left() + W::outputs; ++j)
          if (y.contains(i, j)) tiling_.doubtful[(tile.at().n * y.height + i) * y.width + j] = true;
    }
  }

  // Both operands lie in the order in which they are read, so each product fetches the next one's.
  void multiply(const TileWalk<T>& end, Range panel) {
    const Index channels = conv_.x.channels;
    const Index vectors = ceil_div(panel.size(), kLanes), width = vectors * kLanes;
    const float* b = conv_.weights + panel.begin * T::points * channels;
    for (int point = 0; point < T::points; ++point) {
      const float* a = inputs_ + point * input_plane_;
      const Index rows = end.row(point);
      for (Index channel = 0; channel < channels; channel += kBlockDepth, a += chunk_) {
        const Index depth = min(kBlockDepth, channels - channel), steps = steps_of(rows, depth);
        multiply_by_rows({a, b, sums_ + point * sum_plane_, rows, depth, vectors, channel > 0,
                          Lookahead(address(a, chunk_), chunk_, steps, 1),
                          Lookahead(address(b, depth * width), depth * width, steps, 2),
                          prefetches_.take(steps)});
        b += depth * width;
      }
    }
  }

  // Each product fetches a share of one of the next chunk's taps.
  void transform_and_multiply(const TileWalk<T>& end, Range panel) {
    constexpr int kShares = T::points / T::taps;
    const Index channels = conv_.x.channels;
    const Index vectors = ceil_div(panel.size(), kLanes), width = vectors * kLanes;
    const Index tap_stride = channels * width;
    const float* taps = conv_.weights + panel.begin * T::taps * channels;
    for (Index channel = 0; channel < channels; channel += kBlockDepth) {
      const Index depth = min(kBlockDepth, channels - channel), share = depth * width / kShares;
      transform_weights<T>(taps, tap_stride, depth * width, weights_, kWeightPlane);
      taps += depth * width + (channel + depth < channels ? 0 : (T::taps - 1) * tap_stride);
      const float* a = inputs_ + channel / kBlockDepth * chunk_;
      for (int point = 0; point < T::points; ++point, a += input_plane_) {
        const Index rows = end.row(point), steps = steps_of(rows, depth);
        const Address next = address(taps, point / kShares * tap_stride + point % kShares * share);
        multiply_by_rows({a, weights_ + point * kWeightPlane, sums_ + point * sum_plane_, rows,
                          depth, vectors, channel > 0,
                          Lookahead(address(a, input_plane_), chunk_, steps, 1),
                          Lookahead(next, share, steps, 2), prefetches_.take(steps)});
      }
    }
  }

  void transform_outputs(Range panel) const {
    const Output y = conv_.y;
    const Input residual = conv_.epilogue.residual, gate = conv_.epilogue.gate;
    const float* bias = conv_.epilogue.bias;
    const Vec lower = splat(conv_.epilogue.lower), upper = splat(conv_.epilogue.upper);
    const Index plane = sum_plane_;
    TileWalk<T> tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance()) {
      if (is_doubtful_[done]) continue;
      const Index n = tile.at().n, top = tile.top(), left = tile.left();
      const Range rows = taps_inside(top, H::outputs, 1, y.height);
      const Range columns = taps_inside(left, W::outputs, 1, y.width);
      const Index corner = y.offset(n, top, left), addend = residual.offset(n, top, left);
      for (Index channel = panel.begin; channel < panel.end; channel += kLanes) {
        const float* from = sums_ + (channel - panel.begin);
        const auto emit = [&](Range rows, Range columns, Index count, bool adds) WG_LAMBDA {
          const Vec offset = bias ? load(bias + channel, count) : Vec{};
          Stepper sum(0, plane, W::points * plane), to(corner + channel, y.y_stride, y.x_stride);
          Stepper added(addend + channel, residual.y_stride, residual.x_stride);
          transform<typename H::Output, typename W::Output>(
              [&](int i, int j)
                  WG_LAMBDA { return load(from + tile.row(i, j) * kPanel + sum.next(i)); },
              [&](int i, int j, Vec value) WG_LAMBDA {
                const Index place = to.next(j), residual_place = adds ? added.next(j) : 0;
                if (!rows.has(i) || !columns.has(j)) return;
                value += offset;
                if (adds) value += load(residual.data + residual_place, count);
                store(y.data + place, clamp(value, lower, upper), count);
              });
        };
        // The same code three times, twice without its branches.
        if (rows.size() < H::outputs || columns.size() < W::outputs || channel + kLanes > panel.end)
          emit(rows, columns, panel.end - channel, residual.data);
        else if (residual.data)
          emit({0, H::outputs}, {0, W::outputs}, kLanes, true);
        else
          emit({0, H::outputs}, {0, W::outputs}, kLanes, false);
      }
      if (conv_.epilogue.rest || gate.data)
        for (Index i = rows.begin; i < rows.end; ++i)
          conv_.epilogue.finish(y, n, top + i, {left + columns.begin, left + columns.end}, panel);
    }
  }

  const Convolution& conv_;
  const Tiling& tiling_;
  const Range tiles_;
  Prefetches prefetches_;
  bool is_doubtful_[kMostTiles];
  Index doubts_ = 0;
  const Index chunk_, input_plane_, sum_plane_;
  float* const tested_;   // for the WindowTest
  float* const inputs_;   // [point][chunk of channels][tile][kBlockDepth]
  float* const sums_;     // [point][tile][kPanel]
  float* const weights_;  // [point][kBlockDepth][kPanel], if they are transformed late
};

template <class T>
bool convolve(const Convolution& conv, const Tiling& tiling) {
  const Index tiles = TileWalk<T>::count(conv.y);
  // Small blocks keep the transformed data in L2. But each block reads all the weights, so the
  // further those are from the core, the more tiles have to share the trip.
  const Index weights = T::points * conv.x.channels * conv.y.channels;
  const Index block = tiling.transforms_late ? tiles : round_up(weights / (128 << 10), kRows);
  const Grid grid(tiles, min(max(block, 2 * kRows), kMostTiles), conv.y.channels);
  bool has_doubts = false;
  parallel_for(grid.tasks(), [&](Index task) {
    if (Block<T>(conv, tiling, grid.rows(task)).run(grid.columns(task)))
      __atomic_store_n(&has_doubts, true, __ATOMIC_RELAXED);
  });
  return has_doubts;
}

}  // namespace

bool winograd_convolution(const Convolution& conv, const Tiling& tiling) {
  return with_tile(tiling.tile,
                   [&](auto chosen) { return convolve<decltype(chosen)>(conv, tiling); });
}

}  // namespace wingrad::WG_ISA
