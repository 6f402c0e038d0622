// Winograd convolution: y = Aᵀ [Σ over channels (G g Gᵀ) ⊙ (Bᵀ d B)] A for each tile d of the
// input.
//
// The sum over channels is one matrix product for each point of the tile. A task transforms a
// block of tiles into its own scratch; then, for each panel of output channels, it runs those
// products and at once the output transform. The transformed data thus stay in cache.
//
// A deep or long kernel comes in pieces (pieces.h), which lengthen that sum. In a volume, a
// block has the same tiles in each slice of a slab (slabs.h).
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

constexpr Index kMostSlices = 8;  // in a slab
// A block's transformed data: what stays near the core, and the most that there may be.
constexpr Index kCachedFloats = 128 << 10, kMostTransformedInputs = 8 << 20;

// A part of the sum over pieces and channels, which one product takes for each point.
struct Chunk {
  Index weight_row, input_column, depth;
  const Reach* reach;
  Pair taps;  // of its pieces
};

// A chunk's product, with offsets from where a point's operands begin. Working these out would take
// a good part of a shallow product's time, and most points have the same.
struct Plan {
  Index rows_per_slice;  // that it holds for
  Range rows;
  Index a, b, steps;
  Lookahead next_a, next_b;
};

template <class T>
class Block {
  using H = typename T::Height;
  using W = typename T::Width;
  static constexpr Index kWeightPlane = unaliased(kBlockDepth * kPanel);

  // Where a tile's sums lie and its outputs go, which is the same for every panel.
  struct Target {
    typename TileSet<T>::Rows sums;
    Index corner, addend;
    const typename TileSet<T>::Site* site;
    bool is_whole;
  };

 public:
  Block(const Convolution& conv, const Tiling& tiling, Index group, Range tiles, const Slabs& slabs,
        Index slab)
      : conv_(conv),
        tiling_(tiling),
        x_(group_of(conv.x, conv.groups, group)),
        group_(group),
        outputs_(conv.y.channels / conv.groups),
        depth_(tiling.pieces.count() * x_.channels),
        pitch_(round_up(x_.channels, kLanes)),
        tiles_(conv.y, conv.window, conv.depth, tiles),
        slabs_(slabs),
        slab_(slabs[slab]),
        chunk_((slabs.places() * tiles.size() + 1) * kBlockDepth),
        input_plane_(unaliased(ceil_div(tiling.pieces.planar() * pitch_, kBlockDepth) * chunk_)),
        sum_plane_(unaliased(slab_.slices.size() * tiles.size() * kPanel)) {
    const Pieces& pieces = tiling.pieces;
    const Index for_test = WindowTest<T>::scratch_size(slabs.places(), pieces, x_.channels);
    const Index for_points =
        T::points * (input_plane_ + sum_plane_ + tiling.transforms_late * kWeightPlane);
    const Index most_chunks = pieces.count() * (pitch_ / kBlockDepth + 2);
    tested_ = scratch(for_test + for_points +
                      most_chunks * (sizeof(Chunk) + sizeof(Plan)) / sizeof(float));
    inputs_ = tested_ + for_test;
    sums_ = inputs_ + T::points * input_plane_;
    weights_ = sums_ + T::points * sum_plane_;
    chunks_ = reinterpret_cast<Chunk*>(inputs_ + for_points);
    plans_ = reinterpret_cast<Plan*>(chunks_ + most_chunks);
  }

  // For some of the group's output channels. Returns whether any tile is doubtful.
  bool run(Range columns) {
    transform_inputs();
    if (doubts_ && columns.begin == 0) mark_doubtful();  // all columns come to the same verdicts
    if (doubts_ == slab_.slices.size() * tiles_.size()) return true;
    if (conv_.x.channels <= Prefetches::kMostChannels && group_ + 1 == conv_.groups)
      list_prefetches(columns.size() == conv_.y.channels);
    list_chunks();
    list_targets();
    for (Index column = columns.begin; column < columns.end; column += kPanel) {
      const Range panel{column, min(column + kPanel, columns.end)};
      const Range channels{group_ * outputs_ + panel.begin, group_ * outputs_ + panel.end};
      tiling_.transforms_late ? transform_and_multiply(panel)
                              : multiply(panel, column == columns.begin);
      transform_outputs(channels);
      if (conv_.epilogue.rest || conv_.epilogue.gate.data) finish_outputs(channels);
    }
    return doubts_ > 0;
  }

