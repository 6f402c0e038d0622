// Resampling along one axis: a product with a sparse matrix, which is built at each launch.
// `_taps` in ops/resize.py defines the matrix.
#include "kernels/lines.h"

namespace wingrad::WG_ISA {
namespace {

enum class Mode { nearest, nearest_exact, linear, cubic, area };

// From `size` inputs to `count` outputs.
class Sampling {
 public:
  Sampling(Index size, Index count, Arguments& arguments)
      : size(size), count(count), mode_(Mode(arguments.integer(0, Index(Mode::area)))) {
    require(size > 0 && count > 0 && max(size, count) <= INT32_MAX, "a size is out of range");
    const double scale = arguments.real();  // 0 for the ratio of the sizes
    const bool aligns_corners = arguments.flag();
    antialias_ = arguments.flag();
    is_identity_ = arguments.flag() && size == count;
    is_aligned_ = aligns_corners && !antialias_;
    if (aligns_corners)
      step_ = count > 1 ? double(size - 1) / (count - 1) : 0;
    else
      step_ = scale ? 1 / scale : double(size) / count;
    require(step_ >= 0 && step_ * count <= 0x1p40, "the scale is out of range");
  }

  Index nearest(Index output) const {
    if (is_identity_) return output;
    const float point = float(output + (mode_ == Mode::nearest_exact ? 0.5 : 0));
    return min(Index(point * float(step_)), size - 1);
  }

  // Calls body(input, weight), for rising inputs.
  template <class Body>
  WG_INLINE void for_each_tap(Index output, const Body& body) const {
    if (is_identity_ || mode_ <= Mode::nearest_exact) return body(nearest(output), 1.0);
    if (mode_ == Mode::area) {
      const Range window{output * size / count, ceil_div((output + 1) * size, count)};
      for (Index input = window.begin; input < window.end; ++input)
        body(input, 1.0 / window.size());
      return;
    }
    const double centre = is_aligned_ ? output * step_ : (output + 0.5) * step_ - 0.5;
    const Index after = Index(__builtin_floor(centre)) + 1;
    const auto weight_of = [&](Index input) { return filter((input - centre) / stretch()); };
    Range taps{after - reach(), after + reach()};
    double total = 1, merged = 0;
    if (antialias_) {
      taps = {max(taps.begin, 0), min(taps.end, size)}, total = 0;
      for (Index input = taps.begin; input < taps.end; ++input) total += weight_of(input);
    }
    for (Index input = taps.begin; input < taps.end; ++input) {
      merged += weight_of(input) / total;
      // Taps past the edge read the edge.
      if (input + 1 < taps.end && (input < 0 || input >= size - 1)) continue;
      if (merged != 0) body(max(0, min(input, size - 1)), merged);
      merged = 0;
    }
  }

  // Of all outputs together.
  Index most_taps() const {
    return count * min(size, mode_ == Mode::area ? size / count + 2 : 2 * reach());
  }

  const Index size, count;

 private:
  double stretch() const { return antialias_ && step_ > 1 ? step_ : 1; }
  Index reach() const { return Index(__builtin_ceil(stretch() * (mode_ == Mode::cubic ? 2 : 1))); }

