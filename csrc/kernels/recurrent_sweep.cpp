#include "kernels/destination.h"
#include "kernels/recurrent.h"

namespace wingrad::WG_ISA {
namespace {

// So few rows leave the micro-kernel too few sums to hide the latency of a multiply-add.
constexpr int kChains = 8, kFewRows = kChains / kVectors;

// They keep several sets of sums, which take the steps along the depth in turn.
template <int Rows, int Vectors>
void multiply_few(const GatheredProduct& product) {
  constexpr int kSets = ceil_div(kChains, Rows * kVectors);
  constexpr Index kAhead = 512;  // floats; one row does nothing but wait for them
  Vec sums[kSets][Rows][Vectors] = {};
  const float *a[Rows], *b = product.b;
  WG_UNROLL for (int row = 0; row < Rows; ++row) a[row] = product.a[row] + product.a_offset;
  const auto step = [&](int set, Index k) WG_LAMBDA {
    Vec weights[Vectors];
    WG_UNROLL for (int vector = 0; vector < Vectors; ++vector, b += kLanes) {
      if (Rows == 1 && vector * kLanes % kLine == 0) prefetch_to_l2(address(b, kAhead));
      weights[vector] = load(b);
    }
    WG_UNROLL for (int row = 0; row < Rows; ++row) {
      const Vec factor = splat(a[row][k]);
      WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) sums[set][row][vector] +=
          factor * weights[vector];
    }
  };
  Index k = 0;
  for (; k + kSets <= product.length; k += kSets) {
    WG_UNROLL for (int set = 0; set < kSets; ++set) step(set, k + set);
  }
  for (; k < product.length; ++k) step(0, k);
  WG_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
    const Index column = product.columns.begin + vector * kLanes;
    const Index left = vector + 1 < Vectors ? kLanes : product.columns.end - column;
    WG_UNROLL for (int row = 0; row < Rows; ++row) {
      Vec sum = sums[0][row][vector];
      WG_UNROLL for (int set = 1; set < kSets; ++set) sum += sums[set][row][vector];
      if (product.bias) sum += load(product.bias + column, left);
      if (product.addend) sum += load(product.addend[row] + column, left);
      store(product.y[row] + column, sum, left);
    }
  }
}

void multiply_rows(const GatheredProduct& product) {
  if (product.rows > kFewRows) return multiply_gathered(product);
  with_constant<kFewRows>(product.rows, [&](auto rows) WG_LAMBDA {
    with_constant<kVectors>(ceil_div(product.columns.size(), kLanes),
                            [&](auto vectors) WG_LAMBDA { multiply_few<rows, vectors>(product); });
  });
}

Steps steps_of_view(const View& view, Index directions, Index times, Index batch, Index width) {
  const Strided array = view.strided();
  require(array.shape[0] == directions && array.shape[1] == times && array.shape[2] == batch &&
              array.shape[3] == width,
          "an array does not fit the layer");
  require(is_adjacent_along(array, 3), "features must be adjacent in memory");
  return {const_cast<float*>(array.data),
          {array.stride[0], times > 1 ? array.stride[1] : 0, array.stride[2]}};
}

}  // namespace

Layer::Layer(Arguments& arguments) {
  cell = Cell(arguments.integer(0, Index(Cell::early_reset_gru)));
  directions = arguments.integer(1, 2);
  for (Index direction = 0; direction < directions; ++direction)
    descends[direction] = arguments.flag();
  for (Index* size : {&steps, &batch, &units, &outputs})
    *size = arguments.integer(1, INT32_MAX / 8);
  require(outputs == units || cell == Cell::projected_lstm, "only a projection changes the width");
  lengths = arguments.skips_absent()
                ? nullptr
                : static_cast<std::int64_t*>(arguments.operand().adjacent(Type::int64_, batch));
}

Steps Layer::sequence(const View& view, Index width) const {
  return steps_of_view(view, directions, steps, batch, width);
}

Steps Layer::state(const View& view, Index width) const {
  return steps_of_view(view, directions, 1, batch, width);
}

