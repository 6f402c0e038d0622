// Group norm and its gradient, each in two passes: sums by channel, then an affine map by channel.
//
// Arrays are (batch, channels, positions), and either all their channels or all their positions are
// adjacent. Sums are in double precision, and of the distances from a group's first value. That
// leaves the variance its digits, however far from zero the mean is.
#include "kernels/common.h"
#include "kernels/doubles.h"

namespace wingrad::WG_ISA {
namespace {

struct Samples {
  float* data;
  Index stride[3];

  WG_INLINE float* at(Index n, Index channel, Index position) const {
    return data + n * stride[0] + channel * stride[1] + position * stride[2];
  }
};

// With d for the distance and g for the gradient: of d, d², g and g·d.
enum { kDistance, kSquare, kGradient, kProduct };

// y = (x - centre) * slope + shift, plus gradient * scale if there is one.
enum { kCentre, kSlope, kShift, kScale, kFactors };

struct Moments {
  double origin, mean, inverse_deviation;  // the mean is that of the distances from the origin
};

// The arguments that both kernels start with.
struct Layout {
  explicit Layout(Arguments& arguments) {
    const View view = arguments.operand();
    require(view.rank == 3, "an array has the wrong number of dimensions");
    require(view.size > 0, "an array must not be empty");
    batch = view.shape[0], channels = view.shape[1], positions = view.shape[2];
    is_channels_last = arguments.flag();
    x = samples(view);
    const Index groups = arguments.integer(1, channels);
    require(channels % groups == 0, "the groups must divide the channels");
    width = channels / groups;
    eps = arguments.real();
    const Index worthwhile =
        is_channels_last ? min(positions / 32, positions * channels / 16384) : positions / 16384;
    parts = max(1, min(worthwhile, ceil_div(64, batch)));
  }

  Samples samples(const View& view) const {
    const int inner = is_channels_last ? 1 : 2;
    require(view.type == Type::float32_, "an array has the wrong dtype");
    require(view.rank == 3 && view.shape[0] == batch && view.shape[1] == channels &&
                view.shape[2] == positions,
            "the shapes differ");
    require(view.stride[inner] == 1 || view.shape[inner] == 1, "an array must be contiguous");
    return {reinterpret_cast<float*>(view.data), {view.stride[0], view.stride[1], view.stride[2]}};
  }

  Index batch, channels, positions;
  Index width;  // the channels in a group
  Index parts;  // of a sample's positions, whatever the number of threads
  bool is_channels_last;
  double eps;
  Samples x;
};

template <bool kHasGradient>
class Groups : Layout {
 public:
  // Takes the sums. Without a gradient, any samples will do in its place.
  Groups(const Layout& layout, const Samples& gradient)
      : Layout(layout),
        gradient(gradient),
        sums_(checked_product(batch * parts * channels, kSums * sizeof(double)) / sizeof(float)),
        factors_(batch * channels * kFactors) {
    for (Index n = 0; n < batch; ++n)
      for (Index first = 0; first < channels; first += width)
        for (Index c = first; c < first + width; ++c) factors(n, kCentre)[c] = *x.at(n, first, 0);
    std::memset(sums_.data, 0, batch * parts * kSums * channels * sizeof(double));
    for_each_block([&](Index n, Index part, Index channel, Range run) {
      if (is_channels_last) return add_pixels(n, part, run);
      add_run(n, part, channel, run);
    });
    for (Index n = 0; n < batch; ++n)
      for (Index part = 1; part < parts; ++part)
        for (Index i = 0; i < kSums * channels; ++i) sums(n, 0)[i] += sums(n, 0, part)[i];
  }

  // Of the group that starts at this channel.
  Moments moments(Index n, Index first) const {
    double mean = 0, square = 0;
    for (Index c = first; c < first + width; ++c)
      mean += sums(n, kDistance)[c], square += sums(n, kSquare)[c];
    mean /= width * positions;
    const double variance = square / (width * positions) - mean * mean;
    return {factors(n, kCentre)[first], mean,
            1 / __builtin_sqrt((variance < 0 ? 0 : variance) + eps)};
  }

  // For y = (x - mean) * slope + shift. The shift gives back what a float loses of the mean.
  void set(Index n, Index c, const Moments& moments, double slope, double shift) const {
    const float centre = float(moments.origin + moments.mean);
    factors(n, kCentre)[c] = centre;
    factors(n, kSlope)[c] = float(slope);
    factors(n, kShift)[c] = float(shift + (centre - moments.origin - moments.mean) * slope);
  }

  void apply(const Samples& y) const {
    for_each_block([&](Index n, Index, Index channel, Range run) {
      const float* const table = factors(n, 0);
      const Index count = channels;
      const auto line = [&](Index c, Index position, Index size, const auto& factor) WG_LAMBDA {
        const float *from = x.at(n, c, position), *grad = gradient.at(n, c, position);
        float* to = y.at(n, c, position);
        for (Index i = 0; i < size; i += kLanes) {
          const Vec centred = load(from + i, size - i) - factor(kCentre, i);
          Vec result = centred * factor(kSlope, i) + factor(kShift, i);
          if (kHasGradient) result += load(grad + i, size - i) * factor(kScale, i);
          store(to + i, result, size - i);
        }
      };
      if (is_channels_last) {
        for (Index position = run.begin; position < run.end; ++position)
          line(0, position, count, [&](int kind, Index c) WG_LAMBDA {
            return load(table + kind * count + c, count - c);
          });
        return;
      }
      Vec same[kFactors] = {};
      for (int kind = 0; kind < kScale + kHasGradient; ++kind)
        same[kind] = splat(table[kind * count + channel]);
      line(channel, run.begin, run.size(), [&](int kind, Index) WG_LAMBDA { return same[kind]; });
    });
  }

