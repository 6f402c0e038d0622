#include "kernels/integer_finisher.h"

#include <new>

namespace wingrad::WG_ISA {
namespace {

Index size_of_line(const View& result, int axis) {
  require(result.rank == 4 && result.size > 0 && result.shape[0] == 1 && result.shape[2] == 1,
          "the result must be one line of pixels");
  require(result.shape[axis] <= INT32_MAX, "a dimension must be below 2^31");
  return result.shape[axis];
}

// NaN takes the lowest level.
WG_INLINE Vec within(Vec steps, Vec lowest, Vec highest) {
#if defined(__AVX512F__)
  steps = _mm512_maskz_max_ps(0xffff, steps, lowest);
#elif defined(__x86_64__)
  steps = WG_X86(max_ps)(steps, lowest);
#else
  steps = vmaxnmq_f32(steps, lowest);
#endif
  return at_most(steps, highest);
}

WG_INLINE Vec scaled(const Word* sums, Vec scale, Vec bias) {
  return settled(as_floats(read<IntVec>(sums)) * scale) + bias;
}

}  // namespace

Finisher::Rounding::Rounding(Arguments& arguments) {
  scale = splat(float(arguments.real()));
  zero_point = int(arguments.integer(0, 255));
  lowest = splat(float(arguments.integer(0, 255) - zero_point));
  highest = splat(float(arguments.integer(0, 255) - zero_point));
}

Finisher::Finisher(Arguments& arguments, const View& result)
    : pixels(size_of_line(result, 3)),
      channels(size_of_line(result, 1)),
      type_(result.type),
      scale_(channels),
      bias_(channels) {
  if (type_ == Type::int32_) {
    View as_floats = result;
    as_floats.type = Type::float32_;
    floats_ = as_floats.images();
    return;
  }
  copy_floats(arguments.floats(channels), scale_.from(0), channels);
  copy_floats(arguments.floats(channels), bias_.from(0), channels);
  if (type_ != Type::float32_) {
    read_levels(arguments, result);
    return;
  }
  new (&record_) EpilogueRecord(arguments, floats_ = result.images());
  require(!record_.epilogue.bias, "there is a bias already");
}

void Finisher::read_levels(Arguments& arguments, const View& result) {
  levels_ = LevelImages(result);
  if ((rounds_product_ = !arguments.skips_absent())) result_ = product_ = Rounding(arguments);
  if (!arguments.skips_absent()) {
    const View residual = arguments.operand();
    require(residual.has_shape_of(result), "the shapes differ");
    residual_ = LevelImages(residual), of_residual_ = Rounding(arguments),
    result_ = Rounding(arguments);
  }
  require(rounds_product_ || residual_.data, "levels need a rounding");
  if ((has_table_ = !arguments.skips_absent())) table_ = Table(arguments.operand());
  IntVec is_biased{};
  for (Index c = 0; c < channels; c += kLanes)
    is_biased |= (load(bias_.from(c)) != 0) | ~(magnitude(load(scale_.from(c))) < 1);
  way_ = residual_.data ? Way::kAdded : any(is_biased) ? Way::kBiased : Way::kScaled;
}

void Finisher::store_sums(const Word* sums, Index stride, Range pixels, Range columns) const {
  for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel, sums += stride)
    std::memcpy(floats_.pixel(0, 0, pixel) + columns.begin, sums, columns.size() * sizeof(Word));
}

void Finisher::store_floats(const Word* sums, Index stride, Range pixels, Range columns) const {
  const Epilogue epilogue = record_.epilogue;
  const Vec lower = splat(epilogue.lower), upper = splat(epilogue.upper);
  const float *scale = scale_.from(columns.begin), *bias = bias_.from(columns.begin);
  const Output y = floats_;
  for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel, sums += stride) {
    float* to = y.pixel(0, 0, pixel) + columns.begin;
    for (Index c = 0, count = columns.size(); count > 0; c += kLanes, count -= kLanes) {
      Vec value = scaled(sums + c, load(scale + c), load(bias + c));
      if (epilogue.residual.data)
        value += load(epilogue.residual.pixel(0, 0, pixel) + columns.begin + c, count);
      store(to + c, clamp(value, lower, upper), count);
    }
  }
  epilogue.finish(y, 0, 0, pixels, columns);
}

