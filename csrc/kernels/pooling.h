// The walk over a pool's windows, for elements of any type.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

constexpr int kStripVectors = 4;  // so many channels share a walk over a window

// Calls strip(vectors as a constant, first channel, the channels that are left or a vector's).
template <class Strip>
WG_INLINE void for_each_strip(Range channels, const Strip& strip) {
  Index c = channels.begin;
  for (; c + kStripVectors * kLanes <= channels.end; c += kStripVectors * kLanes)
    strip(std::integral_constant<int, kStripVectors>(), c, kLanes);
  for (; c + 2 * kLanes <= channels.end; c += 2 * kLanes)
    strip(std::integral_constant<int, 2>(), c, kLanes);
  for (; c < channels.end; c += kLanes)
    strip(std::integral_constant<int, 1>(), c, channels.end - c);
}

// The part of one output's window that lies inside the input.
struct Patch {
  Index top, left;
  Range rows, columns;
  Pair dilation;

  template <class Element>
  WG_INLINE Patch(const Images<Element>& input, const Window& window, Index y, Index x)
      : top(y * window.stride.y - window.padding.y),
        left(x * window.stride.x - window.padding.x),
        rows(taps_inside(top, window.kernel.y, window.dilation.y, input.height)),
        columns(taps_inside(left, window.kernel.x, window.dilation.x, input.width)),
        dilation(window.dilation) {}

  // Calls visit(pixel, its number in the patch).
  template <class Element, class Visit>
  WG_INLINE void each(const Images<Element>& image, Index n, const Visit& visit) const {
    std::int32_t number = 0;
    for (Index row = rows.begin; row < rows.end; ++row)
      for (Index column = columns.begin; column < columns.end; ++column)
        visit(image.pixel(n, top + row * dilation.y, left + column * dilation.x), number++);
  }
};

template <class From, class To>
void require_same_planes(const Images<From>& x, const Images<To>& y) {
  require(x.batch == y.batch && x.channels == y.channels, "the batch sizes or the channels differ");
}

// Calls reduce(patch, output position, channels, the output's first channel). With few outputs, as
// in a global pool, the threads share the channels.
template <class From, class To, class Reduce>
void pool(const Images<From>& x, const Images<To>& y, const Window& window, const Reduce& reduce) {
  require_same_planes(x, y);
  const Index unit = kStripVectors * kLanes, pixels = y.pixels();
  const Index slices = min(ceil_div(thread_count(), pixels), ceil_div(y.channels, unit));
  const Index work = y.channels / slices * window.kernel.y * window.kernel.x;
  parallel_ranges(slices * pixels, work, 1, [=](Range tasks) {
    for (Index slice = tasks.begin / pixels; slice * pixels < tasks.end; ++slice) {
      const Range channels = share(y.channels, slices, slice, unit);
      const Range own{max(tasks.begin - slice * pixels, 0),
                      min(tasks.end - slice * pixels, pixels)};
      Cursor at(own.begin, y.height, y.width);
      for (Index pixel = own.begin; pixel < own.end; ++pixel, at.advance())
        reduce(Patch(x, window, at.y, at.x), at, channels, y.pixel(at.n, at.y, at.x));
    }
  });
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

}  // namespace wingrad::WG_ISA
