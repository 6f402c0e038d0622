// Max and average pooling and their gradients, a vector of channels at a time.
#include "kernels/common.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kPixelsAhead = 16;  // for prefetching

// The part of one output's window that lies inside the input.
struct Patch {
  Index top, left;
  Range rows, columns;
  Pair dilation;

  template <class Float>
  WG_INLINE Patch(const Images<Float>& input, const Window& window, Index y, Index x)
      : top(y * window.stride.y - window.padding.y),
        left(x * window.stride.x - window.padding.x),
        rows(taps_inside(top, window.kernel.y, window.dilation.y, input.height)),
        columns(taps_inside(left, window.kernel.x, window.dilation.x, input.width)),
        dilation(window.dilation) {}

  // Calls visit(pixel, its number in the patch).
  template <class Float, class Visit>
  WG_INLINE void each(const Images<Float>& image, Index n, const Visit& visit) const {
    std::int32_t number = 0;
    for (Index row = rows.begin; row < rows.end; ++row)
      for (Index column = columns.begin; column < columns.end; ++column)
        visit(image.pixel(n, top + row * dilation.y, left + column * dilation.x), number++);
  }
};

// As in PyTorch, a NaN wins, and otherwise the first of equal values.
WG_INLINE IntVec beats(Vec value, Vec best) { return (value > best) | (value != value); }

// Sets each output vector to reduce(patch, output position, channel, count).
template <class Reduce>
void pool(const Input& x, const Output& y, const Window& window, const Reduce& reduce) {
  parallel_ranges(y.pixels(), y.channels * window.kernel.y * window.kernel.x, 1, [=](Range pixels) {
    Cursor at(pixels.begin, y.height, y.width);
    for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel, at.advance()) {
      const Patch patch(x, window, at.y, at.x);
      float* to = y.pixel(at.n, at.y, at.x);
      for (Index c = 0; c < y.channels; c += kLanes)
        store(to + c, reduce(patch, at, c, y.channels - c), y.channels - c);
    }
  });
}

// Calls spread(patch, output position, channel, count, gradient), which adds to x_grad.
// Windows overlap, so a task has whole images, or with few of them a slice of their channels.
template <class Spread>
void unpool(const Input& y_grad, const Output& x_grad, const Window& window, const Spread& spread) {
  const Index slices =
      min(ceil_div(thread_count(), x_grad.batch), ceil_div(x_grad.channels, kLine));
  parallel_ranges(x_grad.batch * slices, x_grad.height * x_grad.width * x_grad.channels / slices, 1,
                  [=](Range tasks) {
                    for (Index task = tasks.begin; task < tasks.end; ++task) {
                      const Index n = task / slices;
                      const Range channels = share(x_grad.channels, slices, task % slices, kLine);
                      // Rows are cleared just ahead of the windows, so that they are written to
                      // memory once.
                      Index cleared = 0;
                      const auto clear_up_to = [&](Index end) {
                        for (; cleared < min(end, x_grad.height); ++cleared)
                          for (Index x = 0; x < x_grad.width; ++x)
                            for (Index c = channels.begin; c < channels.end; c += kLanes)
                              store(x_grad.pixel(n, cleared, x) + c, Vec{}, channels.end - c);
                      };
                      for (Cursor at(n * y_grad.height * y_grad.width, y_grad.height, y_grad.width);
                           at.n == n; at.advance()) {
                        const Patch patch(x_grad, window, at.y, at.x);
                        clear_up_to(patch.top + (window.kernel.y - 1) * window.dilation.y + 1);
                        for (Index c = channels.begin; c < channels.end; c += kLanes)
                          spread(patch, at, c, channels.end - c,
                                 load(y_grad.pixel(n, at.y, at.x) + c, channels.end - c));
                      }
                      clear_up_to(x_grad.height);
                    }
                  });
}

// The result, which has the batch and the channels of `x`.
Output result_for(const Input& x, Arguments& arguments) {
  const Output y = arguments.result().images();
  require(x.batch == y.batch && x.channels == y.channels, "the batch sizes or the channels differ");
  return y;
}

