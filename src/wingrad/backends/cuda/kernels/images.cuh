// Batches of images with any strides, and a window that slides over them. See images.py.
//
// An image has three axes; one of fewer has a size of 1 along the first ones. A weight is a batch
// of images too, with one for each output channel.
#include "common.cuh"

struct Point {
  Index z, y, x;
};

struct Element {
  Index image, channel;
  Point at;
};

template <class T>
struct Images {
  T* data;  // null for an optional operand that is absent
  Index batch, channels;
  Point size;
  Index batch_stride, channel_stride;
  Point stride;

  WG_INLINE Index pixels() const { return batch * size.z * size.y * size.x; }
  WG_INLINE Index count() const { return pixels() * channels; }

  WG_INLINE Element element(Index pixel, Index channel) const {
    const Index x = take_digit(pixel, size.x), y = take_digit(pixel, size.y);
    const Index z = size.z == 1 ? 0 : take_digit(pixel, size.z);
    return {pixel, channel, {z, y, x}};
  }

  // Channels change fastest, so a warp's accesses to channels-last memory coalesce.
  WG_INLINE Element element(Index item) const {
    const Index channel = take_digit(item, channels);
    return element(item, channel);
  }

  WG_INLINE Index place(Point at) const { return (at.z * size.y + at.y) * size.x + at.x; }

  WG_INLINE bool contains(Point at) const {
    return uint64(at.z) < uint64(size.z) && uint64(at.y) < uint64(size.y) &&
           uint64(at.x) < uint64(size.x);
  }

  WG_INLINE T& operator()(Index image, Index channel, Point at) const {
    return data[image * batch_stride + channel * channel_stride + at.z * stride.z +
                at.y * stride.y + at.x * stride.x];
  }
  WG_INLINE T& operator()(const Element& e) const { return (*this)(e.image, e.channel, e.at); }

  WG_INLINE Wide<T> padded(Index image, Index channel, Point at) const {
    return contains(at) ? widen((*this)(image, channel, at)) : Wide<T>(0);
  }
};

// Along one axis, the outputs whose window spans an input.
struct Span {
  Index first, last;

  WG_INLINE Span(Index padded_input, Index reach, Index stride, Index outputs) {
    const Index earliest = larger(padded_input - reach, Index(0));
    first = stride == 1 ? earliest : (earliest + stride - 1) / stride;
    last = smaller(stride == 1 ? padded_input : padded_input / stride, outputs - 1);
  }
};

// Output o meets input `o * stride - padding + tap * dilation`.
struct Window {
  Point kernel, stride, padding, dilation;

  WG_INLINE Index number(Point tap) const { return (tap.z * kernel.y + tap.y) * kernel.x + tap.x; }

  WG_INLINE Point input(Point output, Point tap) const {
    return {output.z * stride.z - padding.z + tap.z * dilation.z,
            output.y * stride.y - padding.y + tap.y * dilation.y,
            output.x * stride.x - padding.x + tap.x * dilation.x};
  }

  // Calls visit(tap, input) in row-major order. The input may lie in the padding.
  template <class Visit>
  WG_INLINE void for_each_tap(Point output, Visit visit) const {
    for (Index z = 0; z < kernel.z; ++z)
      for (Index y = 0; y < kernel.y; ++y)
        for (Index x = 0; x < kernel.x; ++x) visit(Point{z, y, x}, input(output, {z, y, x}));
  }

  // Calls visit(tap, output) for each output that reads `input`. Gradients gather this way, which
  // takes no atomic addition and so gives the same bits every time.
  template <class Visit>
  WG_INLINE void for_each_reader(Point input, Point outputs, Visit visit) const {
    const Point at{input.z + padding.z, input.y + padding.y, input.x + padding.x};
    const Span zs(at.z, (kernel.z - 1) * dilation.z, stride.z, outputs.z);
    const Span ys(at.y, (kernel.y - 1) * dilation.y, stride.y, outputs.y);
    const Span xs(at.x, (kernel.x - 1) * dilation.x, stride.x, outputs.x);
    const bool is_dilated = dilation.z * dilation.y * dilation.x > 1;
    for (Index z = zs.first; z <= zs.last; ++z)
      for (Index y = ys.first; y <= ys.last; ++y)
        for (Index x = xs.first; x <= xs.last; ++x) {
          Point tap{at.z - z * stride.z, at.y - y * stride.y, at.x - x * stride.x};
          if (is_dilated && (take_digit(tap.z, dilation.z) | take_digit(tap.y, dilation.y) |
                             take_digit(tap.x, dilation.x)))
            continue;
          visit(tap, Point{z, y, x});
        }
  }
};
