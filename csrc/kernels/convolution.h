// What the algorithms of convolution take. convolution.cpp chooses among them by the data.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/survey.h"

namespace wingrad::WG_ISA {

constexpr int kDirect = -1;  // in place of an index into the list of Winograd tiles

struct Convolution {
  Input x;
  const float* weights;  // from pack_weights; for depthwise, [tap][channel]
  Output y;
  Window window;
  Index groups;
  Epilogue epilogue;
  bool may_pair = false;  // whether its products may use Winograd's inner product
};

// A Winograd convolution's tiles, and how to test their windows (windows.h).
struct Tiling {
  int tile;
  bool transforms_late;
  Pair solid;  // the first taps along each axis. Any further ones may be zeros that fill a kernel.
  const float *scales, *trusted_scales;  // of the input channels, from pack_weights
  float threshold;
  bool* doubtful;  // [batch][height][width]: set where the output is left unwritten
};

struct WeightGradient {
  Input x, y_grad;
  float* weight_grad;  // [output channel][tap][input channel of the group]
  Window window;
  Index groups;
  bool may_pair = false;
};

Survey pack_weights(const Strided& weights, Index groups, int tile, Pair solid, float* to,
                    float* scales);
void direct_convolution(const Convolution& conv, Pixels pixels, bool skips_zeros);
// Returns whether any pixel is doubtful.
bool winograd_convolution(const Convolution& conv, const Tiling& tiling);
void direct_weight_gradient(const WeightGradient& task);
// Returns whether all results were finite.
bool winograd_weight_gradient(const WeightGradient& task, int tile);

}  // namespace wingrad::WG_ISA
