// The gradient of a convolution's weights, as Σ over pixels of dy ⊗ patch.
#include "kernels/batch_sum.h"
#include "kernels/bfloat16.h"
#include "kernels/gemm.h"
#include "kernels/paired.h"
#include "kernels/patches.h"

namespace wingrad::WG_ISA {
namespace {

bool is_pointwise(const WeightGradient& task) {
  return task.taps() * task.groups == 1 && task.depth.is_flat();
}

// With a 1x1 kernel, a block reads only its own channels of each pixel, and reads them once.
template <class... Format>
void multiply_pointwise_chunk(const GradientBlock& block, const WeightGradient& task, Index depth,
                              bool accumulate, Range next, Format... format) {
  const Cursor at(next.begin, task.y_grad.height, task.y_grad.width);
  PixelPrefetches xs(task.x, at, next.size(), task.window.stride, block.columns);
  PixelPrefetches grads(task.y_grad, at, next.size(), {1, 1}, block.rows);
  for (Index offset = 0; offset < block.columns.size(); offset += kPanel)
    for (Index row = 0; row < block.rows.size(); row += kRows)
      multiply_transposed(
          {block.grads + row, block.x_at(0, offset), block.sum_at(row, offset),
           min(kRows, block.rows.size() - row), depth, block.width_at(offset) / kLanes, accumulate,
           grads.take(depth), Lookahead(), xs.take(depth)},
          format...);
}

// An item is an output pixel, and a column is one element of its patch.
struct DirectMethod {
  static constexpr int points = 1, sums_per_point = 1;
  static constexpr Index chunk = 128, most_columns = 512;
  const WeightGradient& task;
  const Segments segments;

  explicit DirectMethod(const WeightGradient& task)
      : task(task), segments(task.x, task.y_grad.width, task.window, task.groups, task.depth) {}

  Index items() const { return task.y_grad.pixels(); }
  Index columns() const { return segments.count * segments.length; }
  Index rows_for(Index items) const { return items; }
  Cursor cursor(Index item) const { return Cursor(item, task.y_grad.height, task.y_grad.width); }
  Pair item_size() const { return {1, 1}; }
  Pair lead() const { return {0, 0}; }

  void add(const GradientBlock& block, Range items, Range next, bool accumulate) const {
    gather(block, items);
    multiply(block, items.size(), next, accumulate);
  }

  template <class... Format>
  void multiply(const GradientBlock& block, Index depth, Range next, bool accumulate,
                Format... format) const {
    if (is_pointwise(task) &&
        max(task.x.channels, task.y_grad.channels) > Prefetches::kMostChannels)
      return multiply_pointwise_chunk(block, task, depth, accumulate, next, format...);
    Prefetches prefetches = prefetches_for(*this, next);
    multiply_point(block, 0, 0, 0, 0, depth, accumulate, prefetches, format...);
  }

