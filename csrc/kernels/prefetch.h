// Prefetching of image rows under cover of the matrix products.
//
// A transform does little arithmetic and would wait for memory; a product does much and leaves the
// memory idle. So the products fetch the pixels that the next transforms will touch.
#pragma once

#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

class Prefetches {
 public:
  // With more, the products dwarf the transforms and need the cache for themselves.
  static constexpr Index kMostChannels = 256;

  // Lists the pixels under a range of tiles. Tile (y, x) covers `size` pixels from (y, x) * step -
  // padding.
  template <class Float>
  void add(const Images<Float>& image, Cursor at, Index tiles, Pair step, Pair size, Pair padding) {
    // The gaps in a phase or in half of the channels are fetched too; wider ones are not worth it.
    if (!image.data || image.x_stride < image.channels || image.x_stride > 2 * image.channels)
      return;
    while (tiles > 0 && at.n < image.batch) {
      const Index across = min(tiles, at.width - at.x), top = at.y * step.y - padding.y;
      const Index left = max(0, at.x * step.x - padding.x);
      const Index right = min(image.width, (at.x + across - 1) * step.x - padding.x + size.x);
      for (Index y = max(0, top); y < min(image.height, top + size.y) && left < right; ++y)
        add(address(image.pixel(at.n, y, left)), (right - left) * image.x_stride * sizeof(float));
      tiles -= across;
      at.x += across - 1;
      at.advance();
    }
  }

  // The next piece of the list, for a product of `steps` steps.
  Lookahead take(Index steps, Index lines = 1) {
    if (taken_ == count_) return Lookahead();
    Run& run = runs_[taken_];
    const Index floats =
        min(Index(run.end - run.begin) / Index(sizeof(float)), steps * lines * kLine);
    const Lookahead piece(run.begin, floats, steps, lines);
    run.begin += floats * sizeof(float);
    taken_ += run.begin == run.end;
    return piece;
  }

 private:
  struct Run {
    Address begin, end;
  };

  void add(Address begin, Address bytes) {
    Run* last = count_ ? &runs_[count_ - 1] : nullptr;
    if (last && begin >= last->begin && begin <= last->end)
      last->end = begin + bytes > last->end ? begin + bytes : last->end;
    else if (count_ < kMostRuns)
      runs_[count_++] = {begin, begin + bytes};
  }

  static constexpr int kMostRuns = 192;
  Run runs_[kMostRuns];
  int count_ = 0, taken_ = 0;
};

// Some channels of the pixels under a range of outputs, at most one pixel for each product.
class PixelPrefetches {
 public:
  PixelPrefetches(const Input& image, Cursor at, Index pixels, Pair stride, Range channels)
      : image_(image), at_(at), left_(pixels), stride_(stride), channels_(channels) {}

  Lookahead take(Index steps, Index lines = 1) {
    if (left_ <= 0) return Lookahead();
    const Index pixel = image_.offset(at_.n, at_.y * stride_.y, at_.x * stride_.x);
    const Index floats = min(channels_.size() - taken_, steps * lines * kLine);
    const Address start = address(image_.data, pixel + channels_.begin + taken_);
    if ((taken_ += floats) == channels_.size()) taken_ = 0, --left_, at_.advance();
    return Lookahead(start, floats, steps, lines);
  }

 private:
  const Input image_;
  Cursor at_;
  Index left_, taken_ = 0;
  const Pair stride_;
  const Range channels_;
};

}  // namespace wingrad::WG_ISA
