// Max and average pooling and their gradients, a vector of channels at a time.
#include "kernels/pooling.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kPixelsAhead = 16;  // for prefetching
constexpr Index kLongestSum = 64;   // in single precision

// As in PyTorch, a NaN wins, and otherwise the first of equal values.
WG_INLINE IntVec beats(Vec value, Vec best) { return (value > best) | (value != value); }

// Stores finish(total) for each vector of channels, where total = fold(total, value) in turn.
template <class Fold, class Finish>
WG_INLINE void fold_patch(const Input& x, const Patch& patch, Index n, Range channels, float* to,
                          float start, const Fold& fold, const Finish& finish) {
  for_each_strip(channels, [&](auto width, Index c, Index count) WG_LAMBDA {
    constexpr int vectors = decltype(width)::value;
    Vec totals[vectors];
    WG_UNROLL for (Vec& total : totals) total = splat(start);
    patch.each(x, n, [&](const float* pixel, std::int32_t) WG_LAMBDA {
      WG_UNROLL for (int i = 0; i < vectors; ++i) {
        if (i * kLanes % kLine == 0)
          prefetch(address(pixel, kPixelsAhead * x.x_stride + c + i * kLanes));
        totals[i] = fold(totals[i], load(pixel + c + i * kLanes, count));
      }
    });
    WG_UNROLL for (int i = 0; i < vectors; ++i)
        store(to + c + i * kLanes, finish(totals[i]), count);
  });
}

// A global pool can span a whole image, so this reads it in order, and moves its sums to double
// precision now and then.
void average_large_patch(const Input& x, const Patch& patch, Index n, Range channels, float* to,
                         float divisor) {
  const Index count = channels.size(), size = round_up(count, kLine);
  float* const sums = scratch(3 * size);
  double* const totals = reinterpret_cast<double*>(sums + size);
  zero_floats(sums, 3 * size);
  patch.each(x, n, [&](const float* pixel, std::int32_t number) WG_LAMBDA {
    for (Index c = 0; c < count; c += kLanes)
      store(sums + c, load(sums + c) + load(pixel + channels.begin + c, count - c));
    if ((number + 1) % kLongestSum) return;
    for (Index c = 0; c < count; c += kLanes)
      add_to(totals + c, widen(load(sums + c)), kLanes), store(sums + c, Vec{});
  });
  for (Index c = 0; c < count; ++c) to[channels.begin + c] = float(totals[c] + sums[c]) / divisor;
}

// Calls spread(patch, output position, channels, the output's gradient), which adds to x_grad.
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
                        spread(patch, at, channels, y_grad.pixel(n, at.y, at.x));
                      }
                      clear_up_to(x_grad.height);
                    }
                  });
}

// Adds each gradient of a strip to the pixel that has the patch's largest value.
template <int Vectors>
WG_INLINE void pass_to_winners(const Input& x, const Output& x_grad, const Patch& patch, Index n,
                               Index c, Index count, const float* grad) {
  Vec values[Vectors];
  IntVec winners[Vectors] = {};
  WG_UNROLL for (Vec& best : values) best = splat(-kInfinity);
  patch.each(x, n, [&](const float* pixel, std::int32_t number) WG_LAMBDA {
    WG_UNROLL for (int i = 0; i < Vectors; ++i) {
      if (i * kLanes % kLine == 0)
        prefetch(address(pixel, kPixelsAhead * x.x_stride + c + i * kLanes));
      const Vec value = load(pixel + c + i * kLanes, count);
      const IntVec wins = beats(value, values[i]), own = wins & number;
      values[i] = wins ? value : values[i];
      winners[i] = own > winners[i] ? own : winners[i];
    }
  });
  WG_UNROLL for (int i = 0; i < Vectors; ++i) values[i] = load(grad + c + i * kLanes, count);
  patch.each(x_grad, n, [&](float* pixel, std::int32_t number) WG_LAMBDA {
    WG_UNROLL for (int i = 0; i < Vectors; ++i) {
      float* to = pixel + c + i * kLanes;
      store(to, load(to, count) + Vec(IntVec(values[i]) & (winners[i] == number)), count);
    }
  });
}

// A gradient's result, which has the batch and the channels of `x`.
Output result_for(const Input& x, Arguments& arguments) {
  const Output y = arguments.result().images();
  require_same_planes(x, y);
  return y;
}

}  // namespace

WG_KERNEL(max_pool) {
  const Input x = arguments.images();
  const Output y = arguments.result().images();
  const Window window = arguments.window();
  pool(x, y, window,
       [x](const Patch& patch, const Cursor& at, Range channels, float* to) WG_LAMBDA {
         // A true comparison has all bits set, which is a NaN.
         fold_patch(
             x, patch, at.n, channels, to, -kInfinity,
             [](Vec best, Vec value)
                 WG_LAMBDA { return Vec(IntVec(at_least(best, value)) | (value != value)); },
             [](Vec best) WG_LAMBDA { return best; });
       });
}

WG_KERNEL(max_pool_gradient) {
  const Input y_grad = arguments.images();
  const Output x_grad = result_for(y_grad, arguments);
  const Window window = arguments.window();
  const Input x = arguments.operand().images_like(x_grad).read_only();
  unpool(y_grad, x_grad, window,
         [=](const Patch& patch, const Cursor& at, Range channels, const float* grad) WG_LAMBDA {
           for_each_strip(channels, [&](auto vectors, Index c, Index count) WG_LAMBDA {
             pass_to_winners<vectors>(x, x_grad, patch, at.n, c, count, grad);
           });
         });
}

WG_KERNEL(average_pool) {
  const Input x = arguments.images();
  const Output y = arguments.result().images();
  const Window window = arguments.window();
  const Divisors divisors(arguments, window);
  pool(x, y, window,
       [=](const Patch& patch, const Cursor& at, Range channels, float* to) WG_LAMBDA {
         const float divisor = divisors.at(at);
         if (patch.rows.size() * patch.columns.size() > kLongestSum)
           return average_large_patch(x, patch, at.n, channels, to, divisor);
         fold_patch(
             x, patch, at.n, channels, to, 0,
             [](Vec sum, Vec value) WG_LAMBDA { return sum + value; },
             [&](Vec sum) WG_LAMBDA { return sum / divisor; });
       });
}

WG_KERNEL(average_pool_gradient) {
  const Input y_grad = arguments.images();
  const Output x_grad = result_for(y_grad, arguments);
  const Window window = arguments.window();
  const Divisors divisors(arguments, window);
  unpool(y_grad, x_grad, window,
         [=](const Patch& patch, const Cursor& at, Range channels, const float* grad) WG_LAMBDA {
           for (Index c = channels.begin; c < channels.end; c += kLanes) {
             const Index count = channels.end - c;
             const Vec part = load(grad + c, count) / divisors.at(at);
             patch.each(x_grad, at.n, [&](float* pixel, std::int32_t) WG_LAMBDA {
               store(pixel + c, load(pixel + c, count) + part, count);
             });
           }
         });
}

}  // namespace wingrad::WG_ISA