  void gather(const GradientBlock& block, Range items) const {
    const Input x = task.x, grad = task.y_grad;
    const Pair stride = task.window.stride;
    const Cursor first = cursor(items.begin);
    const Index first_output = block.group * (grad.channels / task.groups) + block.rows.begin;
    Cursor at = first;
    for (Index item = 0; item < items.size(); ++item, at.advance()) {
      const float* from = grad.pixel(at.n, at.y, at.x) + first_output;
      for (Index i = 0; i < block.rows.size(); i += kLanes)
        store(block.grads + item * kTransposedStride + i, load(from + i, block.rows.size() - i));
    }

    // Each run of columns lies within one segment: in one panel, or over several whole ones.
    for (Index offset = 0, run; offset < block.columns.size(); offset += run) {
      const Index column = block.columns.begin + offset, within = column % segments.length;
      const Index rest = min(segments.length - within, block.columns.size() - offset);
      const Index panels = offset % kPanel ? 0 : rest / kPanel;
      run = panels ? panels * kPanel : min(rest, kPanel - offset % kPanel);
      const Pair shift = segments.offset(column / segments.length, task.window);
      const Index channel = block.group * (x.channels / task.groups) + within,
                  width = block.width_at(offset), panel_stride = block.panel_stride;
      const Index depth_tap = segments.depth_tap(column / segments.length);
      // A store of part of a vector is slow, and the next run writes over what this one spills.
      const Index room = width - offset % kPanel;
      float* const start = block.x_at(0, offset);
      first.for_each_run(items.size(), [&](Index item, const Cursor& at, Index length) WG_LAMBDA {
        const Index n = task.depth.slice(at.n, depth_tap);
        const Index iy = at.y * stride.y + shift.y, ix = at.x * stride.x + shift.x;
        const Range inside =
            n >= 0 && x.contains(iy, 0) ? taps_inside(ix, length, stride.x, x.width) : Range{};
        const auto copy = [&](Range some, const auto& read) WG_LAMBDA {
          float* to = start + (item + some.begin) * width;
          Index from = x.offset(n, iy, ix + some.begin * stride.x) + channel;
          const Index step = stride.x * x.x_stride;
          // With few channels, the loops below would take longer than the copy.
          if (run < kLanes) {
            for (Index i = 0; i < some.size(); ++i)
              store(to + i * width, read(from + i * step, run), room);
            return;
          }
          for (Index left = some.size(); left--; to += width, from += step) {
            for (Index panel = 0; panel < panels; ++panel)
              WG_UNROLL for (Index i = 0; i < kPanel; i += kLanes)
                  store(to + panel * panel_stride + i, read(from + panel * kPanel + i, kLanes));
            for (Index i = 0; i < run && !panels; i += kLanes)
              store(to + i, read(from + i, run - i), room - i);
          }
        };
        copy(inside, [&](Index from, Index count) WG_LAMBDA { return load(x.data + from, count); });
        for (const Range padding : {Range{0, inside.begin}, Range{inside.end, length}})
          copy(padding, [](Index, Index) WG_LAMBDA { return Vec{}; });
      });
    }
    // Stale bits in the unused lanes would be harmless but, if subnormal, slow.
    if (const Index unused = round_up(block.columns.size(), kLanes) - block.columns.size())
      for (Index item = 0; item < items.size(); ++item) {
        float* last = block.x_at(item, block.columns.size() + unused - kLanes);
        store(last, lanes_below(kLanes - unused) ? load(last) : Vec{});
      }
  }

