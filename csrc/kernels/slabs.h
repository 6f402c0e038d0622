// The depth of a Winograd convolution, in slabs of a few output slices.
//
// The input slices that a slab meets are transformed once, each into a place of its own. They lie
// so that each tap meets neighbouring places, and so takes one product for the whole slab.
#pragma once

#include "kernels/convolution.h"

namespace wingrad::WG_ISA {

// What a slab meets at one tap in depth. Its slices count from 0.
struct Reach {
  Range inside;        // the slices that meet the input, and not padding
  Index first_new;     // those before it meet what an earlier tap has met
  Index input, place;  // of what slice 0 meets
};

struct Slab {
  Range slices;  // of a sample's output
  const Reach* taps;
};

class Slabs {
 public:
  Slabs(const Depth& depth, Index most_slices)
      : depth_(depth),
        count_(ceil_div(depth.outputs, depth.kernel > 1 ? most_slices : 1)),
        thickness_(ceil_div(depth.outputs, count_)),
        memory_(checked_product(count_ * depth.kernel, sizeof(Reach) / sizeof(float))) {
    // Taps that lie `period` apart meet the same slices, `lag` outputs apart.
    Index period = 1;
    while (period < depth.kernel && period * depth.dilation % depth.stride) ++period;
    const Index lag = min(period * depth.dilation / depth.stride, thickness_);
    const Index length = thickness_ + (depth.kernel - 1) / period * lag;
    places_ = period * length;
    for (Index slab = 0; slab < count_; ++slab) {
      const Range own = share(depth.outputs, count_, slab);
      for (Index tap = 0; tap < depth.kernel; ++tap) {
        const Index input = own.begin * depth.stride - depth.padding + tap * depth.dilation;
        const Range inside = taps_inside(input, own.size(), depth.stride, depth.inputs);
        items()[slab * depth.kernel + tap] = {
            inside, tap < period ? inside.begin : max(inside.begin, own.size() - lag), input,
            tap % period * length + tap / period * lag};
      }
    }
  }

  Index count() const { return count_; }
  Index thickness() const { return thickness_; }  // of the thickest
  Index places() const { return places_; }
  Slab operator[](Index index) const {
    return {share(depth_.outputs, count_, index), items() + index * depth_.kernel};
  }

  // Calls body(a slice of a sample's input, its place) for each one that a slab meets.
  template <class Body>
  WG_INLINE void for_each_input(const Slab& slab, const Body& body) const {
    for (const Reach* tap = slab.taps; tap < slab.taps + depth_.kernel; ++tap)
      for (Index z = tap->first_new; z < tap->inside.end; ++z)
        body(tap->input + z * depth_.stride, tap->place + z);
  }

 private:
  Reach* items() const { return reinterpret_cast<Reach*>(memory_.data); }

  const Depth depth_;
  const Index count_, thickness_;
  const Buffer memory_;
  Index places_;
};

}  // namespace wingrad::WG_ISA
