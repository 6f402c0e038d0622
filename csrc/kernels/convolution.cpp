// The launches of a convolution: packing its weights, and the choices that depend on values.
//
// A tile's results stand only where they pass the test in windows.h, and only if packing has found
// the weights fit for tiles. `fill_in` computes the rest directly.
#include "kernels/convolution.h"

#include "kernels/paired.h"
#include "kernels/tile.h"

namespace wingrad::WG_ISA {
namespace {

// What tiles have left to `fill_in`: one of these, and then a flag for each group's pixels.
enum Doubt : std::uint8_t { kNoPixel, kSomePixels, kAllPixels };

// The first line of weights that are packed for tiles, and of those that are packed on demand.
constexpr Index kHeader = kLine;
enum State : std::int32_t { kUnpacked, kBeingPacked, kPacked };

int read_tile(Arguments& arguments) {
#define WG_COUNT(number, H, W) +1
  return int(arguments.integer(kDirect, -1 WG_FOR_EACH_TILE(WG_COUNT)));
}

// From (outputs, inputs, height, width), with or without a depth before the height.
Filters read_filters(Arguments& arguments) {
  const View view = arguments.operand();
  require((view.rank == 4 || view.rank == 5) && view.type == Type::float32_ && view.size > 0,
          "weights must be floats along four or five axes");
  const bool is_deep = view.rank == 5;
  const Index *shape = view.shape, *stride = view.stride, y = 2 + is_deep;
  return {reinterpret_cast<const float*>(view.data),
          shape[0],
          shape[1],
          is_deep ? shape[2] : 1,
          {shape[y], shape[y + 1]},
          stride[0],
          stride[1],
          is_deep ? stride[2] : 0,
          {stride[y], stride[y + 1]}};
}

Depth read_depth(Arguments& arguments, const Input& x, const Input& y) {
  const auto number = [&](Index least) { return arguments.integer(least, INT32_MAX / 2); };
  Depth depth;
  if (!arguments.skips_absent())
    depth = {number(1), number(1), number(1), number(1), number(INT32_MIN / 2), number(1)};
  require(x.batch % depth.inputs == 0 && y.batch % depth.outputs == 0 &&
              x.batch / depth.inputs == y.batch / depth.outputs,
          "the batch sizes differ");
  return depth;
}

Pair read_solid(Arguments& arguments, Pair kernel) {
  return {arguments.integer(1, kernel.y), arguments.integer(1, kernel.x)};
}

// The sizes of a weight, from which follow those of its packed forms.
struct WeightShape {
  Index outputs, inputs, groups, depth;  // the inputs are one group's
  Pair kernel;

  WeightShape(const Filters& weights, Index groups)
      : outputs(weights.outputs),
        inputs(weights.inputs),
        groups(groups),
        depth(weights.depth),
        kernel(weights.kernel) {
    require(outputs % groups == 0, "groups must divide the channels");
  }
  explicit WeightShape(const Convolution& conv)
      : outputs(conv.y.channels),
        inputs(conv.x.channels / conv.groups),
        groups(conv.groups),
        depth(conv.depth.kernel),
        kernel(conv.window.kernel) {}

  Index pieces(Pair size) const {
    return checked_product(depth, ceil_div(kernel.y, size.y) * ceil_div(kernel.x, size.x));
  }

  // A matrix for each tap, or for each point of a tile and each piece.
  Index packed_size(int tile) const {
    const Index matrices = tile == kDirect
                               ? pieces({1, 1})
                               : checked_product(pieces(kernel_of(tile)), points_of(tile));
    return checked_product(groups * round_up(outputs / groups, kLanes) * inputs, matrices);
  }
};

Index read_groups(Arguments& arguments, const Input& x, const Input& y) {
  const Index groups = arguments.integer(1, INT32_MAX);
  require(x.channels % groups == 0 && y.channels % groups == 0, "groups must divide the channels");
  return groups;
}

// All but the weights and the epilogue.
Convolution read_convolution(Arguments& arguments) {
  Convolution conv{arguments.images(), nullptr, arguments.result().images(),
                   arguments.window(), 1,       {}};
  conv.groups = read_groups(arguments, conv.x, conv.y.read_only());
  conv.depth = read_depth(arguments, conv.x, conv.y.read_only());
  return conv;
}

Index direct_size(const Convolution& conv) { return WeightShape(conv).packed_size(kDirect); }

void require_unit_strides(const Window& window) {
  require(window.stride.y * window.stride.x == 1, "Winograd needs a stride of 1");
}

// [the threshold, or 0 if they are unfit][the scales of the input channels][the weights]
struct TileWeights {
  float *threshold, *scales, *trusted_scales, *values;

