// Bindings of convolution, its weight gradient and GEMM.
#include "bindings/arrays.h"

namespace wingrad {
namespace {

#include "winograd_transforms.h"

using Indices = Array<const std::int64_t, nb::ndim<1>, nb::c_contig>;
using Flags = Array<bool, nb::ndim<1>, nb::c_contig>;

struct TileShape {
  Pair taps;
  Index points;
};

#define WG_SHAPE(number, H, W) {{H::taps, W::taps}, H::points * W::points},
constexpr TileShape kTiles[] = {WG_FOR_EACH_TILE(WG_SHAPE)};

// How many matrices the weights make: one for each tap, or for each point of a Winograd tile.
Index matrices(Pair kernel, Index groups, int tile) {
  if (tile == kDirect) return kernel.y * kernel.x;
  require(tile >= 0 && tile < int(std::size(kTiles)), "there is no such tile");
  require(kernel.y == kTiles[tile].taps.y && kernel.x == kTiles[tile].taps.x && groups == 1,
          "the tile does not fit the kernel");
  return kTiles[tile].points;
}

Index product(std::initializer_list<Index> factors) {
  Index result = 1;
  for (const Index factor : factors)
    require(!__builtin_mul_overflow(result, factor, &result), "the size overflows");
  return result;
}

Index packed_size(const Kernels& kernels, Index outputs, Index inputs, Pair kernel, Index groups,
                  int tile) {
  require(groups > 0 && outputs % groups == 0, "groups must divide the channels");
  const Index vectors = (outputs / groups + kernels.lanes - 1) / kernels.lanes;
  return product({groups, vectors, kernels.lanes, inputs, matrices(kernel, groups, tile)});
}

void check_pair(const Input& x, Index batch, Index outputs, const Window& window, Index groups,
                int tile) {
  require(x.batch == batch, "the batch sizes differ");
  require(groups > 0 && x.channels % groups == 0 && outputs % groups == 0,
          "groups must divide the channels");
  matrices(window.kernel, groups, tile);
  require(tile == kDirect || (window.stride.y == 1 && window.stride.x == 1 &&
                              window.dilation.y == 1 && window.dilation.x == 1),
          "Winograd needs a stride and a dilation of 1");
}

Input images_like(const Output& y, const std::optional<Readable>& given, const char* rule,
                  std::array<int, 4> axes = {0, 1, 2, 3}) {
  const Input found = given ? images(*given, axes) : Input{};
  require(!given || same_shape(found, y), rule);
  return found;
}

Epilogue epilogue_of(const Output& y, const std::optional<Vector>& bias,
                     const std::optional<Readable>& residual,
                     const std::optional<ActivationArgument>& activation,
                     const std::optional<Readable>& gate, std::array<int, 4> axes = {0, 1, 2, 3}) {
  const Epilogue epilogue{
      data_of(bias, y.channels),
      images_like(y, residual, "the residual must have the output's shape", axes),
      activation_of(activation),
      images_like(y, gate, "the gate must have the output's shape", axes)};
  require(!gate || !activation, "a gate takes the place of an activation");
  return epilogue;
}

Pixels pixels_of(const Output& y, const std::optional<Indices>& given) {
  if (!given) return {nullptr, y.pixels()};
  const Pixels pixels{data_of(*given), Index(given->size())};
  require(pixels.count > 0, "an array must not be empty");
  for (Index i = 0; i < pixels.count; ++i)
    require(pixels.numbers[i] >= 0 && pixels.numbers[i] < y.pixels(), "there is no such pixel");
  return pixels;
}

Pair solid_of(const std::array<Index, 2>& given, Pair kernel) {
  require(given[0] > 0 && given[0] <= kernel.y && given[1] > 0 && given[1] <= kernel.x,
          "the solid taps must lie in the kernel");
  return {given[0], given[1]};
}

}  // namespace

void bind_products(nb::module_& module) {
  module.attr("DIRECT") = kDirect;

  define(
      module, "packed_size",
      [](const Readable& given, Index groups, int tile) {
        const auto weights = strided(given);
        return packed_size(active_kernels(), weights.shape[0], weights.shape[1],
                           {weights.shape[2], weights.shape[3]}, groups, tile);
      },
      "weights", "groups", "tile");

  define(
      module, "pack_weights",
      [](const Readable& given, Index groups, int tile, const WritableVector& packed,
         const std::array<Index, 2>& solid, const std::optional<WritableVector>& scales) {
        const Kernels& kernels = active_kernels();
        const auto weights = strided(given);
        require(is_contiguous_along(weights, 0) || is_contiguous_along(weights, 1),
                "one of the channel axes must be contiguous");
        require(!scales || groups == 1, "only weights of one group have scales");
        const Index outputs = weights.shape[0], inputs = weights.shape[1];
        const Pair kernel{weights.shape[2], weights.shape[3]};
        float* to = data_of(packed, packed_size(kernels, outputs, inputs, kernel, groups, tile));
        const Survey survey = kernels.pack_weights(weights, groups, tile, solid_of(solid, kernel),
                                                   to, data_of(scales, 2 * inputs));
        return std::tuple(survey.zeros, survey.contrast);
      },
      "weights", "groups", "tile", "packed", "solid", "scales");

  define(
      module, "convolve",
      [](const Readable& input, const Vector& packed, const Writable& output,
         const WindowArgument& given, Index groups, bool skips_zeros,
         const std::optional<Indices>& pixels, const std::optional<Vector>& bias,
         const std::optional<Readable>& residual,
         const std::optional<ActivationArgument>& activation, const std::optional<Readable>& gate) {
        const Kernels& kernels = active_kernels();
        const Input x = images(input);
        const Output y = images(output);
        const Window window = window_of(given);
        check_pair(x, y.batch, y.channels, window, groups, kDirect);
        const Index size =
            packed_size(kernels, y.channels, x.channels / groups, window.kernel, groups, kDirect);
        const Epilogue epilogue = epilogue_of(y, bias, residual, activation, gate);
        kernels.direct_convolution({x, data_of(packed, size), y, window, groups, epilogue},
                                   pixels_of(y, pixels), skips_zeros);
      },
      "x", "packed", "y", "window", "groups", "skips_zeros", "pixels", "bias", "residual",
      "activation", "gate");

  define(
      module, "convolve_tiles",
      [](const Readable& input, const Vector& packed, const Writable& output,
         const WindowArgument& given, int tile, bool transforms_late,
         const std::array<Index, 2>& solid, const Vector& both_scales, double threshold,
         const std::optional<Vector>& bias, const std::optional<Readable>& residual,
         const std::optional<ActivationArgument>& activation, const std::optional<Readable>& gate,
         const Flags& doubtful) {
        const Kernels& kernels = active_kernels();
        const Input x = images(input);
        const Output y = images(output);
        const Window window = window_of(given);
        require(tile != kDirect, "there is no such tile");
        check_pair(x, y.batch, y.channels, window, 1, tile);
        const Index size = packed_size(kernels, y.channels, x.channels, window.kernel, 1,
                                       transforms_late ? kDirect : tile);
        const Epilogue epilogue = epilogue_of(y, bias, residual, activation, gate);
        const float* scales = data_of(both_scales, 2 * x.channels);
        return kernels.winograd_convolution(
            {x, data_of(packed, size), y, window, 1, epilogue},
            {tile, transforms_late, solid_of(solid, window.kernel), scales, scales + x.channels,
             float(threshold), data_of(doubtful, product({y.batch, y.height, y.width}))});
      },
      "x", "packed", "y", "window", "tile", "transforms_late", "solid", "scales", "threshold",
      "bias", "residual", "activation", "gate", "doubtful");

  define(
      module, "convolve_depthwise",
      [](const Readable& input, const Vector& weights, const Writable& output,
         const WindowArgument& given, const std::optional<Vector>& bias,
         const std::optional<Readable>& residual,
         const std::optional<ActivationArgument>& activation, const std::optional<Readable>& gate) {
        const Input x = images(input);
        const Output y = images(output);
        const Window window = window_of(given);
        require(x.batch == y.batch && x.channels == y.channels,
                "the batch sizes or the channels differ");
        const float* taps =
            data_of(weights, product({window.kernel.y, window.kernel.x, x.channels}));
        active_kernels().depthwise_convolution(
            {x, taps, y, window, x.channels, epilogue_of(y, bias, residual, activation, gate)});
      },
      "x", "weights", "y", "window", "bias", "residual", "activation", "gate");

  define(
      module, "apply_epilogue",
      [](const std::optional<Readable>& x, const Writable& output,
         const std::optional<Vector>& bias, const std::optional<Readable>& residual,
         const std::optional<ActivationArgument>& activation, const std::optional<Readable>& gate) {
        const Output y = images(output);
        active_kernels().apply_epilogue(images_like(y, x, "the shapes differ"), y,
                                        epilogue_of(y, bias, residual, activation, gate));
      },
      "x", "y", "bias", "residual", "activation", "gate");

  define(
      module, "weight_gradient",
      [](const Readable& input, const Readable& output_grad, const WritableVector& result,
         const WindowArgument& given, Index groups, int tile) {
        const Input x = images(input), grad = images(output_grad);
        const Window window = window_of(given);
        check_pair(x, grad.batch, grad.channels, window, groups, tile);
        const Index size =
            product({grad.channels, window.kernel.y, window.kernel.x, x.channels / groups});
        const WeightGradient task{x, grad, data_of(result, size), window, groups};
        if (tile != kDirect) return active_kernels().winograd_weight_gradient(task, tile);
        active_kernels().direct_weight_gradient(task);
        return true;
      },
      "x", "y_grad", "weight_grad", "window", "groups", "tile");

  define(
      module, "depthwise_weight_gradient",
      [](const Readable& input, const Readable& output_grad, const WindowArgument& given,
         const Array<double, nb::ndim<2>, nb::c_contig>& sums) {
        const Input x = images(input), grad = images(output_grad);
        const Window window = window_of(given);
        require(x.batch == grad.batch && x.channels == grad.channels,
                "the batch sizes or the channels differ");
        const Index size = product({window.kernel.y, window.kernel.x, x.channels});
        active_kernels().depthwise_weight_gradient(x, grad, window, partial_sums(sums, size));
      },
      "x", "y_grad", "window", "partial_sums");

  define(
      module, "multiply_vector",
      [](const Vector& x, const Vector& matrix, const WritableVector& y) {
        const Index rows = x.size(), columns = y.size();
        const Rows given{data_of(matrix, product({rows, columns})), rows, columns, columns};
        active_kernels().multiply_vector(data_of(x, rows), given, data_of(y, columns));
      },
      "x", "matrix", "y");

  define(
      module, "gemm",
      [](const Readable& left, const Readable& right, const Writable& output,
         const std::optional<Vector>& bias, const std::optional<Readable>& residual,
         const std::optional<ActivationArgument>& activation, const std::optional<Readable>& gate) {
        constexpr std::array<int, 4> kColumnsAsChannels = {0, 3, 1, 2};
        const auto a = strided(left), b = strided(right);
        const Output c = images(output, kColumnsAsChannels);
        for (const auto& operand : {a, b}) {
          require(operand.shape[0] == c.batch && operand.shape[1] == c.height,
                  "the batch sizes differ");
          require(is_contiguous_along(operand, 2) || is_contiguous_along(operand, 3),
                  "rows or columns must be contiguous");
        }
        require(a.shape[2] == c.width && a.shape[3] == b.shape[2] && b.shape[3] == c.channels,
                "the matrices do not fit");
        active_kernels().gemm(
            {a, b, c, epilogue_of(c, bias, residual, activation, gate, kColumnsAsChannels)});
      },
      "a", "b", "c", "bias", "residual", "activation", "gate");
}

}  // namespace wingrad
