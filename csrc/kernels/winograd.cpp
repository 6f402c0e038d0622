// Winograd convolution: y = Aᵀ [Σ over channels (G g Gᵀ) ⊙ (Bᵀ d B)] A for each tile d of the
// input.
//
// The sum over channels is one matrix product for each point of the tile. A task transforms a
// block of tiles into its own scratch; then, for each panel of output channels, it runs those
// products and at once the output transform. The transformed data thus stay in cache.
//
// A deep or long kernel comes in pieces (pieces.h), which lengthen that sum.
//
// The weights come transformed, or else as direct convolution packs them, in a quarter of the room.
// The task then transforms them late: a chunk at a time, just before its products.
//
// A tile that fails the test in windows.h is doubtful: its outputs are not written, but marked.
#include "kernels/epilogue.h"
#include "kernels/grid.h"
#include "kernels/windows.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kMostTiles = 16 * kRows;           // in a block
constexpr Index kMostTransformedInputs = 8 << 20;  // floats, likewise

// A part of the sum over pieces and channels, which one product takes for each point.
struct Chunk {
  Index weight_row, input_column, depth;
  Range tiles;  // of the block; the others meet only padding in depth
  Pair taps;    // of its pieces
};

template <class T>
class Block {
  using H = typename T::Height;
  using W = typename T::Width;
  using Walk = TileWalk<T>;
  static constexpr Index kWeightPlane = unaliased(kBlockDepth * kPanel);

 public:
  Block(const Convolution& conv, const Tiling& tiling, Index group, Range tiles)
      : conv_(conv),
        tiling_(tiling),
        x_(group_of(conv.x, conv.groups, group)),
        group_(group),
        outputs_(conv.y.channels / conv.groups),
        depth_(tiling.pieces.count() * x_.channels),
        pitch_(round_up(x_.channels, kLanes)),
        tiles_(tiles),
        chunk_(tiles.size() * kBlockDepth),
        input_plane_(unaliased(ceil_div(tiling.pieces.count() * pitch_, kBlockDepth) * chunk_)),
        sum_plane_(unaliased(tiles.size() * kPanel)) {
    const Index pieces = tiling.pieces.count();
    const Index for_test = WindowTest<T>::scratch_size(pieces, x_.channels);
    const Index for_points =
        T::points * (input_plane_ + sum_plane_ + tiling.transforms_late * kWeightPlane);
    const Index for_chunks = pieces * (pitch_ / kBlockDepth + 2) * sizeof(Chunk) / sizeof(float);
    tested_ = scratch(for_test + for_points + for_chunks);
    inputs_ = tested_ + for_test;
    sums_ = inputs_ + T::points * input_plane_;
    weights_ = sums_ + T::points * sum_plane_;
    chunks_ = reinterpret_cast<Chunk*>(inputs_ + for_points);
  }

  // For some of the group's output channels. Returns whether any tile is doubtful.
  bool run(Range columns) {
    const Walk end = transform_inputs();
    if (doubts_ && columns.begin == 0) mark_doubtful();  // all columns come to the same verdicts
    if (doubts_ == tiles_.size()) return true;
    if (conv_.x.channels <= Prefetches::kMostChannels && group_ + 1 == conv_.groups)
      list_prefetches(end, columns.size() == conv_.y.channels);
    list_chunks();
    for (Index column = columns.begin; column < columns.end; column += kPanel) {
      const Range panel{column, min(column + kPanel, columns.end)};
      const Range channels{group_ * outputs_ + panel.begin, group_ * outputs_ + panel.end};
      tiling_.transforms_late ? transform_and_multiply(end, panel) : multiply(panel);
      transform_outputs(channels);
      if (conv_.epilogue.rest || conv_.epilogue.gate.data) finish_outputs(channels);
    }
    return doubts_ > 0;
  }

 private:
  Walk first_tile() const { return {conv_.y, conv_.window.dilation, tiles_.begin}; }

  // This block's results, then the inputs of the block that this thread is likely to take next.
  void list_prefetches(const Walk& next, bool has_all_columns) {
    if (has_all_columns) {
      const Walk first = first_tile();
      first.prefetch_outputs(prefetches_, conv_.epilogue.residual, tiles_.size());
      first.prefetch_outputs(prefetches_, conv_.epilogue.gate, tiles_.size());
      first.prefetch_outputs(prefetches_, conv_.y, tiles_.size());
    }
    next.prefetch_inputs(prefetches_, conv_.x, conv_.window, conv_.depth, tiles_.size());
  }

  // From the first to the last of the block's tiles that a tap in depth keeps inside the input.
  Range tiles_reached_by(Index tap) const {
    if (conv_.depth.is_flat()) return {0, tiles_.size()};
    const Index each = Walk::count(conv_.y, conv_.window.dilation) / conv_.y.batch;
    Range images{tiles_.begin / each, ceil_div(tiles_.end, each)};
    while (images.size() && conv_.depth.slice(images.begin, tap) < 0) ++images.begin;
    while (images.size() && conv_.depth.slice(images.end - 1, tap) < 0) --images.end;
    if (!images.size()) return {0, 0};
    return {max(images.begin * each - tiles_.begin, 0),
            min(images.end * each, tiles_.end) - tiles_.begin};
  }

