// An epilogue as a pass of its own, for values that come from no product.
#include "kernels/epilogue.h"

namespace wingrad::WG_ISA {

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
      const float* addends[] = {pixel_of(x), epilogue.bias, pixel_of(epilogue.residual)};
      float* to = y.pixel(at.n, at.y, at.x);
      for (Index c = 0; c < y.channels; c += kLanes) {
        Vec sum{};
        WG_UNROLL for (const float* addend : addends) if (addend) sum +=
            load(addend + c, y.channels - c);
        store(to + c, clamp(sum, lower, upper), y.channels - c);
      }
      finish_pixel(activation, epilogue.gate, y, at.n, at.y, at.x, {0, y.channels});
    }
  });
}

}  // namespace wingrad::WG_ISA
