#include "kernels/integer_convolution.h"

namespace wingrad::WG_ISA {
namespace {

int level_in(const View& scalar) {
  const Byte flip = flip_of(scalar, 0);
  return Byte(*scalar.data) ^ flip;
}

}  // namespace

IntegerConvolution::IntegerConvolution(Arguments& arguments)
    : x(arguments.operand()),
      zero_point(level_in(arguments.operand())),
      window(arguments.window()),
      height(arguments.integer(1, INT32_MAX)),
      width(arguments.integer(1, INT32_MAX)),
      y(arguments),
      offsets(y.channels),
      filter_zeros(y.channels) {
  require(checked_product(x.batch, height * width) == y.pixels, "the shapes differ");
  const Index channels = y.channels, bytes = channels * sizeof(Word);
  if (arguments.skips_absent())
    std::memset(offsets.from(0), 0, bytes);
  else
    std::memcpy(offsets.from(0), arguments.operand().adjacent(Type::int32_, channels), bytes);

  const View view = arguments.operand();
  const Byte flip = flip_of(view, 1);
  const Byte* stored = static_cast<const Byte*>(view.adjacent(view.type, channels));
  int *zeros = filter_zeros.from(0), any = 0;
  for (Index c = 0; c < channels; ++c) any |= zeros[c] = signed_weight(stored[c], flip);
  has_filter_zeros = any;
}

}  // namespace wingrad::WG_ISA