 private:
  // This block's results, then the inputs of the block that this thread is likely to take next.
  void list_prefetches(bool has_all_columns) {
    if (has_all_columns)
      for (const Input& y : {conv_.epilogue.residual, conv_.epilogue.gate, conv_.y.read_only()})
        tiles_.prefetch_outputs(prefetches_, y, slab_, false);
    tiles_.prefetch_next_inputs(prefetches_, conv_.x, slabs_, slab_);
  }

  __attribute__((noinline)) void transform_inputs() {
    const Input x = x_;
    float* const inputs = inputs_;
    const Index chunk = chunk_, spare_row = chunk / kBlockDepth - 1;
    const Pieces& pieces = tiling_.pieces;
    const WindowTest<T> test(conv_, tiling_, x_, group_, tiles_, slab_, tested_);
    for (Index tile = 0; tile < tiles_.size(); ++tile) {
      const auto& site = tiles_[tile];
      slabs_.for_each_input(slab_, [&](Index slice, Index place) WG_LAMBDA {
        const auto rows = tiles_.rows(site, place, spare_row);
        for (Index piece = 0; piece < pieces.planar(); ++piece) {
          const std::size_t first = piece * pitch_;
          transform_patch<typename H::Input, typename W::Input, W::outputs>(
              x, tiles_.inputs(site, slice, pieces[piece]), rows, {0, x.channels}, input_plane_,
              [&](Index row, Index channel) WG_LAMBDA {
                const std::size_t column = first + channel;
                return inputs + column / kBlockDepth * chunk + column % kBlockDepth +
                       row * kBlockDepth;
              },
              Squares<T>(test.notes_of(place, piece)));
        }
      });
      for (Index z = 0; z < slab_.slices.size(); ++z)
        doubts_ += is_doubtful_[z][tile] = !test.passes(site, z);
    }
  }

  void mark_doubtful() const {
    const Output& y = conv_.y;
    bool* const flags = tiling_.doubtful + group_ * y.pixels();
    for (Index z = 0; z < slab_.slices.size(); ++z) {
      bool has_passed[kMostTiles];
      for (Index tile = 0; tile < tiles_.size(); ++tile) has_passed[tile] = !is_doubtful_[z][tile];
      tiles_.for_each_run(slab_.slices.begin + z, has_passed, [&](Index n, Index row, Range run) {
        std::memset(flags + (n * y.height + row) * y.width + run.begin, true, run.size());
      });
    }
  }

  // Pieces that follow each other in memory, and are alike, share their products.
  void list_chunks() {
    for (Index index = 0; index < tiling_.pieces.count(); ++index) {
      const Piece& piece = tiling_.pieces[index];
      const Reach* reach = slab_.taps + piece.depth_tap;
      const Index first = (index - piece.depth_tap * tiling_.pieces.planar()) * pitch_;
      for (Index c = 0, depth; reach->inside.size() && c < x_.channels; c += depth) {
        const Index column = first + c;
        depth = min(x_.channels - c, kBlockDepth - column % kBlockDepth);
        Chunk* last = column % kBlockDepth ? &chunks_[chunk_count_ - 1] : nullptr;
        if (last && last->input_column + last->depth == column && last->taps.y == piece.taps.y &&
            last->taps.x == piece.taps.x)
          last->depth += depth;
        else
          chunks_[chunk_count_++] = {index * x_.channels + c, column, depth, reach, piece.taps};
      }
    }
  }

  // Both operands lie in the order in which they are read, so each product fetches the next one's.
  Plan plan_for(Index index, Index rows_per_slice, Index width) const {
    const bool is_last = index + 1 == chunk_count_;
    const Chunk &chunk = chunks_[index], &next = chunks_[is_last ? 0 : index + 1];
    const Range slices = chunk.reach->inside;
    const Range rows{slices.begin * rows_per_slice, slices.end * rows_per_slice};
    const Index column = chunk.input_column, steps = steps_of(rows.size(), chunk.depth);
    const Index first_row = chunk.reach->place * rows_per_slice + rows.begin;
    const Index next_a = is_last * input_plane_ + next.input_column / kBlockDepth * chunk_;
    const Index next_b = (is_last * depth_ + next.weight_row) * width;
    return {rows_per_slice,
            rows,
            column / kBlockDepth * chunk_ + column % kBlockDepth + first_row * kBlockDepth,
            chunk.weight_row * width,
            steps,
            Lookahead(address(nullptr, next_a), chunk_, steps, 1),
            Lookahead(address(nullptr, next_b), next.depth * width, steps, 2)};
  }