  double* sums(Index n, int kind, Index part = 0) const {
    return reinterpret_cast<double*>(sums_.data) + ((n * parts + part) * kSums + kind) * channels;
  }
  float* factors(Index n, int kind) const {
    return factors_.data + (n * kFactors + kind) * channels;
  }

 private:
  static constexpr int kSums = kHasGradient ? 4 : 2;

  // Calls body(n, part, channel, positions). Where the channels are last, a call is for all of
  // them.
  template <class Body>
  WG_INLINE void for_each_block(const Body& body) const {
    const Index together = is_channels_last ? channels : 1, blocks = channels / together;
    parallel_ranges(batch * blocks * parts, together * positions / parts, 1, [&](Range tasks) {
      for (Index task = tasks.begin; task < tasks.end; ++task) {
        const Index part = task % parts, c = task / parts % blocks;
        body(task / parts / blocks, part, c, share(positions, parts, part));
      }
    });
  }

  struct Totals {
    Doubles values[kSums][2] = {};

    WG_INLINE void add(Vec value, Vec origin, Vec grad) {
      WG_UNROLL for (int half = 0; half < 2; ++half) {
        const Doubles distance = widened(value, half) - widened(origin, half);
        values[kDistance][half] += distance;
        values[kSquare][half] += distance * distance;
        if constexpr (kHasGradient) {
          values[kGradient][half] += widened(grad, half);
          values[kProduct][half] += widened(grad, half) * distance;
        }
      }
    }
  };

  void add_pixels(Index n, Index part, Range run) const {
    for (Index start = run.begin; start < run.end; start += 16)
      for (Index c = 0; c < channels; c += kLanes) {
        const Index rest = channels - c;
        const Vec origin = load(factors(n, kCentre) + c, rest);
        Totals totals;
        for (Index at = start; at < min(run.end, start + 16); ++at)
          totals.add(load(x.at(n, c, at), rest), origin, load(gradient.at(n, c, at), rest));
        WG_UNROLL for (int kind = 0; kind < kSums; ++kind) {
          WideVec both;
          std::memcpy(&both, totals.values[kind], sizeof(both));
          add_to(sums(n, kind, part) + c, both, rest);
        }
      }
  }

  void add_run(Index n, Index part, Index c, Range run) const {
    const float *from = x.at(n, c, run.begin), *grad = gradient.at(n, c, run.begin);
    const Vec origin = splat(factors(n, kCentre)[c]);
    Totals totals;
    Index i = 0;
    for (; i + kLanes <= run.size(); i += kLanes)
      totals.add(load(from + i), origin, load(grad + i));
    if (const Index rest = run.size() - i)
      totals.add(load(from + i, rest), lanes_below(rest) ? origin : Vec{}, load(grad + i, rest));
    WG_UNROLL for (int kind = 0; kind < kSums; ++kind) {
      const Doubles both = totals.values[kind][0] + totals.values[kind][1];
      double sum = 0;
      for (int lane = 0; lane < kLanes / 2; ++lane) sum += both[lane];
      sums(n, kind, part)[c] = sum;
    }
  }

  const Samples gradient;
  const Buffer sums_, factors_;
};

}  // namespace

WG_KERNEL(group_norm) {
  const Layout layout(arguments);
  const float *weight = arguments.floats(layout.channels),
              *bias = arguments.floats(layout.channels);
  const Samples y = layout.samples(arguments.result());
  const Groups<false> groups(layout, layout.x);
  for (Index n = 0; n < layout.batch; ++n)
    for (Index first = 0; first < layout.channels; first += layout.width) {
      const Moments moments = groups.moments(n, first);
      for (Index c = first; c < first + layout.width; ++c)
        groups.set(n, c, moments, weight[c] * moments.inverse_deviation, bias[c]);
    }
  groups.apply(y);
}

// With s for the standardised input and h for gradient * weight, the gradient of the input is
// (h - mean(h) - s * mean(h * s)) / deviation, where the means are over a group.
WG_KERNEL(group_norm_gradient) {
  const Layout layout(arguments);
  const Index channels = layout.channels;
  const Samples gradient = layout.samples(arguments.operand());
  const float* weight = arguments.floats(channels);
  const Samples of_x = layout.samples(arguments.result());
  float *of_weight = arguments.result().floats(channels),
        *of_bias = arguments.result().floats(channels);
  const Groups<true> groups(layout, gradient);
  double *weight_sums = groups.sums(0, kProduct), *bias_sums = groups.sums(0, kGradient);
  for (Index n = 0; n < layout.batch; ++n) {
    double *totals = groups.sums(n, kGradient), *products = groups.sums(n, kProduct);
    for (Index first = 0; first < channels; first += layout.width) {
      const Moments moments = groups.moments(n, first);
      const double inverse = moments.inverse_deviation;
      const double share = -inverse / (layout.width * layout.positions);
      double total = 0, product = 0;
      for (Index c = first; c < first + layout.width; ++c) {
        products[c] = (products[c] - totals[c] * moments.mean) * inverse;
        total += totals[c] * weight[c], product += products[c] * weight[c];
      }
      for (Index c = first; c < first + layout.width; ++c) {
        groups.set(n, c, moments, product * share * inverse, total * share);
        groups.factors(n, kScale)[c] = float(weight[c] * inverse);
      }
    }
    for (Index c = 0; c < channels && n > 0; ++c)
      weight_sums[c] += products[c], bias_sums[c] += totals[c];
  }
  for (Index c = 0; c < channels; ++c)
    of_weight[c] = float(weight_sums[c]), of_bias[c] = float(bias_sums[c]);
  groups.apply(of_x);
}

}  // namespace wingrad::WG_ISA
