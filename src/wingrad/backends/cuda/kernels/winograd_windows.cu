// Whether Winograd's algorithm may compute a tile. This is the test of csrc/kernels/windows.h.
#include "tile.cuh"

// Reads only until the window has shown enough terms, which ordinarily takes part of one pixel.
WG_INLINE bool window_suffices(const Images<float>& x, const float* trusted_scales, float cap,
                               bool must_be_blank, Index image, Point corner) {
  float sum = 0;
  for (Index tap = 0; tap < H::taps * W::taps; ++tap) {
    const Point at{0, corner.y + tap / W::taps, corner.x + tap % W::taps};
    if (!x.contains(at)) continue;
    for (Index channel = 0; channel < x.channels; ++channel) {
      const float value = x(image, channel, at);
      if (must_be_blank && value != 0) return false;
      sum += smaller(fabs(value) * trusted_scales[channel], cap);
      if (sum >= kLeastTerms * cap) return true;
    }
  }
  return must_be_blank;
}

// A thread for each window. `energies` are the sums of the squares of each tile's terms, and
// `doubtful` starts out false.
WG_KERNEL test_windows(Images<float> x, Point padding, Tiles tiles, Images<float> y,
                       const float* trusted_scales, const float* threshold, const float* energies,
                       bool* doubtful) {
  constexpr int kOutputs = H::outputs * W::outputs;
  WG_FOR_EACH(item, tiles.count * kOutputs) {
    const Element corner = tiles.corner(item, kOutputs);  // its channel counts the outputs
    const Point output{0, corner.at.y + corner.channel / W::outputs,
                       corner.at.x + corner.channel % W::outputs};
    const float energy = energies[item / kOutputs], cap = *threshold * sqrt(energy + kLeastEnergy);
    const bool must_be_blank = energy == 0;  // as the squares of tiny inputs are zero too
    if (!y.contains(output) && !must_be_blank) continue;
    const Point first{0, output.y - padding.y, output.x - padding.x};
    if (!is_finite(cap) ||
        !window_suffices(x, trusted_scales, cap, must_be_blank, corner.image, first))
      doubtful[item / kOutputs] = true;
  }
}
