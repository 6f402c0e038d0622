// Max and average pooling of 8-bit levels.
#include "kernels/levels.h"
#include "kernels/pooling.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kLongestSum = 1 << 16;  // of levels, that a float is sure to hold

// A layout is checked in the same way for elements of any type.
template <class Element>
Images<Element> images_of(View view) {
  view.type = Type::float32_;
  const Output x = view.images();
  return {reinterpret_cast<Element*>(view.data),
          x.batch,
          x.height,
          x.width,
          x.channels,
          x.batch_stride,
          x.y_stride,
          x.x_stride};
}

// For `Vectors` vectors of `Bytes` channels, from `c` on.
template <int Bytes, int Vectors, class Level>
WG_INLINE void store_largest(const Images<const Level>& x, const Patch& patch, Index n, Index c,
                             Level* to) {
  typedef Level Levels __attribute__((vector_size(Bytes), aligned(1), may_alias));
  constexpr Level kLowest = std::is_signed_v<Level> ? INT8_MIN : 0;
  Levels best[Vectors];
  WG_UNROLL for (int i = 0; i < Vectors; ++i) best[i] = Levels{} + kLowest;
  patch.each(x, n, [&](const Level* pixel, std::int32_t) WG_LAMBDA {
    WG_UNROLL for (int i = 0; i < Vectors; ++i) {
      const Levels value = reinterpret_cast<const Levels*>(pixel + c)[i], old = best[i];
      best[i] = value > old ? value : old;
    }
  });
  WG_UNROLL for (int i = 0; i < Vectors; ++i) reinterpret_cast<Levels*>(to + c)[i] = best[i];
}

template <class Level>
void max_pool(const Images<const Level>& x, const Images<Level>& y, const Window& window) {
  constexpr int kBytes = min(4 * kLanes, 32);
  pool(x, y, window,
       [x](const Patch& patch, const Cursor& at, Range channels, Level* to) WG_LAMBDA {
         Index c = channels.begin;
         for (; c + 2 * kBytes <= channels.end; c += 2 * kBytes)
           store_largest<kBytes, 2>(x, patch, at.n, c, to);
         if (channels.size() >= 16)  // the last vector may overlap the one before it
           for (; c < channels.end; c += 16)
             store_largest<16, 1>(x, patch, at.n, min(c, channels.end - 16), to);
         for (; c < channels.end; ++c) store_largest<1, 1>(x, patch, at.n, c, to);
       });
}

// Calls finish(the output's channel, the mean of the steps from zero, how many channels are left).
template <class Level, class Result, class Finish>
void average_pool(const Images<const Level>& x, std::int32_t zero_point, const Images<Result>& y,
                  const Window& window, const Divisors& divisors, const Finish& finish) {
  pool(x, y, window,
       [=](const Patch& patch, const Cursor& at, Range channels, Result* to) WG_LAMBDA {
         const Index taps = patch.rows.size() * patch.columns.size();
         const double divisor = double(divisors.rows.at(at.y)) * divisors.columns.at(at.x);
         const auto strip = [&](auto width, Index c, Index count) WG_LAMBDA {
           constexpr int vectors = decltype(width)::value;
           IntVec sums[vectors];
           WG_UNROLL for (IntVec& sum : sums) sum = IntVec{} - zero_point * std::int32_t(taps);
           patch.each(x, at.n, [&](const Level* pixel, std::int32_t) WG_LAMBDA {
             WG_UNROLL for (int i = 0; i < vectors; ++i) sums[i] +=
                 load_levels(pixel + c + i * kLanes, count);
           });
           WG_UNROLL for (int i = 0; i < vectors; ++i)
               finish(to + c + i * kLanes, as_floats(sums[i]) / float(divisor), count);
         };
         const auto long_strip = [&](Index c, Index count) WG_LAMBDA {
           WideVec total{};
           IntVec sum{};
           patch.each(x, at.n, [&](const Level* pixel, std::int32_t number) WG_LAMBDA {
             if (number % kLongestSum == 0) total += widen(as_floats(sum)), sum = IntVec{};
             sum += load_levels(pixel + c, count) - zero_point;
           });
           const WideVec mean = (total + widen(as_floats(sum))) / divisor;
           finish(to + c, __builtin_convertvector(mean, Vec), count);
         };
         if (taps <= kLongestSum && divisor <= kLongestSum) return for_each_strip(channels, strip);
         for (Index c = channels.begin; c < channels.end; c += kLanes)
           long_strip(c, channels.end - c);
       });
}

}  // namespace

WG_KERNEL(max_pool_levels) {
  const View x = arguments.operand(), y = arguments.result();
  const Window window = arguments.window();
  require(x.type == y.type, "an array has the wrong dtype");
  with_level_type(x.type, [&](auto level) {
    using Level = decltype(level);
    max_pool(images_of<const Level>(x), images_of<Level>(y), window);
  });
}

// The result has floats, or levels with a quantisation of their own.
WG_KERNEL(average_pool_levels) {
  const View x = arguments.operand(), y = arguments.result();
  const Window window = arguments.window();
  const Divisors divisors(arguments, window);
  const Quantization from(arguments, x.type);
  with_level_type(x.type, [&](auto level) {
    const auto pool_into = [&](const auto& result, const auto& finish) {
      average_pool(images_of<const decltype(level)>(x), from.zero_point, result, window, divisors,
                   finish);
    };
    if (y.type == Type::float32_)
      return pool_into(y.images(), [=](float* to, Vec mean, Index count)
                                       WG_LAMBDA { store(to, mean * from.scale, count); });
    const Quantization own(arguments, y.type);
    with_level_type(y.type, [&](auto result) {
      pool_into(images_of<decltype(result)>(y), [=](auto* to, Vec mean, Index count) WG_LAMBDA {
        store_levels(to, quantized(mean * from.scale, splat(own.scale), IntVec{} + own.zero_point),
                     count);
      });
    });
  });
}

}  // namespace wingrad::WG_ISA