  double filter(double distance) const {
    const double d = __builtin_fabs(distance), sharpness = antialias_ ? -0.5 : -0.75;
    if (mode_ == Mode::linear) return d < 1 ? 1 - d : 0;
    if (d < 1) return ((sharpness + 2) * d - (sharpness + 3)) * d * d + 1;
    return d < 2 ? sharpness * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  const Mode mode_;
  bool antialias_, is_identity_, is_aligned_;
  double step_;
};

struct Entry {
  Index offset;  // of the column's element, in bytes
  float weight;
};

struct Tap {
  Index row;
  Entry entry;
};

template <int Count>  // or 0 for any
WG_INLINE void combine_runs(const Entry* entries, Index count, char* x, float* y, Index size) {
  const float* runs[Count ? Count : 1];
  Vec weights[Count ? Count : 1];
  for (int k = 0; k < Count; ++k)
    runs[k] = reinterpret_cast<float*>(x + entries[k].offset),
    weights[k] = splat(entries[k].weight);
  for (Index i = 0; i < size; i += kLanes) {
    Vec sum{};
    if constexpr (Count > 0) {
      WG_UNROLL for (int k = 0; k < Count; ++k) sum += load(runs[k] + i, size - i) * weights[k];
    } else {
      for (const Entry* entry = entries; entry < entries + count; ++entry)
        sum += load(reinterpret_cast<float*>(x + entry->offset) + i, size - i) * entry->weight;
    }
    store(y + i, sum, size - i);
  }
}

// Row r of the matrix has the entries from `starts[r]` to `starts[r + 1]`.
void multiply(const AlongAxis& lines, Index* starts, const Entry* entries) {
  View views[] = {lines.y, lines.x, lines.y};
  views[1].shape[lines.axis] = lines.y.shape[lines.axis];
  views[1].stride[lines.axis] = 0;
  views[2].data = reinterpret_cast<char*>(starts);
  views[2].type = Type::int64_;
  for (int axis = 0; axis < lines.y.rank; ++axis) views[2].stride[axis] = axis == lines.axis;
  Walk walk(views, 3, 0);
  const Index columns = min(walk.columns(), 4096), rows = min(walk.rows(), 4096 / columns);
  walk.cut(rows, columns);
  const Index taps = 1 + starts[lines.y.shape[lines.axis]] / lines.y.shape[lines.axis];
  parallel_ranges(walk.tiles(), rows * columns * taps, 1, [&](Range tiles) {
    for_each_row<3>(walk, tiles, [&](Index size, Line y, Line x, Line row) WG_LAMBDA {
      if (!row.stride && x.stride == sizeof(float) && y.stride == sizeof(float)) {
        const Index first = row.at<Index>(0), count = (&row.at<Index>(0))[1] - first;
        return count == 2 ? combine_runs<2>(entries + first, count, x.data, &y.at<float>(0), size)
                          : combine_runs<0>(entries + first, count, x.data, &y.at<float>(0), size);
      }
      for (Index i = 0; i < size; ++i) {
        const Index* bounds = &row.at<Index>(i);
        const Entry *entry = entries + bounds[0], *end = entries + bounds[1];
        const auto term = [&](const Entry& own) { return x.at<float>(i, own.offset) * own.weight; };
        float sum = 0;
        if (end - entry == 2)
          sum = term(entry[0]) + term(entry[1]);
        else
          for (; entry < end; ++entry) sum += term(*entry);
        y.at<float>(i) = sum;
      }
    });
  });
}

}  // namespace

// The input that each output of a nearest mode repeats.
WG_KERNEL(nearest_positions) {
  const View y = arguments.result();
  auto* positions = static_cast<std::int64_t*>(y.adjacent(Type::int64_, y.size));
  const Sampling sampling(arguments.integer(), y.size, arguments);
  for (Index output = 0; output < y.size; ++output) positions[output] = sampling.nearest(output);
}

// The gradient multiplies by the transposed matrix.
WG_KERNEL(resample) {
  const AlongAxis lines(arguments);
  require(lines.x.type == Type::float32_ && lines.y.type == Type::float32_,
          "an array has the wrong dtype");
  const bool is_transposed = arguments.flag();
  const Index rows = lines.y.shape[lines.axis], columns = lines.x.shape[lines.axis];
  const Sampling sampling(is_transposed ? rows : columns, is_transposed ? columns : rows,
                          arguments);
  if (!lines.y.size) return;
  const Buffer tap_memory(checked_product(sampling.most_taps(), sizeof(Tap)) / sizeof(float));
  Tap* taps = reinterpret_cast<Tap*>(tap_memory.data);
  Index count = 0;
  for (Index output = 0; output < sampling.count; ++output)
    sampling.for_each_tap(output, [&](Index input, double weight) {
      const Index row = is_transposed ? input : output, column = is_transposed ? output : input;
      taps[count++] = {row, {column * lines.x_stride(), float(weight)}};
    });

  // A counting sort by rows. Placing its entries moves each row's start on to the next row's.
  const Buffer start_memory(2 * (rows + 2)), entry_memory(count * sizeof(Entry) / sizeof(float));
  auto* starts = static_cast<Index*>(std::memset(start_memory.data, 0, (rows + 2) * sizeof(Index)));
  Entry* entries = reinterpret_cast<Entry*>(entry_memory.data);
  for (Index i = 0; i < count; ++i) ++starts[taps[i].row + 2];
  for (Index row = 2; row <= rows; ++row) starts[row] += starts[row - 1];
  for (Index i = 0; i < count; ++i) entries[starts[taps[i].row + 1]++] = taps[i].entry;
  multiply(lines, starts, entries);
}

}  // namespace wingrad::WG_ISA