  // Returns where the walk ends.
  Walk transform_inputs() {
    const Input x = x_;
    float* const inputs = inputs_;
    const Index chunk = chunk_;
    const Pieces& pieces = tiling_.pieces;
    Walk tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance()) {
      note_rows(done, tile);
      WindowTest<T> test(conv_, tiling_, x_, group_, tested_);
      for (Index piece = 0; piece < pieces.count(); ++piece) {
        const Patch patch = tile.inputs(pieces[piece], conv_.window.padding, conv_.depth);
        if (patch.n < 0 && !tiles_reached_by(pieces[piece].depth_tap).has(done)) continue;
        const std::size_t first = piece * pitch_;
        test.open(piece);
        transform_patch<typename H::Input, typename W::Input>(
            x, patch, tile, {0, x.channels}, input_plane_,
            [&](Index row, Index channel) WG_LAMBDA {
              const std::size_t column = first + channel;
              return inputs + column / kBlockDepth * chunk + column % kBlockDepth +
                     row * kBlockDepth;
            },
            test);
      }
      doubts_ += is_doubtful_[done] = !test.passes(tile);
    }
    note_rows(tiles_.size(), tile);
    return tile;
  }

  WG_INLINE void note_rows(Index done, const Walk& tile) {
    WG_UNROLL for (int kind = 0; kind < Walk::kKinds; ++kind) rows_[done][kind] =
        std::uint8_t(tile.row(kind));
  }

  void mark_doubtful() const {
    const Output& y = conv_.y;
    bool* const flags = tiling_.doubtful + group_ * y.pixels();
    Walk tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance()) {
      const auto [n, corner, dilation] = tile.outputs();
      for (Index i = 0; i < H::outputs && is_doubtful_[done]; ++i)
        for (Index j = 0; j < W::outputs; ++j) {
          const Index row = corner.y + i * dilation.y, column = corner.x + j * dilation.x;
          if (y.contains(row, column)) flags[(n * y.height + row) * y.width + column] = true;
        }
    }
  }

  // Pieces that follow each other in memory, and are alike, share their products.
  void list_chunks() {
    for (Index index = 0; index < tiling_.pieces.count(); ++index) {
      const Piece& piece = tiling_.pieces[index];
      const Range tiles = tiles_reached_by(piece.depth_tap);
      for (Index channel = 0, depth; tiles.size() && channel < x_.channels; channel += depth) {
        const Index column = index * pitch_ + channel;
        depth = min(x_.channels - channel, kBlockDepth - column % kBlockDepth);
        Chunk* last = chunk_count_ && column % kBlockDepth ? &chunks_[chunk_count_ - 1] : nullptr;
        if (last && last->input_column + last->depth == column &&
            last->tiles.begin == tiles.begin && last->tiles.end == tiles.end &&
            last->taps.y == piece.taps.y && last->taps.x == piece.taps.x)
          last->depth += depth;
        else
          chunks_[chunk_count_++] = {index * x_.channels + channel, column, depth, tiles,
                                     piece.taps};
      }
    }
  }

  // Both operands lie in the order in which they are read, so each product fetches the next one's.
  void multiply(Range panel) {
    const Index vectors = ceil_div(panel.size(), kLanes), width = vectors * kLanes;
    const float* weights =
        conv_.weights + (group_ * round_up(outputs_, kLanes) + panel.begin) * T::points * depth_;
    for (int point = 0; point < T::points; ++point, weights += depth_ * width) {
      const int kind = Walk::kind(point);
      const Index all_rows = rows_[tiles_.size()][kind];
      float* const sums = sums_ + point * sum_plane_;
      bool has_begun = false;
      for (Index index = 0; index < chunk_count_; ++index) {
        const Chunk& chunk = chunks_[index];
        // At infinity a kernel is its last tap, which a short piece lacks.
        if ((kind / 3 == 2 && chunk.taps.y < H::taps) || (kind % 3 == 2 && chunk.taps.x < W::taps))
          continue;
        const Range rows{rows_[chunk.tiles.begin][kind], rows_[chunk.tiles.end][kind]};
        if (!has_begun && rows.size() < all_rows)
          zero_floats(sums, all_rows * kPanel), has_begun = true;
        const std::size_t column = chunk.input_column;
        const float* a = inputs_ + point * input_plane_ + column / kBlockDepth * chunk_ +
                         column % kBlockDepth + rows.begin * kBlockDepth;
        const bool is_last = index + 1 == chunk_count_;
        const Chunk& next = chunks_[is_last ? 0 : index + 1];
        const Index steps = steps_of(rows.size(), chunk.depth);
        multiply_by_rows({a, weights + chunk.weight_row * width, sums + rows.begin * kPanel,
                          rows.size(), chunk.depth, vectors, has_begun,
                          Lookahead(address(inputs_, (point + is_last) * input_plane_ +
                                                         next.input_column / kBlockDepth * chunk_),
                                    chunk_, steps, 1),
                          Lookahead(address(weights, (is_last * depth_ + next.weight_row) * width),
                                    next.depth * width, steps, 2),
                          prefetches_.take(steps)});
        has_begun = true;
      }
      if (!has_begun) zero_floats(sums, all_rows * kPanel);
    }
  }

  // Each product fetches a share of one of the next chunk's taps.
  void transform_and_multiply(const Walk& end, Range panel) {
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
        const Index rows = end.row(Walk::kind(point)), steps = steps_of(rows, depth);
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
    const Input residual = conv_.epilogue.residual;
    const float* bias = conv_.epilogue.bias;
    const Vec lower = splat(conv_.epilogue.lower), upper = splat(conv_.epilogue.upper);
    const Index plane = sum_plane_;
    const Pair dilation = conv_.window.dilation;
    const Pair step{y.y_stride * dilation.y, y.x_stride * dilation.x};
    const Pair residual_step{residual.y_stride * dilation.y, residual.x_stride * dilation.x};
    Walk tile = first_tile();
    for (Index done = 0; done < tiles_.size(); ++done, tile.advance()) {
      if (is_doubtful_[done]) continue;
      const Index n = tile.at().n, top = tile.outputs().corner.y, left = tile.outputs().corner.x;
      const Range rows = tile.down().outputs_inside(top);
      const Range columns = tile.across().outputs_inside(left);
      const Index corner = y.offset(n, top, left), addend = residual.offset(n, top, left);
      for (Index channel = panel.begin; channel < panel.end; channel += kLanes) {
        const float* from = sums_ + (channel - panel.begin);
        const auto emit = [&](Range rows, Range columns, Index count, bool adds) WG_LAMBDA {
          const Vec offset = bias ? load(bias + channel, count) : Vec{};
          Stepper sum(0, plane, W::points * plane), to(corner + channel, step.y, step.x);
          Stepper added(addend + channel, residual_step.y, residual_step.x);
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
    }
  }

  // The end of the epilogue, for whole runs of tiles, since each call has a cost of its own.
  void finish_outputs(Range channels) const {
    const Walk first = first_tile();
    first.at().for_each_run(tiles_.size(), [&](Index done, const Cursor& at, Index length) {
      const Index top = first.down().start(at.y);
      const Range rows = first.down().outputs_inside(top);
      for (Index begin = 0, end; begin < length; begin = end + 1) {
        for (end = begin; end < length && !is_doubtful_[done + end];) ++end;
        first.across().for_each_run({at.x + begin, at.x + end}, [&](Range columns) {
          for (Index i = rows.begin; i < rows.end; ++i)
            conv_.epilogue.finish(conv_.y, at.n, top + i * first.down().dilation, columns,
                                  channels);
        });
      }
    });
  }

  const Convolution& conv_;
  const Tiling& tiling_;
  const Input x_;
  const Index group_, outputs_;
  const Index depth_, pitch_;  // the sum's length; from one piece's inputs to the next one's
  const Range tiles_;
  Prefetches prefetches_;
  bool is_doubtful_[kMostTiles];
  std::uint8_t rows_[kMostTiles + 1][Walk::kKinds];  // each tile's, and then their numbers
  Index doubts_ = 0, chunk_count_ = 0;
  const Index chunk_, input_plane_, sum_plane_;
  float* tested_;   // for the WindowTest
  float* inputs_;   // [point][chunk of channels][tile][kBlockDepth]
  float* sums_;     // [point][tile][kPanel]
  float* weights_;  // [point][kBlockDepth][kPanel], if they are transformed late
  Chunk* chunks_;
};

template <class T>
bool convolve(const Convolution& conv, const Tiling& tiling) {
  const Index tiles = TileWalk<T>::count(conv.y, conv.window.dilation);
  const Index groups = conv.groups, outputs = conv.y.channels / groups;
  const Index inputs = T::points * tiling.pieces.count() * (conv.x.channels / groups);
  // Small blocks keep the transformed data in L2. But each block reads all the weights, so the
  // further those are from the core, the more tiles have to share the trip.
  const Index wanted =
      tiling.transforms_late ? tiles : round_up(inputs * outputs / (128 << 10), kRows);
  const Index block = min(wanted, round_up(kMostTransformedInputs / inputs, kRows));
  const Grid grid(tiles, min(max(block, 2 * kRows), kMostTiles), outputs, groups);
  bool has_doubts = false;
  parallel_for(groups * grid.tasks(), [&](Index index) {
    const Index task = index / groups;
    if (Block<T>(conv, tiling, index % groups, grid.rows(task)).run(grid.columns(task)))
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