// Up to one vector of bytes for each pixel.
template <int Vectors, Finisher::Way Steps>
void Finisher::store_levels(const Word* sums, Index stride, Range pixels, Range columns) const {
  Vec scale[Vectors], bias[Vectors];
  WG_UNROLL for (int v = 0; v < Vectors; ++v) {
    scale[v] = load(scale_.from(columns.begin + v * kLanes));
    bias[v] = load(bias_.from(columns.begin + v * kLanes));
  }
  // Local copies stay in registers across stores.
  const LevelImages y = levels_, residual = residual_;
  const Rounding product = product_, added = of_residual_, result = result_;
  const bool rounds_product = rounds_product_, has_table = has_table_;
  const Shorts zero_point = Shorts{} + std::uint16_t(result.zero_point);
  const Bytes lowest = Bytes{} + Byte(int(result.lowest[0]) + result.zero_point);
  const Bytes highest = Bytes{} + Byte(int(result.highest[0]) + result.zero_point);
  for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel, sums += stride) {
    // Each step takes all vectors in turn, for a vector's steps wait for each other.
    Vec values[Vectors];
    const auto for_each = [&](const auto& step) WG_LAMBDA {
      WG_UNROLL for (int v = 0; v < Vectors; ++v) values[v] = settled(step(values[v], v));
    };
    WG_UNROLL for (int v = 0; v < Vectors; ++v) values[v] =
        Steps == Way::kScaled ? as_floats(read<IntVec>(sums + v * kLanes)) * scale[v]
                              : scaled(sums + v * kLanes, scale[v], bias[v]);
    if constexpr (Steps == Way::kAdded) {
      if (rounds_product) {
        for_each([&](Vec x, int) WG_LAMBDA { return within(x, product.lowest, product.highest); });
        for_each([&](Vec x, int)
                     WG_LAMBDA { return as_floats(nearest_integers(x)) * product.scale; });
      }
      const Byte* others = residual.pixel(0, 0, pixel) + columns.begin;
      for_each([&](Vec x, int v) WG_LAMBDA {
        const IntVec steps = residual.integers(others + v * kLanes) - added.zero_point;
        return (x + settled(as_floats(steps) * added.scale)) / result.scale;
      });
    }
    if constexpr (Steps != Way::kScaled)
      for_each([&](Vec x, int) WG_LAMBDA { return within(x, result.lowest, result.highest); });
    IntVec steps[4]{};
    WG_UNROLL for (int v = 0; v < Vectors; ++v) steps[v] = nearest_integers(values[v]);
    Bytes levels = bytes_of(steps, zero_point);
    if constexpr (Steps == Way::kScaled)
      levels = levels > lowest ? levels : lowest, levels = levels < highest ? levels : highest;
    levels = has_table ? table_(levels) : levels ^ y.flip;
    Byte* to = y.pixel(0, 0, pixel) + columns.begin;
    if (columns.size() == Vectors * kLanes) {
      std::memcpy(to, &levels, Vectors * kLanes);
    } else {
      const Bytes spilled = levels;
      copy_bytes(reinterpret_cast<const Byte*>(&spilled), to, columns.size());
    }
  }
}

void Finisher::prefetch(Range pixels, Range columns) const {
  if (!levels_.data) return;
  for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    prefetch_to_write(Address(levels_.pixel(0, 0, pixel) + columns.end - 1));
    if (residual_.data) WG_ISA::prefetch(Address(residual_.pixel(0, 0, pixel) + columns.end - 1));
  }
}

void Finisher::finish(const Word* sums, Index stride, Range pixels, Range columns) const {
  if (type_ == Type::int32_) return store_sums(sums, stride, pixels, columns);
  if (type_ == Type::float32_) return store_floats(sums, stride, pixels, columns);
  for (Index column = columns.begin; column < columns.end; column += kBytes, sums += kBytes) {
    const Range part{column, min(column + kBytes, columns.end)};
    with_constant<4>(ceil_div(part.size(), kLanes), [&](auto vectors) {
      if (way_ == Way::kScaled)
        return store_levels<vectors, Way::kScaled>(sums, stride, pixels, part);
      if (way_ == Way::kBiased)
        return store_levels<vectors, Way::kBiased>(sums, stride, pixels, part);
      store_levels<vectors, Way::kAdded>(sums, stride, pixels, part);
    });
  }
}

}  // namespace wingrad::WG_ISA
