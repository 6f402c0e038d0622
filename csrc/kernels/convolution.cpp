// The launches of a convolution: packing its weights, and the choices that depend on values.
//
// A tile's results stand only where they pass the test in windows.h, and only if packing has found
// the weights fit for tiles. `fill_in` computes the rest directly.
#include "kernels/convolution.h"

#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

// What packing finds in all the parts of one weight, as flags.
enum Finding { kMasked, kNotFinite, kFindings };

// What tiles have left to `fill_in`: one of these, and then a flag for each pixel.
enum Doubt : std::uint8_t { kNoPixel, kSomePixels, kAllPixels };

// The first line of weights that are packed for tiles, and of those that are packed on demand.
constexpr Index kHeader = kLine;
enum State : std::int32_t { kUnpacked, kBeingPacked, kPacked };

int read_tile(Arguments& arguments, Pair kernel, Index groups) {
#define WG_COUNT(number, H, W) +1
  const int tile = int(arguments.integer(kDirect, -1 WG_FOR_EACH_TILE(WG_COUNT)));
  require(tile == kDirect || with_tile(tile,
                                       [&](auto chosen) {
                                         using T = decltype(chosen);
                                         return kernel.y == T::Height::taps &&
                                                kernel.x == T::Width::taps && groups == 1;
                                       }),
          "the tile does not fit the kernel");
  return tile;
}

Pair read_solid(Arguments& arguments, Pair kernel) {
  return {arguments.integer(1, kernel.y), arguments.integer(1, kernel.x)};
}

// A matrix for each tap, or for each point of a tile.
Index packed_size(Index outputs, Index inputs, Pair kernel, Index groups, int tile) {
  const Index matrices = tile == kDirect ? kernel.y * kernel.x : with_tile(tile, [](auto chosen) {
    return Index(decltype(chosen)::points);
  });
  return checked_product(groups * round_up(outputs / groups, kLanes) * inputs, matrices);
}

Index read_groups(Arguments& arguments, const Input& x, const Input& y) {
  const Index groups = arguments.integer(1, INT32_MAX);
  require(x.batch == y.batch, "the batch sizes differ");
  require(x.channels % groups == 0 && y.channels % groups == 0, "groups must divide the channels");
  return groups;
}

// All but the weights and the epilogue.
Convolution read_convolution(Arguments& arguments) {
  Convolution conv{arguments.images(), nullptr, arguments.result().images(),
                   arguments.window(), 1,       {}};
  conv.groups = read_groups(arguments, conv.x, conv.y.read_only());
  return conv;
}

Index direct_size(const Convolution& conv) {
  return packed_size(conv.y.channels, conv.x.channels / conv.groups, conv.window.kernel,
                     conv.groups, kDirect);
}

void require_unit_steps(const Window& window) {
  require(window.stride.y * window.stride.x == 1 && window.dilation.y * window.dilation.x == 1,
          "Winograd needs a stride and a dilation of 1");
}

// [the threshold, or 0 if they are unfit][the scales of the input channels][the weights]
struct TileWeights {
  float *threshold, *scales, *values;

  TileWeights(const View& view, Index inputs, Index size) {
    const Index start = kHeader + round_up(2 * inputs, kLine);
    threshold = view.floats(start + size), scales = threshold + kHeader, values = threshold + start;
  }
};

std::uint8_t* doubts_of(const View& view, const Output& y) {
  return static_cast<std::uint8_t*>(view.adjacent(Type::uint8_, 1 + y.pixels()));
}

void note(const Survey& survey, Index most_zeros, float* findings) {
  if (survey.zeros > most_zeros) findings[kMasked] = 1;
  if (!survey.is_finite) findings[kNotFinite] = 1;
}

// Skipping zeros orders a sum by all of its inputs, and masked ones would show in the last bits.
void convolve_directly(const Convolution& conv, Pixels pixels, const float* findings) {
  direct_convolution(conv, pixels, !findings[kMasked]);
}

void convolve_doubtful(const Convolution& conv, const std::uint8_t* doubts, const float* findings) {
  const Index all = conv.y.pixels();
  if (*doubts == kAllPixels) return convolve_directly(conv, {nullptr, all}, findings);
  const Buffer memory(2 * all);
  auto* numbers = reinterpret_cast<std::int64_t*>(memory.data);
  Index count = 0;
  for (Index pixel = 0; pixel < all; ++pixel)
    if (doubts[1 + pixel]) numbers[count++] = pixel;
  if (count) convolve_directly(conv, {numbers, count}, findings);
}

}  // namespace

WG_KERNEL(pack_directly) {
  const Strided weights = arguments.operand().strided();
  const Index outputs = weights.shape[0], groups = arguments.integer(1, outputs);
  const Pair kernel{weights.shape[2], weights.shape[3]};
  require(outputs % groups == 0, "groups must divide the channels");
  float* to =
      arguments.result().floats(packed_size(outputs, weights.shape[1], kernel, groups, kDirect));
  float* findings = arguments.result().floats(kFindings);
  const Index most_zeros = arguments.integer();
  note(pack_weights(weights, groups, kDirect, kernel, to, nullptr), most_zeros, findings);
}

