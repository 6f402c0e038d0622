// Copying the levels under some pixels' windows to the rows of A, as [height][width][channel].
#pragma once

#include "kernels/integer_convolution.h"

namespace wingrad::WG_ISA {

template <int Size>
struct OfSize {
  typedef Byte Type __attribute__((vector_size(Size)));
};

class Patches {
 public:
  Patches(const IntegerConvolution& conv, Range channels, Index depth)
      : x_(conv.x),
        window_(conv.window),
        first_channel_(channels.begin),
        length_(channels.size()),
        stride_(depth * sizeof(Word)),
        are_taps_adjacent_(window_.kernel.x == 1 || window_.dilation.x * x_.x_stride == length_),
        zero_(Bytes{} + Byte(conv.zero_point)) {}

  // It may write a vector past the last row.
  __attribute__((noinline)) void gather(Cursor first, Index pixels, Word* a) const {
    const Pair kernel = window_.kernel, dilation = window_.dilation, step = window_.stride;
    const Index reach = (kernel.x - 1) * dilation.x;
    first.for_each_run(pixels, [&](Index done, const Cursor& at, Index count) WG_LAMBDA {
      const Index top = at.y * step.y - window_.padding.y, left = at.x * step.x - window_.padding.x;
      const Range rows = taps_inside(top, kernel.y, dilation.y, x_.height);
      const Range inner =
          rows.size() == kernel.y ? taps_inside(left, count, step.x, x_.width - reach) : Range{};
      Byte* to = reinterpret_cast<Byte*>(a) + done * stride_;
      const auto at_edge = [&](Index i) {
        gather_one(at.n, top, rows, left + i * step.x, to + i * stride_);
      };
      for (Index i = 0; i < inner.begin; ++i) at_edge(i);
      if (inner.size())
        gather_inner(x_.pixel(at.n, top, left + inner.begin * step.x) + first_channel_,
                     to + inner.begin * stride_, inner.size());
      for (Index i = inner.end; i < count; ++i) at_edge(i);
    });
  }

 private:
  // Pixels whose windows lie within the image take each run of adjacent levels in turn.
  WG_INLINE void gather_inner(const Byte* corner, Byte* to, Index pixels) const {
    const Index taps = are_taps_adjacent_ ? window_.kernel.x : 1, bytes = taps * length_;
    const Index step = window_.stride.x * x_.x_stride;
    for (Index y = 0; y < window_.kernel.y; ++y)
      for (Index x = 0; x < window_.kernel.x; x += taps, to += bytes)
        copy_runs(corner + x_.offset(0, y * window_.dilation.y, x * window_.dilation.x), step, to,
                  bytes, pixels);
  }

  // In moves of the largest size that fits, of which the last may overlap the one before.
  template <int Size = kBytes>
  WG_INLINE void copy_runs(const Byte* from, Index step, Byte* to, Index bytes, Index runs) const {
    if constexpr (Size > 1)
      if (bytes < Size) return copy_runs<Size / 2>(from, step, to, bytes, runs);
    using Move = typename OfSize<Size>::Type;
    const Bytes flips = Bytes{} + x_.flip;
    const Move flip = read<Move>(&flips);
    const Index last = bytes - Size, stride = stride_;
    for (; runs > 0; --runs, from += step, to += stride) {
      write<Move>(to, read<Move>(from) ^ flip);
      if constexpr (Size == kBytes)
        for (Index i = Size; i < last; i += Size) write(to + i, read<Move>(from + i) ^ flip);
      write<Move>(to + last, read<Move>(from + last) ^ flip);
    }
  }

  // In whole vectors and from left to right, so what one writes too far is written again.
  void gather_one(Index n, Index top, Range rows, Index left, Byte* to) const {
    const LevelImages x = x_;
    const Pair kernel = window_.kernel, dilation = window_.dilation;
    const Range columns = taps_inside(left, kernel.x, dilation.x, x.width);
    const Index length = length_, taps = are_taps_adjacent_ ? columns.size() : 1;
    Index done = 0;
    const auto pad_until = [&](Index end) WG_LAMBDA {
      for (; done < end; done += kBytes) write(to + done, settled(zero_));
    };
    for (Index row = rows.begin; row < rows.end; ++row)
      for (Index column = columns.begin; column < columns.end; column += taps) {
        const Index place = (row * kernel.x + column) * length;
        const Byte* from =
            x.pixel(n, top + row * dilation.y, left + column * dilation.x) + first_channel_;
        pad_until(place);
        for (Index i = 0; i < taps * length; i += kBytes) write(to + place + i, x.bytes(from + i));
        done = place + taps * length;
      }
    pad_until(kernel.y * kernel.x * length);
  }

  const LevelImages x_;
  const Window window_;
  const Index first_channel_, length_, stride_;
  const bool are_taps_adjacent_;
  const Bytes zero_;
};

}  // namespace wingrad::WG_ISA
