// The weight gradient of a depthwise convolution, and that of narrow groups.
//
// One vector of channels of a patch of pixels is staged in L1, with its padding. Each tap's inputs
// then lie a fixed distance from an output's first, so any kernel, stride and dilation take the
// same loop, with a register for the sum of each tap. A narrow group repeats that for each diagonal
// of its matrix, with the gradient's lanes turned.
#include "kernels/depthwise.h"
#include "kernels/doubles.h"
#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kPatchPixels = 256;  // of the output; also the longest sum in single precision
constexpr Index kWidestPatch = 64;   // unless the image is too flat to fill one
constexpr Index kRun = 16;           // pixels between two prefetches
constexpr int kMostTaps = 10;        // at a time, since each takes a register for its distance

struct Problem {
  Input x, grad;
  Window window;
  Groups groups;

  Index taps() const { return window.kernel.y * window.kernel.x; }
};

// Some outputs of one image.
struct Patch {
  Index n;
  Range rows, columns;
};

// Each has at most kPatchPixels. The gaps of a stride are staged too, so it makes them smaller.
class Patches {
 public:
  explicit Patches(const Problem& problem) : grad_(problem.grad) {
    const Pair stride = problem.window.stride;
    const Index pixels = max(1, kPatchPixels / stride.y);
    const Index most_columns = min(pixels, ceil_div(2 * kPatchPixels, stride.x));
    strips_ = ceil_div(grad_.width, min(most_columns, max(kWidestPatch, pixels / grad_.height)));
    const Index columns = ceil_div(grad_.width, strips_);
    bands_ = ceil_div(grad_.height, pixels / columns);
  }

  Index size() const { return grad_.batch * bands_ * strips_; }
  Patch operator[](Index index) const {
    return {index / strips_ / bands_, share(grad_.height, bands_, index / strips_ % bands_),
            share(grad_.width, strips_, index % strips_)};
  }

 private:
  const Input& grad_;
  Index bands_, strips_;
};

// The pixels of `image` in some rows and columns, in `steps` steps.
ScatteredLookahead lookahead(const Input& image, Index n, Range rows, Range columns, Index steps) {
  rows = {max(rows.begin, 0), min(rows.end, image.height)};
  columns = {max(columns.begin, 0), min(columns.end, image.width)};
  const bool is_dense = image.x_stride > 0 && image.x_stride <= 2 * image.channels;
  return {address(image.data, image.offset(n, rows.begin, columns.begin)),
          is_dense && columns.size() > 0 ? rows.size() : 0, columns.size() * image.x_stride,
          image.y_stride, steps};
}

class PatchSums {
 public:
  // `next` is fetched meanwhile, in the order of memory, which a walk along one vector is not.
  PatchSums(const Problem& problem, const Patch& patch, const Patch& next)
      : problem_(problem),
        patch_(patch),
        down_(Footprint::down(problem.window, patch.rows)),
        across_(Footprint::across(problem.window, patch.columns)),
        tap_groups_(ceil_div(problem.taps(), kMostTaps)),
        next_x_(lookahead(problem.x, next.n, Footprint::down(problem.window, next.rows).first_run(),
                          Footprint::across(problem.window, next.columns).first_run(), steps())),
        next_grad_(lookahead(problem.grad, next.n, next.rows, next.columns, steps())) {
    const Index size = checked_product(checked_product(down_.size, across_.size), kLanes);
    inputs_ = scratch(size + kPatchPixels * kLanes), grads_ = inputs_ + size;
    zero_floats(inputs_, size);
  }

  // For one vector of output channels. `totals` is [diagonal][tap][lane].
  void add(Index channel, double* totals) {
    stage(channel);
    const Index run = problem_.groups.inputs, taps = problem_.taps();
    for (Index diagonal = 0; diagonal < run; ++diagonal, totals += taps * kLanes) {
      IntVec turn;
      for (int lane = 0; lane < kLanes; ++lane) turn[lane] = turned(lane, diagonal, run);
      for (Index group = 0; group < tap_groups_; ++group) {
        const Range some = share(taps, tap_groups_, group);
        with_constant<kMostTaps>(some.size(), [&](auto count) {
          diagonal ? add_taps<count, true>(some.begin, turn, totals)
                   : add_taps<count, false>(some.begin, turn, totals);
        });
      }
    }
  }

 private:
  Index steps() const {
    const Index passes = ceil_div(problem_.grad.channels, kLanes) * problem_.groups.inputs;
    return passes * tap_groups_ * patch_.rows.size() * ceil_div(patch_.columns.size(), kRun);
  }

  // Calls body(count) with a constant, if that is a whole vector.
  template <class Body>
  static WG_INLINE void with_lanes(Index count, const Body& body) {
    count >= kLanes ? body(kLanes) : body(count);
  }