// What an average divides by along one axis: the taps from `counted.begin` to `counted.end`.
struct Divisor {
  Range counted;
  Index kernel, stride, padding, dilation;

  WG_INLINE float at(Index output) const {
    return taps_inside(output * stride - padding - counted.begin, kernel, dilation, counted.size())
        .size();
  }
};

struct Divisors {
  Divisor rows, columns;

  Divisors(Arguments& arguments, const Window& window) {
    const auto range = [&] {
      return Range{arguments.integer(INT32_MIN, INT32_MAX),
                   arguments.integer(INT32_MIN, INT32_MAX)};
    };
    rows = {range(), window.kernel.y, window.stride.y, window.padding.y, window.dilation.y};
    columns = {range(), window.kernel.x, window.stride.x, window.padding.x, window.dilation.x};
  }
  WG_INLINE float at(const Cursor& output) const {
    return rows.at(output.y) * columns.at(output.x);
  }
};

}  // namespace

WG_KERNEL(max_pool) {
  const Input x = arguments.images();
  const Output y = result_for(x, arguments);
  const Window window = arguments.window();
  pool(x, y, window, [x](const Patch& patch, const Cursor& at, Index c, Index count) WG_LAMBDA {
    Vec best = splat(-kInfinity);
    patch.each(x, at.n, [&](const float* pixel, std::int32_t) WG_LAMBDA {
      prefetch(address(pixel, kPixelsAhead * x.x_stride + c));
      const Vec value = load(pixel + c, count);
      best = value != value ? value : at_least(best, value);
    });
    return best;
  });
}

WG_KERNEL(max_pool_gradient) {
  const Input y_grad = arguments.images();
  const Output x_grad = result_for(y_grad, arguments);
  const Window window = arguments.window();
  const Input x = arguments.operand().images_like(x_grad).read_only();
  unpool(y_grad, x_grad, window,
         [=](const Patch& patch, const Cursor& at, Index c, Index count, Vec grad) WG_LAMBDA {
           Vec best = splat(-kInfinity);
           IntVec winner{};
           patch.each(x, at.n, [&](const float* pixel, std::int32_t number) WG_LAMBDA {
             prefetch(address(pixel, kPixelsAhead * x.x_stride + c));
             const Vec value = load(pixel + c, count);
             const IntVec wins = beats(value, best);
             best = wins ? value : best;
             winner = wins ? IntVec{} + number : winner;
           });
           patch.each(x_grad, at.n, [&](float* pixel, std::int32_t number) WG_LAMBDA {
             store(pixel + c, load(pixel + c, count) + (winner == number ? grad : Vec{}), count);
           });
         });
}

WG_KERNEL(average_pool) {
  const Input x = arguments.images();
  const Output y = result_for(x, arguments);
  const Window window = arguments.window();
  const Divisors divisors(arguments, window);
  pool(x, y, window, [=](const Patch& patch, const Cursor& at, Index c, Index count) WG_LAMBDA {
    // A global pool can span a whole image, so the sum moves to double precision now and then.
    WideVec total{};
    Vec sum{};
    patch.each(x, at.n, [&](const float* pixel, std::int32_t number) WG_LAMBDA {
      sum += load(pixel + c, count);
      if (number % 64 == 63) total += widen(sum), sum = Vec{};
    });
    return (__builtin_convertvector(total, Vec) + sum) / divisors.at(at);
  });
}

WG_KERNEL(average_pool_gradient) {
  const Input y_grad = arguments.images();
  const Output x_grad = result_for(y_grad, arguments);
  const Window window = arguments.window();
  const Divisors divisors(arguments, window);
  unpool(y_grad, x_grad, window,
         [=](const Patch& patch, const Cursor& at, Index c, Index count, Vec grad) WG_LAMBDA {
           const Vec part = grad / divisors.at(at);
           patch.each(x_grad, at.n, [&](float* pixel, std::int32_t) WG_LAMBDA {
             store(pixel + c, load(pixel + c, count) + part, count);
           });
         });
}

}  // namespace wingrad::WG_ISA
