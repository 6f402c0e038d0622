// A long sum is taken in chunks, which keeps its operands in cache and its rounding error low.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

constexpr Index kChunkDepth = 256;

// Several short segments of a row of A, or a part of a long one.
struct Chunk {
  Index number;
  Range segments;
  Index offset, length;  // within each segment
  Index start;           // the terms before it

  Index depth() const { return segments.size() * length; }
};

// Cuts `count` segments of `length` terms into chunks that are nearly equal.
class Chunks {
 public:
  Chunks(Index count, Index length)
      : count_(count),
        length_(length),
        segments_(ceil_div(count, ceil_div(count, max(1, kChunkDepth / length)))),
        part_(min(length, round_up(ceil_div(length, ceil_div(length, kChunkDepth)), kLine))),
        parts_(ceil_div(length, part_)) {}

  Index size() const { return ceil_div(count_, segments_) * parts_; }

  Chunk operator[](Index number) const {
    const Index first = number / parts_ * segments_, offset = number % parts_ * part_;
    return {number, Range{first, min(count_, first + segments_)}, offset,
            min(part_, length_ - offset), first * length_ + offset};
  }

 private:
  Index count_, length_, segments_, part_, parts_;
};

}  // namespace wingrad::WG_ISA
