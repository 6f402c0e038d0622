// What every kernel file needs: the declarations, and the arithmetic of blocks.
#pragma once

#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "kernels/simd.h"
#include "runtime/arguments.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace wingrad::WG_ISA {

// Defines a kernel that Python launches by this name. It must begin its line: the build looks for
// it.
#define WG_KERNEL(name) void launch_##name(Arguments& arguments)

// Not the standard library's, whose out-of-line copies all instruction sets would share.
constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a > b ? a : b; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// The same number or pointer, which the compiler can no longer see through or hoist from a loop.
template <class Value>
WG_INLINE Value pinned(Value value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The same vector, which the compiler must now hold in a register. So it cannot load it again for
// each use, nor contract a product with a later sum, as only some processors could.
template <class Vector>
WG_INLINE Vector settled(Vector value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#else
  asm("" : "+w"(value));
#endif
  return value;
}

// An odd number of cache lines. Rows at this stride spread over all the cache's sets.
constexpr Index unaliased(Index floats) { return (ceil_div(floats, kLine) | 1) * kLine; }

struct Range {
  Index begin, end;
  constexpr Index size() const { return end - begin; }
  constexpr bool has(Index index) const { return index >= begin && index < end; }
};

// One of `parts` nearly equal ranges that cover `size`, with boundaries at multiples of `unit`.
constexpr Range share(Index size, Index parts, Index part, Index unit = 1) {
  const Index units = ceil_div(size, unit);
  return {min(size, units * part / parts * unit), min(size, units * (part + 1) / parts * unit)};
}

// Splits `size` items of about `floats_each` work over the threads, unless waking them costs more.
template <class Body>
WG_INLINE void parallel_ranges(Index size, Index floats_each, Index unit, const Body& body) {
  const Index worthwhile = size * floats_each / 8192;
  const Index parts = max(1, min(min(worthwhile, ceil_div(size, unit)), 4 * thread_count()));
  if (size > 0) parallel_for(parts, [&](Index part) { body(share(size, parts, part, unit)); });
}

// Calls body(std::integral_constant<int, value>), for a value from 1 to Largest.
template <int Largest, class Body>
WG_INLINE void with_constant(Index value, const Body& body) {
  if constexpr (Largest > 1)
    if (value < Largest) return with_constant<Largest - 1>(value, body);
  body(std::integral_constant<int, Largest>());
}

// Walks the cells of [batch][height][width] in order, without a division for each.
struct Cursor {
  Index n, y, x, height, width;

  Cursor(Index start, Index height, Index width)
      : n(start / width / height),
        y(start / width % height),
        x(start % width),
        height(height),
        width(width) {}

  WG_INLINE void advance() {
    if (++x < width) return;
    x = 0;
    if (++y < height) return;
    y = 0;
    ++n;
  }

  // Calls body(cells before it, its first cell, its length) for each row's share of `cells` cells.
  template <class Body>
  WG_INLINE void for_each_run(Index cells, const Body& body) const {
    Cursor at = *this;
    for (Index done = 0, length; done < cells; done += length) {
      length = min(cells - done, width - at.x);
      body(done, at, length);
      at.x += length - 1;
      at.advance();
    }
  }
};

// Some pixels of an output, by their numbers in [batch][height][width].
struct Pixels {
  const std::int64_t* numbers;  // null for the first `count`
  Index count;
};

// As Cursor::for_each_run, for a range of `pixels`.
template <class Body>
WG_INLINE void for_each_run(const Output& y, const Pixels& pixels, Range range, const Body& body) {
  if (!pixels.numbers)
    return Cursor(range.begin, y.height, y.width).for_each_run(range.size(), body);
  const std::int64_t* numbers = pixels.numbers + range.begin;
  for (Index done = 0, length; done < range.size(); done += length) {
    const Cursor at(numbers[done], y.height, y.width);
    const Index longest = min(range.size() - done, y.width - at.x);
    for (length = 1; length < longest && numbers[done + length] == numbers[done] + length;)
      ++length;
    body(done, at, length);
  }
}

// The taps of a window that fall inside an axis, when tap 0 is at `start`.
WG_INLINE Range taps_inside(Index start, Index taps, Index dilation, Index size) {
  Range inside{0, taps};
  if (start < 0) inside.begin = min(taps, ceil_div(-start, dilation));
  if (start + (taps - 1) * dilation >= size)
    inside.end = start < size ? ceil_div(size - start, dilation) : 0;
  return {inside.begin, max(inside.begin, inside.end)};
}

WG_INLINE bool is_adjacent_along(const Strided& view, int axis) {
  return view.stride[axis] == 1 || view.shape[axis] == 1;
}

template <class Float>
WG_INLINE void fill_pointers(Float** to, Index count, Float* first, Index step) {
  for (Index i = 0; i < count; ++i) to[i] = first + i * step;
}

WG_INLINE void copy_floats(const float* from, float* to, Index count) {
  for (Index i = 0; i < count; i += kLanes) store(to + i, load(from + i, count - i), count - i);
}

WG_INLINE void zero_floats(float* to, Index count) { std::memset(to, 0, count * sizeof(float)); }

// to[column][row] = from[row][column]. Rows of `to` are filled with zeros up to `padded_rows`.
void transpose_block(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                     Index columns, Index padded_rows);

// Partial sums in double precision, one set for each task of a reduction of `values` numbers.
class PartialSums {
 public:
  PartialSums(Index values, Index size)
      : parts(min(2 * thread_count(), 1 + values / 16384)),
        size_(size),
        memory_(checked_product(2 * parts, size)) {}

  double* cleared(Index part) const {
    return static_cast<double*>(std::memset(data() + part * size_, 0, size_ * sizeof(double)));
  }

  const double* totals() const {
    for (Index part = 1; part < parts; ++part)
      for (Index i = 0; i < size_; ++i) data()[i] += data()[part * size_ + i];
    return data();
  }

  const Index parts;

 private:
  double* data() const { return reinterpret_cast<double*>(memory_.data); }

  const Index size_;
  const Buffer memory_;
};

}  // namespace wingrad::WG_ISA