Packed Layer::packed(const View& view, Index groups, Index depth, Index columns) const {
  return {view.floats(checked_product(groups * depth, round_up(columns, kLanes))), depth, columns};
}

Front::Front(const Layer& layer, const Share& share, Index step)
    : direction(share.direction), step(step), advance(layer.descends[direction] ? -1 : 1) {
  for (Index row = share.rows.begin; row < share.rows.end; ++row) {
    const Index length = layer.length(row);
    if (step < 0 || step >= length) continue;
    rows[count] = row;
    times[count++] = advance > 0 ? step : length - 1 - step;
  }
}

void Front::multiply(const Pointers& a, const Packed& weights, Range columns, const float* bias,
                     const Pointers& y, Index offset, bool accumulates) const {
  if (!count) return;
  float* to[Share::kMostRows];
  for (Index i = 0; i < count; ++i) to[i] = y[i] + offset;
  const Index depth = weights.depth;
  GatheredProduct product{};
  product.rows = count, product.a = a.to, product.y = to;
  product.segments = 1, product.lower = -kInfinity, product.upper = kInfinity;
  for (Index column = columns.begin; column < columns.end; column += kPanel) {
    product.columns = {column, min(column + kPanel, columns.end)};
    const Index width = round_up(product.columns.size(), kLanes);
    for (Index k = 0; k < depth; k += kChunkDepth) {
      product.a_offset = k, product.length = min(kChunkDepth, depth - k);
      product.b = weights.data + column * depth + k * width;
      product.bias = k ? nullptr : bias;
      if (count > kFewRows) {
        const Index size = product.length * width;
        product.next_b =
            Lookahead(address(product.b, size), size, steps_of(count, product.length), 1);
      }
      product.addend = k || accumulates ? to : nullptr;
      multiply_rows(product);
    }
  }
}

Schedule::Schedule(const Layer& layer, Index depth)
    : directions_(layer.directions), batch_(layer.batch) {
  // In multiply-adds: what repays a meeting of the threads, and what an activation costs.
  constexpr double kLeastWork = 1 << 17, kActivation = 64;
  const double weights = double(layer.gates()) * layer.units * depth;
  // One row takes as long as two, since it waits for the weights.
  const auto work = [&](Index rows) { return weights * (1 + kActivation / depth) * max(rows, 2); };
  is_threaded_ = work(batch_) * layer.steps * directions_ >= 2 * kLeastWork;
  // Each block reads all the weights. The further they outgrow the caches, the more rows that takes
  // to hide.
  const Index least_rows = Index(__builtin_fmin(1 + weights / (1 << 18), 4 * kRows));
  const Index threads = ceil_div(thread_count(), directions_);
  const Index fewest = ceil_div(batch_, Share::kMostRows);
  blocks_ = max(fewest, min(round_up(fewest, threads), batch_ / least_rows));
  const Index most_parts = min(threads / blocks_, ceil_div(layer.units, kPanel));
  while (parts_ < most_parts && work(batch_ / blocks_) >= (parts_ + 1) * kLeastWork) ++parts_;
  blocks_ = max(blocks_, min(threads / parts_, batch_));
}

void copy_state(const Layer& layer, const Steps& from, const Steps& to, Index width) {
  for (Index direction = 0; direction < layer.directions; ++direction)
    for (Index row = 0; row < layer.batch; ++row)
      copy_floats(from.at(direction, 0, row), to.at(direction, 0, row), width);
}

void clear_padding(const Layer& layer, const Steps& steps, Index width) {
  if (!layer.lengths) return;
  parallel_ranges(layer.batch, layer.steps * width, 1, [&](Range rows) {
    for (Index direction = 0; direction < layer.directions; ++direction)
      for (Index row = rows.begin; row < rows.end; ++row)
        for (Index time = layer.length(row); time < layer.steps; ++time)
          zero_floats(steps.at(direction, time, row), width);
  });
}

}  // namespace wingrad::WG_ISA