  void stage(Index channel) const {
    const Input x = problem_.x, grad = problem_.grad;
    const Groups groups = problem_.groups;
    const Index first = groups.input_of(channel);
    const IntVec lanes = groups.input_lanes(channel);
    const auto copy_inputs = [&](const auto& read) WG_LAMBDA {
      down_.for_each_run(x.height, [&](Range lines, Index row) WG_LAMBDA {
        across_.for_each_run(x.width, [&](Range places, Index column) WG_LAMBDA {
          for (Index line = lines.begin; line < lines.end; ++line) {
            const float* from = x.pixel(patch_.n, row + line - lines.begin, column) + first;
            float* to = inputs_ + (line * across_.size + places.begin) * kLanes;
            for (Index i = 0; i < places.size(); ++i)
              store(to + i * kLanes, read(from + i * x.x_stride));
          }
        });
      });
    };
    with_lanes(x.channels - first, [&](Index count) WG_LAMBDA {
      if (groups.inputs == groups.outputs)
        copy_inputs([&](const float* from) WG_LAMBDA { return load(from, count); });
      else
        copy_inputs([&](const float* from)
                        WG_LAMBDA { return permuted(load(from, count), lanes); });
    });
    with_lanes(grad.channels - channel, [&](Index count) WG_LAMBDA {
      const Patch patch = patch_;
      float* to = grads_;
      for (Index row = patch.rows.begin; row < patch.rows.end; ++row) {
        const float* from = grad.pixel(patch.n, row, patch.columns.begin) + channel;
        for (Index i = 0; i < patch.columns.size(); ++i, to += kLanes)
          store(to, load(from + i * grad.x_stride, count));
      }
    });
  }

  template <int Taps, bool Turns>
  __attribute__((noinline)) void add_taps(Index first, IntVec turn, double* totals) {
    const Window& window = problem_.window;
    Index distances[Taps];
    Cursor tap(first, window.kernel.y, window.kernel.x);
    WG_UNROLL for (int i = 0; i < Taps; ++i, tap.advance()) distances[i] =
        (tap.y * down_.tap_step * across_.size + tap.x * across_.tap_step) * kLanes;
    const Index width = patch_.columns.size(), step = window.stride.x * kLanes;
    Vec sums[Taps] = {};
    const float* grad = grads_;
    for (Index row = 0; row < patch_.rows.size(); ++row)
      for (Index column = 0; column < width; column += kRun) {
        next_x_.fetch(), next_grad_.fetch();
        Index at = row * window.stride.y * across_.size * kLanes + column * step;
        for (const float* end = grad + min(kRun, width - column) * kLanes; grad < end;
             grad += kLanes, at += step) {
          const float* x = pinned(inputs_ + at);
          const Vec factor = Turns ? permuted(load(grad), turn) : load(grad);
          WG_UNROLL for (int i = 0; i < Taps; ++i) sums[i] += factor * load(x + distances[i]);
        }
      }
    WG_UNROLL for (int i = 0; i < Taps; ++i) add_widened(totals + (first + i) * kLanes, sums[i]);
  }

  const Problem& problem_;
  const Patch patch_;
  const Footprint down_, across_;
  const Index tap_groups_;
  ScatteredLookahead next_x_, next_grad_;
  float *inputs_, *grads_;  // [row][column][lane]
};

// `result` is [output channel][tap][input channel of its group].
void depthwise_weight_gradient(const Problem& problem, float* result) {
  const Patches patches(problem);
  const Index outputs = problem.grad.channels, run = problem.groups.inputs, taps = problem.taps();
  const Index vectors = ceil_div(outputs, kLanes), size = run * taps * kLanes;
  const PartialSums partial(problem.grad.pixels() * outputs, checked_product(vectors, size));
  parallel_for(partial.parts, [&](Index part) {
    double* totals = partial.cleared(part);
    const Range own = share(patches.size() * vectors, partial.parts, part);
    for (Index item = own.begin; item < own.end;) {
      const Index index = item / vectors;
      PatchSums sums(problem, patches[index], patches[min(index + 1, patches.size() - 1)]);
      for (Index vector = item % vectors; vector < vectors && item < own.end; ++vector, ++item)
        sums.add(vector * kLanes, totals + vector * size);
    }
  });
  const double* totals = partial.totals();
  for (Index channel = 0; channel < outputs; ++channel)
    for (Index diagonal = 0; diagonal < run; ++diagonal) {
      const double* from =
          totals + channel / kLanes * size + diagonal * taps * kLanes + channel % kLanes;
      float* to = result + turned(channel, diagonal, run) * taps * run + (channel & (run - 1));
      for (Index tap = 0; tap < taps; ++tap) to[tap * run] = float(from[tap * kLanes]);
    }
}

}  // namespace

WG_KERNEL(depthwise_weight_gradient) {
  Problem problem{arguments.images(), arguments.images(), arguments.window(), {}};
  require(problem.x.batch == problem.grad.batch, "the batch sizes differ");
  problem.groups =
      Groups::narrow(problem.x.channels, problem.grad.channels, arguments.integer(1, INT32_MAX));
  const Index size = checked_product(problem.taps(), problem.groups.inputs * problem.grad.channels);
  depthwise_weight_gradient(problem, arguments.result().floats(size));
}

}  // namespace wingrad::WG_ISA
