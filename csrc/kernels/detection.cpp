// Non-maximum suppression, and pooling within boxes. ops/detection.py defines both.
#include "kernels/ranking.h"

namespace wingrad::WG_ISA {
namespace {

// A NaN on either side passes through these.
WG_INLINE Vec lesser(Vec a, Vec b) { return b != b ? b : at_most(a, b); }
WG_INLINE Vec greater(Vec a, Vec b) { return b != b ? b : at_least(a, b); }

struct Suppression {
  Index count, limit;  // of boxes, and of those that a class keeps
  float overlap, least;
  bool is_centred;

  // Writes the numbers of the boxes that stay to every third place, and returns how many they are.
  Index choose(const float* boxes, const float* scores, std::int64_t* chosen) const {
    const Buffer ranking(floats_to_sort(count)), columns(5 * limit);
    Ranked* ranked = reinterpret_cast<Ranked*>(ranking.data);
    Index candidates = 0, kept = 0;
    for (Index box = 0; box < count; ++box)
      if (scores[box] > least) ranked[candidates++] = {~key_of(scores[box]), box};
    sort(ranked, candidates);
    for (Index i = 0; i < candidates && kept < limit; ++i) {
      Vec own[5];
      describe(boxes + 4 * ranked[i].position, own);
      if (is_suppressed(own, columns.data, kept)) continue;
      for (int field = 0; field < 5; ++field) columns.data[field * limit + kept] = own[field][0];
      chosen[3 * kept++] = ranked[i].position;
    }
    return kept;
  }

  // The low corner, the high corner and the area.
  WG_INLINE void describe(const float* box, Vec* own) const {
    for (int axis = 0; axis < 2; ++axis) {
      const Vec a = splat(box[axis]), b = splat(box[2 + axis]);
      const Vec first = is_centred ? a - b / 2 : a, second = is_centred ? a + b / 2 : b;
      own[axis] = lesser(first, second), own[2 + axis] = greater(first, second);
    }
    own[4] = (own[2] - own[0]) * (own[3] - own[1]);
  }

  WG_INLINE bool is_suppressed(const Vec* own, const float* columns, Index kept) const {
    for (Index i = 0; i < kept; i += kLanes) {
      const auto field = [&](int at) WG_LAMBDA { return load(columns + at * limit + i, kept - i); };
      const auto side = [&](int axis) WG_LAMBDA {
        const Vec high = lesser(field(2 + axis), own[2 + axis]);
        return at_least(high - greater(field(axis), own[axis]), Vec{});
      };
      const Vec shared = side(0) * side(1), joint = field(4) + own[4] - shared;
      const IntVec clashes = ~(shared / (joint > 0 ? joint : splat(1)) <= overlap);
      if (nonzero_lanes(clashes & lanes_below(min(kLanes, kept - i)) ? splat(1) : Vec{}))
        return true;
    }
    return false;
  }
};

constexpr double kMostSamples = 1 << 30;  // of one box, in all its channels

// The two pixels around a position, and their weights.
struct Neighbours {
  Index below = 0, above = 0;
  float below_share = 0, above_share = 0;
};

// The samples of a box along one axis.
struct Side {
  float start, step, samples;  // in each bin
  Index size;

  Index count() const { return samples > 0 ? Index(samples) : 0; }