// With kDirect in place of a tile, they are to be transformed late. The limits are locality.py's.
WG_KERNEL(pack_for_tiles) {
  const Strided weights = arguments.operand().strided();
  const Index outputs = weights.shape[0], inputs = weights.shape[1];
  const Pair kernel{weights.shape[2], weights.shape[3]};
  const int tile = read_tile(arguments, kernel, 1);
  const Pair solid = read_solid(arguments, kernel);
  const TileWeights to(arguments.result(), inputs, packed_size(outputs, inputs, kernel, 1, tile));
  float* findings = arguments.result().floats(kFindings);
  const Index most_zeros = arguments.integer();
  const double least_threshold = arguments.real(), usual_contrast = arguments.real(),
               most_contrast = arguments.real();
  const Survey survey = pack_weights(weights, 1, tile, solid, to.values, to.scales);
  note(survey, most_zeros, findings);
  const double excess = survey.contrast > usual_contrast ? survey.contrast / usual_contrast : 1;
  *to.threshold = survey.contrast > most_contrast ? 0 : float(least_threshold * excess);
}

WG_KERNEL(convolve) {
  Convolution conv = read_convolution(arguments);
  conv.weights = arguments.floats(direct_size(conv));
  const float* findings = arguments.floats(kFindings);
  conv.may_pair = arguments.flag() && !findings[kMasked];
  const EpilogueRecord record(arguments, conv.y);
  conv.epilogue = record.epilogue;
  convolve_directly(conv, {nullptr, conv.y.pixels()}, findings);
}

WG_KERNEL(convolve_tiles) {
  Convolution conv = read_convolution(arguments);
  const Pair kernel = conv.window.kernel;
  const Index inputs = conv.x.channels;
  const int tile = read_tile(arguments, kernel, conv.groups);
  require(tile != kDirect, "there is no such tile");
  require_unit_steps(conv.window);
  const bool is_late = arguments.flag();
  const Pair solid = read_solid(arguments, kernel);
  const TileWeights weights(
      arguments.operand(), inputs,
      packed_size(conv.y.channels, inputs, kernel, 1, is_late ? kDirect : tile));
  const float* findings = arguments.floats(kFindings);
  std::uint8_t* doubts = doubts_of(arguments.result(), conv.y);
  const EpilogueRecord record(arguments, conv.y);
  conv.weights = weights.values, conv.epilogue = record.epilogue;

  *doubts = kAllPixels;
  if (findings[kMasked] || !*weights.threshold) return;
  std::memset(doubts, 0, 1 + conv.y.pixels());
  const Tiling tiling{tile,
                      is_late,
                      solid,
                      weights.scales,
                      weights.scales + inputs,
                      *weights.threshold,
                      reinterpret_cast<bool*>(doubts + 1)};
  if (winograd_convolution(conv, tiling)) *doubts = kSomePixels;
}

// Most weights are never needed in direct form, so they are packed for it here, into memory that
// has not been touched till then. Another run may be doing that, and this one does not wait.
WG_KERNEL(fill_in) {
  Convolution conv = read_convolution(arguments);
  const Strided weights = arguments.operand().strided();
  const Pair kernel = conv.window.kernel;
  require(conv.groups == 1 && weights.shape[0] == conv.y.channels &&
              weights.shape[1] == conv.x.channels && weights.shape[2] == kernel.y &&
              weights.shape[3] == kernel.x,
          "the weights do not fit");
  float* const kept = arguments.result().floats(kHeader + direct_size(conv));
  const float* findings = arguments.floats(kFindings);
  const std::uint8_t* doubts = doubts_of(arguments.operand(), conv.y);
  const EpilogueRecord record(arguments, conv.y);

  auto* const state = reinterpret_cast<std::int32_t*>(kept);
  std::int32_t found = kUnpacked;
  __atomic_compare_exchange_n(state, &found, kBeingPacked, false, __ATOMIC_ACQUIRE,
                              __ATOMIC_ACQUIRE);
  const Buffer own(found == kBeingPacked ? direct_size(conv) : 0);
  float* const values = found == kBeingPacked ? own.data : kept + kHeader;
  if (found != kPacked) pack_weights(weights, 1, kDirect, kernel, values, nullptr);
  if (found == kUnpacked) __atomic_store_n(state, kPacked, __ATOMIC_RELEASE);
  conv.weights = values, conv.epilogue = record.epilogue;
  convolve_doubtful(conv, doubts, findings);
}

WG_KERNEL(weight_gradient) {
  const Input x = arguments.images(), grad = arguments.images();
  const Window window = arguments.window();
  const Index groups = read_groups(arguments, x, grad);
  const int tile = read_tile(arguments, window.kernel, groups);
  const Index size =
      checked_product(grad.channels * (x.channels / groups), window.kernel.y * window.kernel.x);
  float* result = arguments.result().floats(size);
  const WeightGradient task{x, grad, result, window, groups, arguments.flag()};
  if (tile != kDirect) require_unit_steps(window);
  // A tile spreads a NaN to taps that it does not belong to.
  if (tile == kDirect || !winograd_weight_gradient(task, tile)) direct_weight_gradient(task);
}

}  // namespace wingrad::WG_ISA
