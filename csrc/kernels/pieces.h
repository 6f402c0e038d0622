// A kernel as pieces of a tile's size: one for each tap in depth, and several along a long axis.
//
// Each piece meets a shifted copy of the input. The copies count as further input channels, so the
// pieces are summed in the transformed domain, and share one output transform.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

struct Piece {
  Index depth_tap;
  Pair first;  // its first tap in the kernel
  Pair taps;   // zeros fill the rest of the tile's
  Pair solid;  // those of its taps that are real for all channels
};

class Pieces {
 public:
  Pieces(Index depth, Pair kernel, Pair solid, Pair size)
      : down_(ceil_div(kernel.y, size.y)),
        across_(ceil_div(kernel.x, size.x)),
        count_(checked_product(depth, down_ * across_)),
        memory_(checked_product(count_, sizeof(Piece) / sizeof(float))) {
    for (Index i = 0; i < count_; ++i) {
      const Pair first{i / across_ % down_ * size.y, i % across_ * size.x};
      const auto share_of = [&](Pair whole) {
        return Pair{max(0, min(size.y, whole.y - first.y)), max(0, min(size.x, whole.x - first.x))};
      };
      items()[i] = {i / across_ / down_, first, share_of(kernel), share_of(solid)};
    }
  }

  Index count() const { return count_; }
  Index planar() const { return down_ * across_; }  // for each tap in depth
  const Piece& operator[](Index index) const { return items()[index]; }

 private:
  Piece* items() const { return reinterpret_cast<Piece*>(memory_.data); }

  const Index down_, across_, count_;
  const Buffer memory_;
};

}  // namespace wingrad::WG_ISA