  // With kDirect in place of a tile, they are to be transformed late.
  TileWeights(const View& view, const WeightShape& shape, int tile) {
    require(tile != kDirect || shape.groups * shape.depth == 1, "a late transform takes one piece");
    const Index size = shape.packed_size(tile);
    const Index count =
        shape.groups * shape.inputs * (tile == kDirect ? 1 : shape.pieces(kernel_of(tile)));
    const Index start = kHeader + round_up(2 * count, kLine);
    threshold = view.floats(start + size), values = threshold + start;
    scales = threshold + kHeader, trusted_scales = scales + count;
  }
};

std::uint8_t* doubts_of(const View& view, const Convolution& conv) {
  return static_cast<std::uint8_t*>(view.adjacent(Type::uint8_, 1 + conv.groups * conv.y.pixels()));
}

void note(const Survey& survey, Index most_zeros, float* findings) {
  if (survey.zeros > most_zeros) findings[kMasked] = 1;
  if (!survey.is_finite) findings[kNotFinite] = 1;
}

void convolve_directly(Convolution conv, Range groups, Pixels pixels, const float* findings) {
  conv.skips_padding = !findings[kNotFinite];
  direct_convolution(conv, groups, pixels, may_skip_zeros(findings));
}

void convolve_doubtful(const Convolution& conv, const std::uint8_t* doubts, const float* findings) {
  const Index all = conv.y.pixels();
  if (*doubts == kAllPixels)
    return convolve_directly(conv, {0, conv.groups}, {nullptr, all}, findings);
  const Buffer memory(2 * all);
  auto* numbers = reinterpret_cast<std::int64_t*>(memory.data);
  for (Index group = 0; group < conv.groups; ++group) {
    Index count = 0;
    for (Index pixel = 0; pixel < all; ++pixel)
      if (doubts[1 + group * all + pixel]) numbers[count++] = pixel;
    if (count) convolve_directly(conv, {group, group + 1}, {numbers, count}, findings);
  }
}

}  // namespace

WG_KERNEL(pack_directly) {
  const Filters weights = read_filters(arguments);
  const Index groups = arguments.integer(1, weights.outputs);
  float* to = arguments.result().floats(WeightShape(weights, groups).packed_size(kDirect));
  float* findings = arguments.result().floats(kFindings);
  const Index most_zeros = arguments.integer();
  note(pack_weights(weights, groups, kDirect, weights.kernel, to, nullptr), most_zeros, findings);
}

// The limits are locality.py's.
WG_KERNEL(pack_for_tiles) {
  const Filters weights = read_filters(arguments);
  const Index groups = arguments.integer(1, weights.outputs);
  const int tile = read_tile(arguments);
  const Pair solid = read_solid(arguments, weights.kernel);
  const TileWeights to(arguments.result(), WeightShape(weights, groups), tile);
  float* findings = arguments.result().floats(kFindings);
  const Index most_zeros = arguments.integer();
  const double least_threshold = arguments.real(), usual_contrast = arguments.real(),
               most_contrast = arguments.real();
  const Survey survey = pack_weights(weights, groups, tile, solid, to.values, to.scales);
  note(survey, most_zeros, findings);
  const double excess = survey.contrast > usual_contrast ? survey.contrast / usual_contrast : 1;
  *to.threshold = survey.contrast > most_contrast ? 0 : float(least_threshold * excess);
}

WG_KERNEL(convolve) {
  Convolution conv = read_convolution(arguments);
  conv.weights = arguments.floats(direct_size(conv));
  const float* findings = arguments.floats(kFindings);
  const Index depth = conv.depth.kernel * conv.window.kernel.y * conv.window.kernel.x *
                      (conv.x.channels / conv.groups);
  conv.surveys = arguments.floats_if_any(
      conv.groups * Surveys<float>::size(depth, conv.y.channels / conv.groups));
  const EpilogueRecord record(arguments, conv.y);
  conv.epilogue = record.epilogue;
  convolve_directly(conv, {0, conv.groups}, {nullptr, conv.y.pixels()}, findings);
}

WG_KERNEL(convolve_tiles) {
  Convolution conv = read_convolution(arguments);
  const Pair kernel = conv.window.kernel;
  const int tile = read_tile(arguments);
  require(tile != kDirect, "there is no such tile");
  require_unit_strides(conv.window);
  const bool is_late = arguments.flag();
  const Pair taps = kernel_of(tile), solid = read_solid(arguments, kernel);
  require(!is_late || (kernel.y == taps.y && kernel.x == taps.x && conv.depth.is_flat()),
          "a late transform takes one piece");
  const TileWeights weights(arguments.operand(), WeightShape(conv), is_late ? kDirect : tile);
  const float* findings = arguments.floats(kFindings);
  std::uint8_t* doubts = doubts_of(arguments.result(), conv);
  const EpilogueRecord record(arguments, conv.y);
  conv.weights = weights.values, conv.epilogue = record.epilogue;

  *doubts = kAllPixels;
  if (findings[kMasked] || !*weights.threshold) return;
  std::memset(doubts, 0, 1 + conv.groups * conv.y.pixels());
  const Pieces pieces(conv.depth.kernel, kernel, solid, taps);
  const Tiling tiling{tile,
                      is_late,
                      pieces,
                      weights.scales,
                      weights.trusted_scales,
                      *weights.threshold,
                      reinterpret_cast<bool*>(doubts + 1)};
  if (winograd_convolution(conv, tiling)) *doubts = kSomePixels;
}

// Most weights are never needed in direct form, so they are packed for it here, into memory that
// has not been touched till then. Another run may be doing that, and this one does not wait.
WG_KERNEL(fill_in) {
  Convolution conv = read_convolution(arguments);
  const Filters weights = read_filters(arguments);
  const Pair kernel = conv.window.kernel;
  require(weights.outputs == conv.y.channels && weights.inputs == conv.x.channels / conv.groups &&
              weights.depth == conv.depth.kernel && weights.kernel.y == kernel.y &&
              weights.kernel.x == kernel.x,
          "the weights do not fit");
  float* const kept = arguments.result().floats(kHeader + direct_size(conv));
  const float* findings = arguments.floats(kFindings);
  const std::uint8_t* doubts = doubts_of(arguments.operand(), conv);
  const EpilogueRecord record(arguments, conv.y);

  auto* const state = reinterpret_cast<std::int32_t*>(kept);
  std::int32_t found = kUnpacked;
  __atomic_compare_exchange_n(state, &found, kBeingPacked, false, __ATOMIC_ACQUIRE,
                              __ATOMIC_ACQUIRE);
  const Buffer own(found == kBeingPacked ? direct_size(conv) : 0);
  float* const values = found == kBeingPacked ? own.data : kept + kHeader;
  if (found != kPacked) pack_weights(weights, conv.groups, kDirect, kernel, values, nullptr);
  if (found == kUnpacked) __atomic_store_n(state, kPacked, __ATOMIC_RELEASE);
  conv.weights = values, conv.epilogue = record.epilogue;
  conv.may_round = false;  // these pixels are to be as precise as the tiles beside them
  convolve_doubtful(conv, doubts, findings);
}

WG_KERNEL(weight_gradient) {
  const Input x = arguments.images(), grad = arguments.images();
  const Window window = arguments.window();
  const Index groups = read_groups(arguments, x, grad);
  const Depth depth = read_depth(arguments, x, grad);
  const int tile = read_tile(arguments);
  const Index size =
      checked_product(grad.channels * (x.channels / groups),
                      checked_product(depth.kernel, window.kernel.y * window.kernel.x));
  float* result = arguments.result().floats(size);
  const WeightGradient task{x,     grad,           result, window, groups, arguments.flag(),
                            depth, tile == kDirect};
  if (tile != kDirect) require_unit_strides(window);
  // A tile spreads a NaN to taps that it does not belong to.
  if (tile == kDirect || !winograd_weight_gradient(task, tile)) direct_weight_gradient(task);
}

}  // namespace wingrad::WG_ISA
