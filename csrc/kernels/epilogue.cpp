// An epilogue as a pass of its own, for values that come from no product.
#include "kernels/epilogue.h"

namespace wingrad::WG_ISA {

constexpr Index kPixelsAhead = 32;

// Where `x` has null data, it is zero.
void apply_epilogue(const Input& x, const Output& y, const Epilogue& epilogue) {
  parallel_ranges(y.pixels(), y.channels, 1, [=](Range pixels) {
    const SplitActivation activation(epilogue.activation);
    const Vec lower = splat(activation.lower), upper = splat(activation.upper);
    Cursor at(pixels.begin, y.height, y.width);
    for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel, at.advance()) {
      const auto pixel_of = [&](const Input& image) WG_LAMBDA {
        return image.data ? image.pixel(at.n, at.y, at.x) : nullptr;
      };
      const float *first = pixel_of(x), *residual = pixel_of(epilogue.residual),
                  *gate = pixel_of(epilogue.gate);
      float* to = y.pixel(at.n, at.y, at.x);
      for (Index c = 0; c < y.channels; c += kLanes) {
        // A slice of the channels has gaps, across which the hardware does not prefetch.
        const auto read = [&](const float* from, Index x_stride) WG_LAMBDA {
          prefetch_to_l2(address(from, kPixelsAhead * x_stride + c));
          return load(from + c, y.channels - c);
        };
        Vec sum = first ? read(first, x.x_stride) : Vec{};
        if (epilogue.bias) sum += read(epilogue.bias, 0);
        if (residual) sum += read(residual, epilogue.residual.x_stride);
        sum = clamp(sum, lower, upper);
        if (gate) sum = gated(sum, read(gate, epilogue.gate.x_stride));
        store(to + c, sum, y.channels - c);
      }
      activation.finish(to, y.channels);
    }
  });
}

}  // namespace wingrad::WG_ISA