  bool finish(const GradientBlock& block, float* result, bool accumulate) const {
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

// In bfloat16. A chunk is rounded where it has been gathered.
struct RoundedMethod : DirectMethod {
  using DirectMethod::DirectMethod;

  void add(const GradientBlock& block, Range items, Range next, bool accumulate) const {
    gather(block, items);
    round_rows(block.grads, block.grads, items.size(), block.rows.size(), kTransposedStride);
    for (Index offset = 0; offset < block.columns.size(); offset += kPanel) {
      float* panel = block.x_at(0, offset);
      round_rows(panel, panel, items.size(), block.width_at(offset), block.width_at(offset));
    }
    multiply(block, ceil_div(items.size(), 2), next, accumulate, Rounded());
  }
};

// For a 1x1 kernel on an input with many zeros. Only those of A can be skipped, so x and dy change
// places in the task, and the result is transposed on its way out.
struct SparseMethod : DirectMethod {
  static constexpr Index chunk = kWordBits;
  using DirectMethod::DirectMethod;

  void add(const GradientBlock& block, Range items, Range next, bool accumulate) const {
    gather(block, items);
    PixelPrefetches columns(task.x, cursor(next.begin), next.size(), {1, 1}, block.columns);
    PixelPrefetches rows(task.y_grad, cursor(next.begin), next.size(), {1, 1}, block.rows);
    const Index height = block.rows.size(), depth = items.size();
    Word words[kMostTransposedRows];
    nonzeros_of_columns(block.grads, height, depth, words);
    for (Index offset = 0; offset < block.columns.size(); offset += kStrip) {
      const float* b = block.x_at(0, offset);
      Sparsity sparsity(words, b, depth, block.panel_stride);
      for (Index row = 0; row < height; row += kSparseRows, sparsity.words += kSparseRows)
        multiply_transposed(
            {block.grads + row, b, block.sum_at(row, offset), min(kSparseRows, height - row), depth,
             kVectors, accumulate, rows.take(kSubsets, 2), Lookahead(), columns.take(kSubsets, 3)},
            sparsity, height * kPanel);
    }
  }

  bool finish(const GradientBlock& block, float* result, bool accumulate) const {
    const Index inputs = task.y_grad.channels, height = block.rows.size();
    for (Index offset = 0; offset < block.columns.size(); offset += kLanes) {
      float* to = result + (block.columns.begin + offset) * inputs + block.rows.begin;
      for (Index row = 0; row < height; row += kLanes) {
        Vec square[kLanes];
        WG_UNROLL for (int i = 0; i < kLanes; ++i) square[i] =
            row + i < height ? load(block.sum_at(row + i, offset)) : Vec{};
        transpose(square);
        WG_UNROLL for (int i = 0; i < kLanes; ++i)
            put(to + i * inputs + row, square[i], height - row, accumulate);
      }
    }
    return true;
  }
};

// The pixels that a 1x1 kernel meets, if they suit SparseMethod. Otherwise the data are null.
Input sparse_pixels(const WeightGradient& task) {
  const Input& y = task.y_grad;
  const Pair stride = task.window.stride, padding = task.window.padding;
  if (!is_pointwise(task) || padding.y || padding.x || y.channels % kStrip ||
      !task.x.contains((y.height - 1) * stride.y, (y.width - 1) * stride.x))
    return {};
  Input x = task.x;
  x.height = y.height, x.y_stride *= stride.y;
  x.width = y.width, x.x_stride *= stride.x;
  const auto channels_of = [&](Index pixel) {
    const Cursor at(pixel, x.height, x.width);
    return x.pixel(at.n, at.y, at.x);
  };
  return skipping_pays(x.pixels(), x.channels, y.channels, false, channels_of) ? x : Input{};
}

bool has_even_pixels(const Input& x) {
  return (x.height == 1 || x.y_stride == x.width * x.x_stride) &&
         (x.batch == 1 || x.batch_stride == x.height * x.width * x.x_stride);
}

// With many channels, a 1x1 kernel's gradient is one matrix product whose terms can go in pairs.
bool suits_pairs(const WeightGradient& task) {
  constexpr Index kLeastChannels = 256;
  constexpr Index kMostPixels = kChunkDepth * kChunkDepth;  // there, sums have only two levels
  const Input &x = task.x, &y = task.y_grad;
  const Window& window = task.window;
  const bool is_product = is_pointwise(task) && window.stride.y * window.stride.x == 1 &&
                          !window.padding.y && !window.padding.x && x.height == y.height &&
                          x.width == y.width && has_even_pixels(x) && has_even_pixels(y);
  return task.may_pair && is_product && x.pixels() <= kMostPixels &&
         min(x.channels, y.channels) >= kLeastChannels &&
         pairing_pays(BalancedRows::grid(x.channels, y.channels, 1), x.pixels(), false);
}

// As xᵀ @ dy, since only A may have zeros.
void multiply_in_pairs(const WeightGradient& task) {
  const Input &x = task.x, &y = task.y_grad;
  const Buffer sums(x.channels * y.channels);
  multiply_matrices({x.data, {1, 1, x.channels, x.pixels()}, {0, 0, 1, x.x_stride}},
                    {y.data, {1, 1, y.pixels(), y.channels}, {0, 0, y.x_stride, 1}},
                    {sums.data, 1, 1, x.channels, y.channels, 0, 0, y.channels}, {}, true);
  parallel_ranges(y.channels, x.channels, kLine, [&](Range outputs) {
    transpose_block(sums.data + outputs.begin, y.channels,
                    task.weight_grad + outputs.begin * x.channels, x.channels, x.channels,
                    outputs.size(), x.channels);
  });
}

}  // namespace

void direct_weight_gradient(const WeightGradient& task) {
  const RoundedMethod rounded(task);
  const Index outputs = task.y_grad.channels / task.groups;
  if (task.may_round && rounding_pays(outputs, rounded.columns(), rounded.items())) {
    sum_over_batch(rounded);
  } else if (const Input x = sparse_pixels(task); x.data) {
    const Window window{{1, 1}, {1, 1}, {0, 0}, {1, 1}};
    const WeightGradient swapped{task.y_grad, x, task.weight_grad, window, 1};
    sum_over_batch(SparseMethod(swapped));
  } else if (suits_pairs(task)) {
    multiply_in_pairs(task);
  } else {
    sum_over_batch(DirectMethod(task));
  }
}

}  // namespace wingrad::WG_ISA
