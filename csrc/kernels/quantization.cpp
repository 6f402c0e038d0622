// Choosing the levels for a tensor from its own values.
#include "kernels/levels.h"

namespace wingrad::WG_ISA {
namespace {

// It includes 0. With a NaN among the values, `most` is NaN.
struct Span {
  float least = 0, most = 0;

  void take(float low, float high) {
    least = low < least ? low : least;
    most = high > most || high != high ? high : most;
  }
};

Span span_of(const float* x, Index count) {
  constexpr int kChains = 4;
  Vec least[kChains] = {}, most[kChains] = {};
  IntVec is_nan{};
  const auto take = [&](int chain, Vec value) WG_LAMBDA {
    least[chain] = at_most(least[chain], value), most[chain] = at_least(most[chain], value);
    is_nan |= value != value;
  };
  Index i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    WG_UNROLL for (int chain = 0; chain < kChains; ++chain)
        take(chain, load(x + i + chain * kLanes));
  }
  for (; i < count; i += kLanes) take(0, load(x + i, count - i));
  WG_UNROLL for (int chain = 1; chain < kChains; ++chain) take(0, least[chain]),
      take(0, most[chain]);
  Span span;
  for (int lane = 0; lane < kLanes; ++lane) span.take(least[0][lane], most[0][lane]);
  if (any(is_nan)) span.most = __builtin_nanf("");
  return span;
}

}  // namespace

// The scale and the zero point of the uint8 levels that span some floats and 0.
WG_KERNEL(choose_levels) {
  const View values = arguments.operand();
  const float* x = values.floats(values.size);
  float* scale = arguments.result().floats(1);
  auto* zero_point = static_cast<std::uint8_t*>(arguments.result().adjacent(Type::uint8_, 1));
  constexpr Index kMostParts = 64, kLeastPart = 16384;
  const Index parts = max(1, min(min(thread_count(), kMostParts), values.size / kLeastPart));
  Span spans[kMostParts], whole;
  parallel_for(parts, [&](Index part) {
    const Range own = share(values.size, parts, part, kLine);
    spans[part] = span_of(x + own.begin, own.size());
  });
  for (Index part = 0; part < parts; ++part) whole.take(spans[part].least, spans[part].most);
  *scale = whole.most == whole.least ? 1 : (whole.most - whole.least) / 255;
  store_levels(zero_point, quantized(splat(-whole.least), splat(*scale), IntVec{}), 1);
}

}  // namespace wingrad::WG_ISA