  void multiply(Range panel, bool is_first) {
    const Index vectors = ceil_div(panel.size(), kLanes), width = vectors * kLanes;
    const Index count = chunk_count_;
    const float* b =
        conv_.weights + (group_ * round_up(outputs_, kLanes) + panel.begin) * T::points * depth_;
    const float* a = inputs_;
    float* sums = sums_;
    for (Index index = 0; index < count && (is_first || width < kPanel); ++index)
      plans_[index].rows_per_slice = -1;
    for (int y = 0; y < H::points; ++y) {
      for (int x = 0; x < W::points;
           ++x, a += input_plane_, b += depth_ * width, sums += sum_plane_) {
        const Index each = tiles_.rows_per_slice(y, x), all_rows = slab_.slices.size() * each;
        bool has_begun = false;
        for (Index index = 0; index < count; ++index) {
          // At infinity a kernel is its last tap, which a short piece lacks.
          const Chunk& chunk = chunks_[index];
          if ((chunk.taps.y < H::taps && y + 1 == H::points) ||
              (chunk.taps.x < W::taps && x + 1 == W::points))
            continue;
          Plan& plan = plans_[index];
          if (plan.rows_per_slice != each) plan = plan_for(index, each, width);
          if (!has_begun && plan.rows.size() < all_rows)
            zero_floats(sums, all_rows * kPanel), has_begun = true;
          DenseProduct product{a + plan.a,
                               b + plan.b,
                               sums + plan.rows.begin * kPanel,
                               plan.rows.size(),
                               chunk.depth,
                               vectors,
                               has_begun,
                               plan.next_a,
                               plan.next_b,
                               prefetches_.take(plan.steps)};
          product.next_a.next += address(a), product.next_b.next += address(b);
          multiply_by_rows(product);
          has_begun = true;
        }
        if (!has_begun) zero_floats(sums, all_rows * kPanel);
      }
    }
  }

