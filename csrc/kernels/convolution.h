// What the algorithms of convolution take. convolution.cpp chooses among them by the data.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/pieces.h"
#include "kernels/prologue.h"
#include "kernels/survey.h"

namespace wingrad::WG_ISA {

constexpr int kDirect = -1;  // in place of an index into the list of Winograd tiles

// The third axis of a convolution. A batch of volumes is one of images: each sample's slices in
// turn.
struct Depth {
  Index inputs = 1, outputs = 1;  // slices in a sample
  Index kernel = 1, stride = 1, padding = 0, dilation = 1;

  bool is_flat() const { return inputs == 1 && outputs == 1 && kernel == 1 && padding == 0; }

  // The image of the input that image n of the output meets at a tap, or -1 for padding.
  WG_INLINE Index slice(Index n, Index tap) const {
    if (is_flat()) return n;
    const Index z = n % outputs * stride - padding + tap * dilation;
    return z >= 0 && z < inputs ? n / outputs * inputs + z : -1;
  }
};

struct Convolution {
  Input x;
  const float* weights;  // from pack_weights; for depthwise, [tap][channel]
  Output y;
  Window window;
  Index groups;
  Epilogue epilogue;
  const float* surveys = nullptr;  // from survey_panels, if its products may be paired
  Depth depth = {};
  bool skips_padding = false;  // taps that meet only padding may be left out: all are finite
  const Prologue* prologue = nullptr;  // only for a direct 1x1 convolution of all pixels
  bool may_round = true;               // to bfloat16, if the user has allowed that
};

// A Winograd convolution's tiles, and how to test their windows (windows.h).
struct Tiling {
  int tile;
  bool transforms_late;
  const Pieces& pieces;
  const float *scales, *trusted_scales;  // [group][piece][input channel], from pack_weights
  float threshold;
  bool* doubtful;  // [group][batch][height][width]: set where the output is left unwritten
};

struct WeightGradient {
  Input x, y_grad;
  float* weight_grad;  // [output channel][tap][input channel of the group]
  Window window;
  Index groups;
  bool may_pair = false;
  Depth depth = {};
  bool may_round = false;

  Index taps() const { return depth.kernel * window.kernel.y * window.kernel.x; }
};

// What packing finds in all the parts of one weight, as flags.
enum Finding { kMasked, kNotFinite, kFindings };

// Skipping zeros orders a sum by all of its inputs, and masked ones would show in the last bits.
inline bool may_skip_zeros(const float* findings) {
  return !findings[kMasked] && !findings[kNotFinite];
}

// Weights with any strides.
struct Filters {
  const float* data;
  Index outputs, inputs, depth;
  Pair kernel;
  Index output_stride, input_stride, depth_stride;
  Pair tap_stride;

  Index taps() const { return depth * kernel.y * kernel.x; }
};

// Only the first `solid` taps along each axis are sure to be real; zeros may fill the others.
Survey pack_weights(const Filters& weights, Index groups, int tile, Pair solid, float* to,
                    float* scales);
void direct_convolution(const Convolution& conv, Range groups, Pixels pixels, bool skips_zeros);
// Returns whether any pixel is doubtful.
bool winograd_convolution(const Convolution& conv, const Tiling& tiling);
void direct_weight_gradient(const WeightGradient& task);
// Returns whether all results were finite.
bool winograd_weight_gradient(const WeightGradient& task, int tile);

}  // namespace wingrad::WG_ISA
