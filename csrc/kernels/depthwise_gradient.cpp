// The weight gradient of a depthwise convolution, a vector of channels at a time.
#include "kernels/common.h"

namespace wingrad::WG_ISA {
namespace {

// `result` is [tap][channel].
void depthwise_weight_gradient(const Input& x, const Input& grad, const Window& window,
                               float* result) {
  const Index channels = x.channels, size = window.kernel.y * window.kernel.x * channels;
  const PartialSums partial(grad.pixels() * channels, size);
  parallel_for(partial.parts, [&](Index part) {
    double* totals = partial.cleared(part);
    const Range rows = share(grad.batch * grad.height, partial.parts, part);
    const Index x_step = window.stride.x * x.x_stride, grad_step = grad.x_stride;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index n = row / grad.height, y = row % grad.height;
      for (Index tap = 0; tap < window.kernel.y * window.kernel.x; ++tap) {
        const Index iy =
            y * window.stride.y - window.padding.y + tap / window.kernel.x * window.dilation.y;
        const Index start = tap % window.kernel.x * window.dilation.x - window.padding.x;
        if (iy < 0 || iy >= x.height) continue;
        const Range outputs = taps_inside(start, grad.width, window.stride.x, x.width);
        constexpr Index kRun = 256;  // the longest sum in single precision
        for (Index first = outputs.begin; first < outputs.end; first += kRun) {
          const Index length = min(kRun, outputs.end - first);
          for (Index channel = 0; channel < channels; channel += kLanes) {
            const Index count = min(kLanes, channels - channel);
            const float* a = x.pixel(n, iy, start + first * window.stride.x) + channel;
            const float* b = grad.pixel(n, y, first) + channel;
            const auto product = [&](Index i) WG_LAMBDA {
              return load(a + i * x_step, count) * load(b + i * grad_step, count);
            };
            Vec sums[4] = {};
            Index i = 0;
            for (; i + 4 <= length; i += 4)
              WG_UNROLL for (int j = 0; j < 4; ++j) sums[j] += product(i + j);
            for (; i < length; ++i) sums[0] += product(i);
            add_to(totals + tap * channels + channel,
                   widen((sums[0] + sums[1]) + (sums[2] + sums[3])), count);
          }
        }
      }
    }
  });
  const double* totals = partial.totals();
  for (Index i = 0; i < size; ++i) result[i] = float(totals[i]);
}

bool are_finite(const float* values, Index count) {
  IntVec largest{};  // magnitudes compare as integers do, and a NaN is the largest
  for (Index i = 0; i < count; i += kLanes) {
    const IntVec bits = IntVec(magnitude(load(values + i, count - i)));
    largest = bits > largest ? bits : largest;
  }
  return !nonzero_lanes(Vec(largest >= IntVec(splat(kInfinity))));
}

// The kernel skips padding, whose zeros must make NaN of what is not finite. This copy holds it.
struct Padded {
  const Index height, width;
  const Buffer memory;
  Input images;
  Window window;

  Padded(const Input& x, const Window& given, Index rows, Index columns)
      : height((rows - 1) * given.stride.y + (given.kernel.y - 1) * given.dilation.y + 1),
        width((columns - 1) * given.stride.x + (given.kernel.x - 1) * given.dilation.x + 1),
        memory(checked_product(checked_product(x.batch * x.channels, height), width)),
        window{given.kernel, given.stride, {0, 0}, given.dilation} {
    const Index line = width * x.channels;
    const Output to{memory.data, x.batch,       height, width,
                    x.channels,  height * line, line,   x.channels};
    images = to.read_only();
    zero_floats(to.data, x.batch * to.batch_stride);
    for (Cursor at(0, height, width); at.n < x.batch; at.advance())
      if (const Index y = at.y - given.padding.y, column = at.x - given.padding.x;
          x.contains(y, column))
        copy_floats(x.pixel(at.n, y, column), to.pixel(at.n, at.y, at.x), x.channels);
  }
};

}  // namespace

WG_KERNEL(depthwise_weight_gradient) {
  const Input x = arguments.images(), grad = arguments.images();
  const Window window = arguments.window();
  require(x.batch == grad.batch && x.channels == grad.channels,
          "the batch sizes or the channels differ");
  const Index count = checked_product(window.kernel.y * window.kernel.x, x.channels);
  float* result = arguments.result().floats(count);
  depthwise_weight_gradient(x, grad, window, result);
  if (are_finite(result, count)) return;
  const Padded padded(x, window, grad.height, grad.width);
  depthwise_weight_gradient(padded.images, grad, padded.window, result);
}

}  // namespace wingrad::WG_ISA
