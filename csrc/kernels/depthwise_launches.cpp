// The launches of depthwise convolution and of narrow groups.
#include "kernels/depthwise.h"
#include "kernels/paired.h"

namespace wingrad::WG_ISA {
namespace {

// All that comes before the weights.
Depthwise read_depthwise(Arguments& arguments) {
  const Depthwise conv{arguments.images(), nullptr, arguments.result().images(),
                       arguments.window(), {},      {}};
  require(conv.x.batch == conv.y.batch, "the batch sizes differ");
  return conv;
}

const float* read_weights(Arguments& arguments, const Depthwise& conv) {
  const Index taps = conv.window.kernel.y * conv.window.kernel.x;
  return arguments.floats(checked_product(taps, conv.groups.inputs * conv.y.channels));
}

}  // namespace

// From [output channel][input channel of its group][y][x], as `Depthwise` has them.
WG_KERNEL(pack_diagonals) {
  const Strided weights = arguments.operand().strided();
  const Index outputs = weights.shape[0], width = weights.shape[1], *stride = weights.stride;
  const Index count = arguments.integer(1, outputs), taps = weights.shape[2] * weights.shape[3];
  Groups::narrow(count * width, outputs, count);
  float* packed = arguments.result().floats(checked_product(taps, width * outputs));
  parallel_ranges(width * taps, 4 * outputs, 1, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index tap = row % taps;
      const float* from =
          weights.data + tap / weights.shape[3] * stride[2] + tap % weights.shape[3] * stride[3];
      for (Index input = 0; input < width; ++input) {
        const Index output = (input + row / taps + 1) % width;
        for (Index run = 0; run < outputs; run += width)
          packed[row * outputs + run + input] =
              from[(run + output) * stride[0] + input * stride[1]];
      }
    }
  });
}

WG_KERNEL(convolve_depthwise) {
  Depthwise conv = read_depthwise(arguments);
  conv.groups = Groups::narrow(conv.x.channels, conv.y.channels, arguments.integer(1, INT32_MAX));
  conv.weights = read_weights(arguments, conv);
  const EpilogueRecord record(arguments, conv.y);
  conv.epilogue = record.epilogue;
  depthwise_convolution(conv);
}

// With an expansion before it, or the sums of its result after it, or both.
WG_KERNEL(convolve_depthwise_block) {
  Depthwise conv = read_depthwise(arguments);
  const Output& y = conv.y;
  conv.weights = read_weights(arguments, conv);
  const EpilogueRecord record(arguments, y);
  conv.epilogue = record.epilogue;
  if (!arguments.skips_absent()) conv.sums = arguments.result().floats(y.batch * y.channels);
  const float* weights =
      arguments.floats_if_any(checked_product(round_up(y.channels, kLanes), conv.x.channels));
  if (!weights) {
    require(conv.x.channels == y.channels, "the channels differ");
    return depthwise_convolution(conv);
  }
  const EpilogueRecord first(arguments, y);
  const float* surveys = arguments.floats_if_any(Surveys<float>::size(conv.x.channels, y.channels));
  const Expansion expansion{weights, first.epilogue, surveys};
  const Epilogue& own = expansion.epilogue;
  require(own.bias && !own.residual.data && !own.gate.data &&
              (!own.rest || own.rest->formula.inputs() == 1),
          "an expansion has a bias, and an activation of one input");
  conv.expansion = &expansion;
  depthwise_convolution(conv);
}

}  // namespace wingrad::WG_ISA
