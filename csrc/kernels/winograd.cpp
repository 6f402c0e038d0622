// Winograd convolution: y = Aᵀ [Σ over channels (G g Gᵀ) ⊙ (Bᵀ d B)] A for each tile d of the
// input.
//
// The sum over channels is one matrix product for each point of the tile. A task transforms a
// block of tiles into its own scratch; then, for each panel of output channels, it runs those
// products and at once the output transform. The transformed data thus stay in cache.
//
// The weights come transformed, or else as direct convolution packs them, in a quarter of the room.
// The task then transforms them late: a chunk at a time, just before its products.
#include "kernels/epilogue.h"
#include "kernels/errands.h"
#include "kernels/grid.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

template <class T>
class Block {
  using H = typename T::Height;
  using W = typename T::Width;
  static constexpr Index kWeightPlane = unaliased(kBlockDepth * kPanel);

 public:
  Block(const Convolution& conv, Range tiles, bool transforms_late)
      : conv_(conv),
        transforms_late_(transforms_late),
        activation_(conv.epilogue.activation),
        tiles_(tiles),
        chunk_(tiles.size() * kBlockDepth),
        input_plane_(unaliased(ceil_div(conv.x.channels, kBlockDepth) * chunk_)),
        sum_plane_(unaliased(tiles.size() * kPanel)),
        inputs_(scratch(T::points * (input_plane_ + sum_plane_ + transforms_late * kWeightPlane))),
        sums_(inputs_ + T::points * input_plane_),
        weights_(sums_ + T::points * sum_plane_) {}

  // Returns whether every result was finite.
  bool run(Range columns) {
    const TileWalk<T> end = transform_inputs();
    if (conv_.x.channels <= Errands::kMostChannels)
      list_errands(end, columns.size() == conv_.y.channels);
    bool finite = true;
    for (Index column = columns.begin; column < columns.end; column += kPanel) {
      const Range panel{column, min(column + kPanel, columns.end)};
      transforms_late_ ? transform_and_multiply(end, panel) : multiply(end, panel);
      finite &= transform_outputs(panel);
    }
    return finite;
  }

 private:
  TileWalk<T> first_tile() const { return {conv_.y, tiles_.begin}; }

  // This block's results, then the inputs of the block that this thread is likely to take next.
  void list_errands(const TileWalk<T>& next, bool has_all_columns) {
    constexpr Pair step{H::outputs, W::outputs};
    const Pair lead = next.lead(), padding = conv_.window.padding;
    if (has_all_columns) {
      const Cursor first = first_tile().at();
      errands_.add(conv_.epilogue.residual, first, tiles_.size(), step, step, lead);
      errands_.add(conv_.epilogue.gate, first, tiles_.size(), step, step, lead);
      errands_.add(conv_.y, first, tiles_.size(), step, step, lead);
    }
    errands_.add(conv_.x, next.at(), tiles_.size(), step, {H::points, W::points},
                 {lead.y + padding.y, lead.x + padding.x});
  }

  // Returns where the walk ends.
  TileWalk<T> transform_inputs() {
    const Input x = conv_.x;
    float* const inputs = inputs_;
    const Index chunk = chunk_;
    TileWalk<T> tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance())
      transform_patch<typename H::Input, typename W::Input>(
          x, tile, conv_.window.padding, {0, x.channels}, input_plane_,
          [&](Index row, std::size_t channel) WG_LAMBDA {
            return inputs + channel / kBlockDepth * chunk + channel % kBlockDepth +
                   row * kBlockDepth;
          });
    return tile;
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
                          errands_.take(steps)});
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
                          Lookahead(next, share, steps, 2), errands_.take(steps)});
      }
    }
  }

  bool transform_outputs(Range panel) const {
    const Output y = conv_.y;
    const Input residual = conv_.epilogue.residual, gate = conv_.epilogue.gate;
    const float* bias = conv_.epilogue.bias;
    const Vec lower = splat(activation_.lower), upper = splat(activation_.upper);
    const Index plane = sum_plane_;
    FiniteCheck check;
    TileWalk<T> tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance()) {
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
                check.see(value);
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
      if (activation_.has_rest() || gate.data)
        for (Index i = rows.begin; i < rows.end; ++i)
          for (Index j = columns.begin; j < columns.end; ++j)
            finish_pixel(activation_, gate, y, n, top + i, left + j, panel);
    }
    return check.passed();
  }

  const Convolution& conv_;
  const bool transforms_late_;
  const SplitActivation activation_;
  const Range tiles_;
  Errands errands_;
  const Index chunk_, input_plane_, sum_plane_;
  float* const inputs_;   // [point][chunk of channels][tile][kBlockDepth]
  float* const sums_;     // [point][tile][kPanel]
  float* const weights_;  // [point][kBlockDepth][kPanel], if they are transformed late
};

template <class T>
bool convolve(const Convolution& conv, bool transforms_late) {
  const Index tiles = TileWalk<T>::count(conv.y);
  // Small blocks keep the transformed data in L2. But each block reads all the weights, so the
  // further those are from the core, the more tiles have to share the trip.
  const Index weights = T::points * conv.x.channels * conv.y.channels;
  const Index block = transforms_late ? tiles : round_up(weights / (128 << 10), kRows);
  const Grid grid(tiles, min(max(block, 2 * kRows), 16 * kRows), conv.y.channels);
  bool finite = true;
  parallel_for(grid.tasks(), [&](Index task) {
    if (!Block<T>(conv, grid.rows(task), transforms_late).run(grid.columns(task)))
      __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
  });
  return finite;
}

}  // namespace

bool winograd_convolution(const Convolution& conv, int tile, bool transforms_late) {
  return with_tile(tile,
                   [&](auto chosen) { return convolve<decltype(chosen)>(conv, transforms_late); });
}

}  // namespace wingrad::WG_ISA