  // Each product fetches a share of one of the next chunk's taps.
  void transform_and_multiply(Range panel) {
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
        const Index rows = tiles_.rows_per_slice(point), steps = steps_of(rows, depth);
        const Address next = address(taps, point / kShares * tap_stride + point % kShares * share);
        multiply_by_rows({a, weights_ + point * kWeightPlane, sums_ + point * sum_plane_, rows,
                          depth, vectors, channel > 0,
                          Lookahead(address(a, input_plane_), chunk_, steps, 1),
                          Lookahead(next, share, steps, 2), prefetches_.take(steps)});
      }
    }
  }

  void list_targets() {
    const Input& residual = conv_.epilogue.residual;
    for (Index z = 0; z < slab_.slices.size(); ++z)
      for (Index tile = 0; tile < tiles_.size(); ++tile) {
        if (is_doubtful_[z][tile]) continue;
        const auto& site = tiles_[tile];
        const auto [n, corner, _] = tiles_.outputs(site, slab_.slices.begin + z);
        targets_[target_count_++] = {
            {tiles_.rows(site, z, 0).of_kind * int(kPanel)},
            conv_.y.offset(n, corner.y, corner.x),
            residual.offset(n, corner.y, corner.x),
            &site,
            site.rows.size() == H::outputs && site.columns.size() == W::outputs};
      }
  }

  __attribute__((noinline)) void transform_outputs(Range panel) const {
    const Output y = conv_.y;
    const Input residual = conv_.epilogue.residual;
    const float* bias = conv_.epilogue.bias;
    const Vec lower = splat(conv_.epilogue.lower), upper = splat(conv_.epilogue.upper);
    const Index plane = sum_plane_;
    const Pair dilation = conv_.window.dilation;
    const Pair step{y.y_stride * dilation.y, y.x_stride * dilation.x};
    const Pair residual_step{residual.y_stride * dilation.y, residual.x_stride * dilation.x};
    for (const Target* target = targets_; target < targets_ + target_count_; ++target) {
      const Index corner = target->corner, addend = target->addend;
      for (Index channel = panel.begin; channel < panel.end; channel += kLanes) {
        const float* from = sums_ + (channel - panel.begin);
        const auto emit = [&](Range rows, Range columns, Index count, bool adds) WG_LAMBDA {
          const Vec offset = bias ? load(bias + channel, count) : Vec{};
          Stepper sum(0, plane, W::points * plane), to(corner + channel, step.y, step.x);
          Stepper added(addend + channel, residual_step.y, residual_step.x);
          transform<typename H::Output, typename W::Output>(
              [&](int i, int j)
                  WG_LAMBDA { return load(from + target->sums.row(i, j) + sum.next(i)); },
              [&](int i, int j, Vec value) WG_LAMBDA {
                const Index place = to.next(j), residual_place = adds ? added.next(j) : 0;
                if (!rows.has(i) || !columns.has(j)) return;
                value += offset;
                if (adds) value += load(residual.data + residual_place, count);
                store(y.data + place, clamp(value, lower, upper), count);
              });
        };
        // The same code three times, twice without its branches.
        if (!target->is_whole || channel + kLanes > panel.end)
          emit(target->site->rows, target->site->columns, panel.end - channel, residual.data);
        else if (residual.data)
          emit({0, H::outputs}, {0, W::outputs}, kLanes, true);
        else
          emit({0, H::outputs}, {0, W::outputs}, kLanes, false);
      }
    }
  }

  // The end of the epilogue, for whole runs of tiles, since each call has a cost of its own.
  void finish_outputs(Range channels) const {
    for (Index z = 0; z < slab_.slices.size(); ++z)
      tiles_.for_each_run(slab_.slices.begin + z, is_doubtful_[z],
                          [&](Index n, Index row, Range columns) {
                            conv_.epilogue.finish(conv_.y, n, row, columns, channels);
                          });
  }

  const Convolution& conv_;
  const Tiling& tiling_;
  const Input x_;
  const Index group_, outputs_;
  const Index depth_, pitch_;  // the sum's length; from one piece's inputs to the next one's
  const TileSet<T> tiles_;
  const Slabs& slabs_;
  const Slab slab_;
  Prefetches prefetches_;
  bool is_doubtful_[kMostSlices][kMostTiles];
  Index doubts_ = 0, chunk_count_ = 0, target_count_ = 0;
  Target targets_[kMostTiles + kMostSlices * kRows];
  const Index chunk_, input_plane_, sum_plane_;
  float* tested_;   // for the WindowTest
  float* inputs_;   // [point][chunk of channels][place and tile, and a spare row][kBlockDepth]
  float* sums_;     // [point][slice and tile][kPanel]
  float* weights_;  // [point][kBlockDepth][kPanel], if they are transformed late
  Chunk* chunks_;
  Plan* plans_;
};

template <class T>
bool convolve(const Convolution& conv, const Tiling& tiling) {
  const Slabs slabs(conv.depth, kMostSlices);
  const Index tiles = TileSet<T>::count(conv.y, conv.window, conv.depth);
  const Index groups = conv.groups, outputs = conv.y.channels / groups;
  const Index inputs = T::points * tiling.pieces.planar() * (conv.x.channels / groups);
  // Small blocks keep the transformed data in L2. But each block reads all the weights, so the
  // further those are from the core, the more tiles have to share the trip.
  const Index weights = conv.depth.kernel * inputs * outputs, sharing = weights / (128 << 10);
  const Index room = weights <= kCachedFloats / 2 ? kCachedFloats / 4 : kCachedFloats;
  const Index cached = room / (inputs + T::points * kPanel);
  const Index wanted = tiling.transforms_late ? tiles : max(max(cached, sharing), 2 * kRows);
  const Index rows = min(min(wanted, kMostTransformedInputs / inputs + 1), kMostTiles);
  const Grid grid(tiles, round_up(ceil_div(rows, slabs.thickness()), kRows), outputs,
                  groups * slabs.count());
  bool has_doubts = false;
  parallel_for(slabs.count() * grid.tasks() * groups, [&](Index index) {
    const Index task = index / groups % grid.tasks(), slab = index / groups / grid.tasks();
    Block<T> block(conv, tiling, index % groups, grid.rows(task), slabs, slab);
    if (block.run(grid.columns(task))) __atomic_store_n(&has_doubts, true, __ATOMIC_RELAXED);
  });
  return has_doubts;
}

}  // namespace

bool winograd_convolution(const Convolution& conv, const Tiling& tiling) {
  return with_tile(tiling.tile,
                   [&](auto chosen) { return convolve<decltype(chosen)>(conv, tiling); });
}

}  // namespace wingrad::WG_ISA