  WG_INLINE Neighbours around(Index bin, Index sample) const {
    const float position = start + step * (bin + (sample + 0.5f) / samples);
    if (!(position >= -1 && position <= size)) return {};
    const Index below = min(Index(position), size - 1);
    const float after = position < 0 || below == size - 1 ? 0 : position - below;
    return {max(below, 0), min(max(below, 0) + 1, size - 1), 1 - after, after};
  }
};

template <bool kTakesLargest>
void pool_bin(const Input& x, Index image, Side rows, Side columns, Pair bin, float* y) {
  const Index channels = x.channels, padded = round_up(channels, kLanes);
  const float area = rows.samples * columns.samples;
  const Vec initial = splat(kTakesLargest && area > 0 ? -kInfinity : 0);
  for (Index c = 0; c < padded; c += kLanes) store(y + c, initial);
  for (Index i = 0; i < rows.count() && area > 0; ++i) {
    const Neighbours row = rows.around(bin.y, i);
    for (Index j = 0; j < columns.count(); ++j) {
      const Neighbours column = columns.around(bin.x, j);
      const float* corners[] = {
          x.pixel(image, row.below, column.below), x.pixel(image, row.below, column.above),
          x.pixel(image, row.above, column.below), x.pixel(image, row.above, column.above)};
      const float shares[] = {
          row.below_share * column.below_share, row.below_share * column.above_share,
          row.above_share * column.below_share, row.above_share * column.above_share};
      for (Index c = 0; c < channels; c += kLanes) {
        Vec result = load(y + c);
        WG_UNROLL for (int k = 0; k < 4; ++k) {
          const Vec term = load(corners[k] + c, channels - c) * shares[k];
          result = kTakesLargest ? greater(result, term) : result + term;
        }
        store(y + c, result);
      }
    }
  }
  const float factor = area < 1 ? 1 : 1 / area;
  if (!kTakesLargest)
    for (Index c = 0; c < padded; c += kLanes) store(y + c, load(y + c) * factor);
}

}  // namespace

WG_KERNEL(suppress_boxes) {
  const View scores = arguments.operand();
  require(scores.rank == 3, "an array has the wrong number of dimensions");
  const Index classes = scores.shape[1], count = scores.shape[2];
  const Index lists = scores.size ? scores.shape[0] * classes : 0;
  const float* ratings = scores.floats(scores.size);
  const View corners = arguments.operand();
  require(corners.rank == 3 && corners.shape[0] == scores.shape[0] && corners.shape[1] == count &&
              corners.shape[2] == 4,
          "the shapes differ");
  const float* boxes = corners.floats(corners.size);
  const Index limit = max(0, min(arguments.integer(), count));
  const Suppression suppression{count, limit, float(arguments.real()), float(arguments.real()),
                                arguments.flag()};
  auto* rows =
      static_cast<std::int64_t*>(arguments.result().adjacent(Type::int64_, 3 * lists * limit));
  auto* total = static_cast<std::int64_t*>(arguments.result().adjacent(Type::int64_, 1));
  *total = 0;
  if (!lists || !limit) return;

  const Buffer memory(2 * lists);
  Index* kept = reinterpret_cast<Index*>(memory.data);
  parallel_ranges(lists, 16 * count, 1, [&](Range own) {
    for (Index list = own.begin; list < own.end; ++list)
      kept[list] = suppression.choose(boxes + list / classes * count * 4, ratings + list * count,
                                      rows + 3 * list * limit + 2);
  });
  Index found = 0;
  for (Index list = 0; list < lists; ++list)
    for (Index i = 0; i < kept[list]; ++i) {
      std::int64_t* row = rows + 3 * found++;
      row[0] = list / classes, row[1] = list % classes, row[2] = rows[3 * (list * limit + i) + 2];
    }
  std::memset(rows + 3 * found, 0, 3 * (lists * limit - found) * sizeof(std::int64_t));
  *total = found;
}

// The result is row-major, as the fully connected layers that usually follow want it.
WG_KERNEL(roi_align) {
  const View result = arguments.result();
  require(result.rank == 4, "an array has the wrong number of dimensions");
  if (!result.size) return;
  float* y = result.floats(result.size);
  const Index count = result.shape[0], height = result.shape[2], width = result.shape[3];
  const Input x = arguments.images();
  require(x.channels == result.shape[1], "the shapes differ");
  const float* boxes = arguments.floats(4 * count);
  const auto* images =
      static_cast<const std::int64_t*>(arguments.operand().adjacent(Type::int64_, count));
  const Index samples = arguments.integer(0, INT32_MAX);
  const float scale = float(arguments.real());
  const bool is_centred = arguments.flag(), takes_largest = arguments.flag();

  const auto side = [&](float low, float high, Index bins, Index size) {
    // Rounded one by one, since a fused product could change the number of samples.
    const volatile float first = low * scale, last = high * scale;
    const float shift = is_centred ? 0.5f : 0, start = first - shift, extent = last - shift - start;
    const float step = (!is_centred && extent < 1 ? 1 : extent) / bins;
    const float fitting = step < 0 ? 0 : step > kMostSamples ? kMostSamples : __builtin_ceilf(step);
    return Side{start, step, samples ? float(samples) : fitting, size};
  };
  const Index bins = height * width, stride = unaliased(x.channels);
  parallel_ranges(count, 16 * bins * x.channels, 1, [&](Range own) {
    float* pixels = scratch(bins * stride);
    for (Index number = own.begin; number < own.end; ++number) {
      const float* box = boxes + 4 * number;
      const Index image = images[number];
      const Side rows = side(box[1], box[3], height, x.height);
      const Side columns = side(box[0], box[2], width, x.width);
      require(image >= 0 && image < x.batch, "there is no such image");
      require(double(rows.count()) * columns.count() * bins * x.channels <= kMostSamples,
              "a box has too many samples");
      for (Index bin = 0; bin < bins; ++bin)
        (takes_largest ? pool_bin<true> : pool_bin<false>)(x, image, rows, columns,
                                                           {bin / width, bin % width},
                                                           pixels + bin * stride);
      transpose_block(pixels, stride, y + number * x.channels * bins, bins, bins, x.channels, bins);
    }
  });
}

}  // namespace wingrad::WG_ISA
