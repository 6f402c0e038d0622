// Winograd convolution: y = Aᵀ [Σ over channels (G g Gᵀ) ⊙ (Bᵀ d B)] A for each tile d of the
// input.
//
// The sum over channels is one matrix product for each point of the tile. A task transforms a
// block of tiles into its own scratch; then, for each panel of output channels, it runs those
// products and at once the output transform. The transformed data thus stay in cache.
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

 public:
  Block(const Convolution& conv, Range tiles)
      : conv_(conv),
        activation_(conv.epilogue.activation),
        tiles_(tiles),
        chunk_(tiles.size() * kBlockDepth),
        input_plane_(unaliased(ceil_div(conv.x.channels, kBlockDepth) * chunk_)),
        sum_plane_(unaliased(tiles.size() * kPanel)),
        inputs_(scratch(T::points * (input_plane_ + sum_plane_))),
        sums_(inputs_ + T::points * input_plane_) {}

  // Returns whether every result was finite.
  bool run(Range columns) {
    transform_inputs();
    if (conv_.x.channels <= Errands::kMostChannels)
      list_errands(columns.size() == conv_.y.channels);
    bool finite = true;
    for (Index column = columns.begin; column < columns.end; column += kPanel) {
      const Range panel{column, min(column + kPanel, columns.end)};
      multiply(panel);
      finite &= transform_outputs(panel);
    }
    return finite;
  }

 private:
  Cursor first_tile() const { return T::cursor(tiles_.begin, conv_.y.height, conv_.y.width); }

  // This block's results, then the inputs of the block that this thread is likely to take next.
  void list_errands(bool has_all_columns) {
    constexpr Pair step{H::outputs, W::outputs};
    if (has_all_columns) {
      errands_.add(conv_.epilogue.residual, first_tile(), tiles_.size(), step, step, {0, 0});
      errands_.add(conv_.epilogue.gate, first_tile(), tiles_.size(), step, step, {0, 0});
      errands_.add(conv_.y, first_tile(), tiles_.size(), step, step, {0, 0});
    }
    const Cursor next = T::cursor(tiles_.end, conv_.y.height, conv_.y.width);
    errands_.add(conv_.x, next, tiles_.size(), step, {H::points, W::points}, conv_.window.padding);
  }

  void transform_inputs() {
    const Input x = conv_.x;
    Cursor at = first_tile();
    for (Index tile = 0; tile < tiles_.size(); ++tile, at.advance()) {
      float* row = inputs_ + tile * kBlockDepth;
      const Index chunk = chunk_;
      transform_patch<typename H::Input, typename W::Input>(
          x, at.n, at.y * H::outputs - conv_.window.padding.y,
          at.x * W::outputs - conv_.window.padding.x, {0, x.channels}, input_plane_,
          [&](std::size_t channel)
              WG_LAMBDA { return row + channel / kBlockDepth * chunk + channel % kBlockDepth; });
    }
  }

  // Both operands lie in the order in which they are read, so each product fetches the next one's.
  void multiply(Range panel) {
    const Index channels = conv_.x.channels, rows = tiles_.size();
    const Index vectors = ceil_div(panel.size(), kLanes), width = vectors * kLanes;
    const float* b = conv_.weights + panel.begin * T::points * channels;
    for (int point = 0; point < T::points; ++point) {
      const float* a = inputs_ + point * input_plane_;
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

  bool transform_outputs(Range panel) const {
    const Output y = conv_.y;
    const Input residual = conv_.epilogue.residual, gate = conv_.epilogue.gate;
    const float* bias = conv_.epilogue.bias;
    const Vec lower = splat(activation_.lower), upper = splat(activation_.upper);
    const Index plane = sum_plane_;
    FiniteCheck check;
    Cursor at = first_tile();
    for (Index tile = 0; tile < tiles_.size(); ++tile, at.advance()) {
      const Index top = at.y * H::outputs, left = at.x * W::outputs;
      const Index rows = min(H::outputs, y.height - top), columns = min(W::outputs, y.width - left);
      float* corner = y.pixel(at.n, top, left);
      const float* addend = residual.data ? residual.pixel(at.n, top, left) : nullptr;
      for (Index channel = panel.begin; channel < panel.end; channel += kLanes) {
        const float* from = sums_ + tile * kPanel + (channel - panel.begin);
        const auto emit = [&](Index rows, Index columns, Index count, bool adds) WG_LAMBDA {
          const Vec offset = bias ? load(bias + channel, count) : Vec{};
          transform<typename H::Output, typename W::Output>(
              [&](int i, int j) WG_LAMBDA { return load(from + T::point(i, j) * plane); },
              [&](int i, int j, Vec value) WG_LAMBDA {
                if (i >= rows || j >= columns) return;
                check.see(value);
                value += offset;
                if (adds)
                  value +=
                      load(addend + i * residual.y_stride + j * residual.x_stride + channel, count);
                store(corner + i * y.y_stride + j * y.x_stride + channel,
                      clamp(value, lower, upper), count);
              });
        };
        // The same code three times, twice without its branches.
        if (rows < H::outputs || columns < W::outputs || channel + kLanes > panel.end)
          emit(rows, columns, panel.end - channel, addend);
        else if (addend)
          emit(H::outputs, W::outputs, kLanes, true);
        else
          emit(H::outputs, W::outputs, kLanes, false);
      }
      if (activation_.has_rest() || gate.data)
        for (Index i = top; i < top + rows; ++i)
          for (Index j = left; j < left + columns; ++j)
            finish_pixel(activation_, gate, y, at.n, i, j, panel);
    }
    return check.passed();
  }

  const Convolution& conv_;
  const SplitActivation activation_;
  const Range tiles_;
  Errands errands_;
  const Index chunk_, input_plane_, sum_plane_;
  float* const inputs_;  // [point][chunk of channels][tile][kBlockDepth]
  float* const sums_;    // [point][tile][kPanel]
};

template <class T>
bool convolve(const Convolution& conv) {
  const Index tiles = T::count(conv.y.batch, conv.y.height, conv.y.width);
  // Small blocks keep the transformed data in L2. But each block reads all the weights, so the
  // further those are from the core, the more tiles have to share the trip.
  const Index weights = T::points * conv.x.channels * conv.y.channels;
  const Index block = round_up(weights / (128 << 10), kRows);
  const Grid grid(tiles, min(max(block, 2 * kRows), 16 * kRows), conv.y.channels);
  bool finite = true;
  parallel_for(grid.tasks(), [&](Index task) {
    if (!Block<T>(conv, grid.rows(task)).run(grid.columns(task)))
      __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
  });
  return finite;
}

}  // namespace

bool winograd_convolution(const Convolution& conv, int tile) {
  return with_tile(tile, [&](auto chosen) { return convolve<decltype(chosen)>(conv); });
}

}  // namespace wingrad::WG_ISA
