#include "kernels/epilogue.h"

#include <new>

namespace wingrad::WG_ISA {
namespace {

constexpr struct FloatTypes {
  Type items[kMostInputs]{};
  constexpr FloatTypes() {
    for (Type& each : items) each = Type::float32_;
  }
} kFloats;

int read_operands(Arguments& arguments, const Output& y, Strided* operands) {
  const int inputs = 1 + int(arguments.integer(0, kMostInputs - 1));
  for (int i = 1; i < inputs; ++i) {
    const Index* shape = (operands[i] = arguments.operand().strided()).shape;
    require(shape[0] == y.batch && shape[1] == y.channels && shape[2] == y.height &&
                shape[3] == y.width,
            "the shapes differ");
  }
  return inputs;
}

}  // namespace

Rest::Rest(Arguments& arguments, const Output& y)
    : formula(arguments, kFloats.items, read_operands(arguments, y, operands)) {
  const int last = formula.values() - 1;
  require(last >= formula.inputs() && formula.type_of(last) == Type::float32_,
          "an epilogue must end in floats");
  formula.assign_registers();
}

EpilogueRecord::EpilogueRecord(Arguments& arguments, const Output& y) {
  const auto images_if_any = [&] {
    return arguments.skips_absent() ? Input{} : arguments.operand().images_like(y).read_only();
  };
  epilogue.bias = arguments.floats_if_any(y.channels);
  epilogue.residual = images_if_any();
  epilogue.lower = float(arguments.real());
  epilogue.upper = float(arguments.real());
  epilogue.gate = images_if_any();
  if (arguments.skips_absent()) return;
  require(!epilogue.gate.data, "a gate takes the place of a formula");
  epilogue.rest = new (&rest_) Rest(arguments, y);
}

void Rest::evaluate(Evaluator& evaluator, const float* values, Index stride, const Output& y,
                    Index n, Index row, Range columns, Range channels) const {
  constexpr Index kSize = sizeof(float);
  const auto bytes = [](const float* at) {
    return reinterpret_cast<char*>(const_cast<float*>(at));
  };
  evaluator.begin(columns.size(), channels.size());
  evaluator.load(0, {bytes(values), stride * kSize, kSize});
  for (int i = 1; i < formula.inputs(); ++i) {
    const Index* step = operands[i].stride;
    const float* from = operands[i].data + n * step[0] + channels.begin * step[1] + row * step[2] +
                        columns.begin * step[3];
    evaluator.load(i, {bytes(from), step[3] * kSize, step[1] * kSize});
  }
  evaluator.direct(formula.values() - 1,
                   {bytes(y.pixel(n, row, columns.begin) + channels.begin), y.x_stride * kSize});
  evaluator.evaluate();
}

void Epilogue::apply_rest(const Output& y, Index n, Index row, Range columns,
                          Range channels) const {
  Evaluator evaluator(rest->formula);
  const Index width = min(kBlock, channels.size()), height = kBlock / width;
  for (Index column = columns.begin; column < columns.end; column += height)
    for (Index channel = channels.begin; channel < channels.end; channel += width)
      rest->evaluate(evaluator, y.pixel(n, row, column) + channel, y.x_stride, y, n, row,
                     {column, min(column + height, columns.end)},
                     {channel, min(channel + width, channels.end)});
}

// An epilogue as a pass of its own. Without an input, the product is zero.
WG_KERNEL(apply_epilogue) {
  const Output y = arguments.result().images();
  const Input x =
      arguments.skips_absent() ? Input{} : arguments.operand().images_like(y).read_only();
  const EpilogueRecord record(arguments, y);
  parallel_ranges(y.pixels(), y.channels, 1, [=, epilogue = record.epilogue](Range pixels) {
    const Vec lower = splat(epilogue.lower), upper = splat(epilogue.upper);
    const Index longest = ceil_div(4 * kBlock, y.channels);  // a strip stays in L1
    for_each_strip(y, pixels, longest, [&](const Cursor& at, Index length) WG_LAMBDA {
      for (Index column = at.x; column < at.x + length; ++column) {
        float* to = y.pixel(at.n, at.y, column);
        for (Index c = 0; c < y.channels; c += kLanes) {
          const auto read = [&](const Input& image) WG_LAMBDA {
            return image.data ? load(image.pixel(at.n, at.y, column) + c, y.channels - c) : Vec{};
          };
          Vec sum = read(x);
          if (epilogue.bias) sum += load(epilogue.bias + c, y.channels - c);
          store(to + c, clamp(sum + read(epilogue.residual), lower, upper), y.channels - c);
        }
      }
      epilogue.finish(y, at.n, at.y, {at.x, at.x + length}, {0, y.channels});
    });
  });
}

}  // namespace wingrad::WG_ISA
