// Depthwise convolution: each channel with a filter of its own, a vector of channels at a time.
#include "kernels/convolution.h"

namespace wingrad::WG_ISA {
namespace {

// Neighbours that share each loaded weight, and hide the adders' latency.
constexpr int kPixels = 8;

// Up to kPixels outputs from `left` on. Unless `Inside`, there may be fewer, and their windows may
// leave the input sideways. If `Taps` is not 0, the windows are that wide, undilated and `Stride`
// apart, so that each input is loaded only once.
template <int Taps, int Stride, bool Inside>
WG_INLINE void convolve_pixels(const Convolution& conv, Index n, Index y, Index left) {
  const Input& x = conv.x;
  const Window& window = conv.window;
  const Input& residual = conv.epilogue.residual;
  const Index channels = x.channels, pixels = Inside ? kPixels : min(kPixels, conv.y.width - left);
  const Index top = y * window.stride.y - window.padding.y,
              start = left * window.stride.x - window.padding.x;
  const Range rows = taps_inside(top, window.kernel.y, window.dilation.y, x.height);
  const Vec lower = splat(conv.epilogue.lower), upper = splat(conv.epilogue.upper);
  const auto vector = [&](Index channel, Index count) WG_LAMBDA {
    Vec sums[kPixels];
    WG_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] =
        conv.epilogue.bias ? load(conv.epilogue.bias + channel, count) : Vec{};
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float* line = x.pixel(n, top + row * window.dilation.y, 0) + channel;
      const float* weights = conv.weights + row * window.kernel.x * channels + channel;
      const auto input = [&](Index column) WG_LAMBDA {
        return Inside || x.contains(0, column) ? load(line + column * x.x_stride, count) : Vec{};
      };
      if constexpr (Taps > 0) {
        Vec taps[Taps];
        WG_UNROLL for (int tap = 0; tap < Taps; ++tap) taps[tap] =
            load(weights + tap * channels, count);
        WG_UNROLL for (int i = 0; i < (kPixels - 1) * Stride + Taps; ++i) {
          const Vec value = input(start + i);
          WG_UNROLL for (int tap = i % Stride; tap < Taps;
                         tap += Stride) if (i >= tap && i - tap < kPixels * Stride)
              sums[(i - tap) / Stride] += taps[tap] * value;
        }
      } else {
        for (Index tap = 0; tap < window.kernel.x; ++tap) {
          const Vec weight = load(weights + tap * channels, count);
          WG_UNROLL for (int i = 0; i < kPixels; ++i) sums[i] +=
              weight * input(start + i * window.stride.x + tap * window.dilation.x);
        }
      }
    }
    WG_UNROLL for (int i = 0; i < kPixels; ++i) {
      if (i >= pixels) continue;
      if (residual.data) sums[i] += load(residual.pixel(n, y, left + i) + channel, count);
      store(conv.y.pixel(n, y, left + i) + channel, clamp(sums[i], lower, upper), count);
    }
  };
  // Only the window's last rows are new to the cache. The walk across them defeats the hardware's
  // prefetcher, so each vector fetches a share of the next call's pixels, in their order in memory.
  const Index last_row = top + (window.kernel.y - 1) * window.dilation.y;
  const Index ahead = n * x.batch_stride + last_row * x.y_stride +
                      (start + (kPixels + 1) * window.stride.x) * x.x_stride;
  const Address results = address(conv.y.data, conv.y.offset(n, y, left + kPixels));
  for (Index channel = 0; channel < channels; channel += kLanes) {
    WG_UNROLL for (int line = 0; line < kPixels * kLanes / kLine; ++line) {
      const Index share = channel * kPixels + line * kLine;
      prefetch_to_write(results + share * sizeof(float));
      WG_UNROLL for (int i = 0; i < Stride * Stride; ++i) prefetch(
          address(x.data, ahead - i / Stride * x.y_stride + share * Stride + i % Stride * kLine));
    }
    channel + kLanes <= channels ? vector(channel, kLanes) : vector(channel, channels - channel);
  }
}

template <int Taps, int Stride>
void convolve_rows(const Convolution& shared, Range rows) {
  const Convolution conv = shared;  // a local copy stays in registers across stores
  const Window& window = conv.window;
  const Index reach = (kPixels - 1) * window.stride.x + (window.kernel.x - 1) * window.dilation.x;
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index n = row / conv.y.height, y = row % conv.y.height;
    for (Index x = 0; x < conv.y.width; x += kPixels) {
      const Index start = x * window.stride.x - window.padding.x;
      if (x + kPixels <= conv.y.width && start >= 0 && start + reach < conv.x.width)
        convolve_pixels<Taps, Stride, true>(conv, n, y, x);
      else
        convolve_pixels<Taps, Stride, false>(conv, n, y, x);
      conv.epilogue.finish(conv.y, n, y, {x, min(x + kPixels, conv.y.width)}, {0, conv.y.channels});
    }
  }
}

void depthwise_convolution(const Convolution& conv) {
  const Index taps = conv.window.dilation.x == 1 ? conv.window.kernel.x : 0,
              stride = conv.window.stride.x;
  auto* convolve = convolve_rows<0, 1>;
  if (taps == 3 && stride <= 2) convolve = stride == 1 ? convolve_rows<3, 1> : convolve_rows<3, 2>;
  if (taps == 5 && stride <= 2) convolve = stride == 1 ? convolve_rows<5, 1> : convolve_rows<5, 2>;
  if (taps == 7 && stride == 1) convolve = convolve_rows<7, 1>;
  parallel_ranges(conv.y.batch * conv.y.height, 4 * conv.y.width * conv.y.channels, 1,
                  [&](Range rows) { convolve(conv, rows); });
}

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

// The kernels skip padding, whose zeros must make NaN of what is not finite. This copy holds it.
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

Index weight_count(const Input& x, const Input& y, const Window& window) {
  require(x.batch == y.batch && x.channels == y.channels, "the batch sizes or the channels differ");
  return checked_product(window.kernel.y * window.kernel.x, x.channels);
}

}  // namespace

// The weights are [tap][channel].
WG_KERNEL(convolve_depthwise) {
  const Input x = arguments.images();
  const Output y = arguments.result().images();
  const Window window = arguments.window();
  const Index count = weight_count(x, y.read_only(), window);
  const float* weights = arguments.floats(count);
  const EpilogueRecord record(arguments, y);
  if (are_finite(weights, count))
    return depthwise_convolution({x, weights, y, window, x.channels, record.epilogue});
  const Padded padded(x, window, y.height, y.width);
  depthwise_convolution({padded.images, weights, y, padded.window, x.channels, record.epilogue});
}

WG_KERNEL(depthwise_weight_gradient) {
  const Input x = arguments.images(), grad = arguments.images();
  const Window window = arguments.window();
  const Index count = weight_count(x, grad, window);
  float* result = arguments.result().floats(count);
  depthwise_weight_gradient(x, grad, window, result);
  if (are_finite(result, count)) return;
  const Padded padded(x, window, grad.height, grad.width);
  depthwise_weight_gradient(padded.images, grad, padded.window, result);
}

}  // namespace wingrad::WG_ISA
