#include "kernels/prologue.h"

#include "kernels/convolution.h"
#include "kernels/paired.h"

namespace wingrad::WG_ISA {

void Prologue::apply(const float** pixels, Cursor at, Index count, float* to) const {
  const Prologue own = *this;  // a local copy stays in registers across stores
  const Index channels = own.scale.channels, pixels_ahead = ceil_div(1024, channels);
  const auto each_vector = [&](const auto& transform) WG_LAMBDA {
    for (Index i = 0; i < count; ++i, at.advance(), to += unaliased(channels)) {
      const float *from = pixels[i], *scale = own.scale.row(at.n);
      const float* later = pixels[min(i + pixels_ahead, count - 1)];
      Index c = 0;
      for (; c + kLine <= channels; c += kLine) {
        prefetch(address(later, c));
        WG_UNROLL for (int lane = 0; lane < kLine; lane += kLanes)
            store(to + c + lane, transform(from, scale, c + lane, kLanes));
      }
      for (; c < channels; c += kLanes) store(to + c, transform(from, scale, c, channels - c));
      pixels[i] = to;
    }
  };
  if (!own.center)
    return each_vector([](const float* x, const float* scale, Index c, Index count)
                           WG_LAMBDA { return load(x + c, count) * load(scale + c, count); });
  each_vector([&](const float* x, const float* scale, Index c, Index count) WG_LAMBDA {
    const Vec deviation = load(x + c, count) - load(own.center + c, count);
    const Vec value = deviation * load(scale + c, count) + load(own.shift + c, count);
    return clamp(value, splat(own.lower), splat(own.upper));
  });
}

// The weights, their findings and their surveys are as `convolve` takes them.
WG_KERNEL(convolve_after_prologue) {
  const Input x = arguments.images();
  const Output y = arguments.result().images();
  require(x.batch == y.batch && x.height == y.height && x.width == y.width, "the sizes differ");
  const float* weights =
      arguments.floats(checked_product(round_up(y.channels, kLanes), x.channels));
  const float* findings = arguments.floats(kFindings);
  const float* surveys = arguments.floats_if_any(Surveys<float>::size(x.channels, y.channels));

  Prologue prologue{arguments.operand().rows()};
  require(prologue.scale.rows == x.batch && prologue.scale.channels == x.channels,
          "the scales do not fit");
  if ((prologue.center = arguments.floats_if_any(x.channels))) {
    prologue.shift = arguments.floats(x.channels);
    prologue.lower = float(arguments.real());
    prologue.upper = float(arguments.real());
  }
  const EpilogueRecord record(arguments, y);
  Convolution conv{x, weights, y, {{1, 1}, {1, 1}, {0, 0}, {1, 1}}, 1, record.epilogue};
  conv.surveys = surveys, conv.prologue = &prologue;
  direct_convolution(conv, {0, 1}, {nullptr, y.pixels()}, may_skip_zeros(findings));
}

}  // namespace wingrad::WG_ISA
