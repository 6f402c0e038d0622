// quantize(clamp(x * factor + addend)), where each term has floats or levels.
//
// It gives what a formula of those steps gives, but keeps the values in registers.
#include "kernels/levels.h"
#include "kernels/walk.h"

namespace wingrad::WG_ISA {
namespace {

// An array among those that are walked. `place` is 0 for an absent term, as that is the result's.
struct Term {
  int place = 0;
  Type type = Type::float32_;
  Quantization levels;

  template <int Vectors>
  WG_INLINE void load(const char* row, Index at, Index count, Vec (&values)[Vectors]) const {
    const auto dequantize = [&](const auto* from) WG_LAMBDA {
      WG_UNROLL for (int i = 0; i < Vectors; ++i) {
        const IntVec steps = load_levels(from + at + i * kLanes, count) - levels.zero_point;
        values[i] = settled(as_floats(steps) * levels.scale);
      }
    };
    if (type == Type::uint8_) return dequantize(reinterpret_cast<const std::uint8_t*>(row));
    if (type == Type::int8_) return dequantize(reinterpret_cast<const std::int8_t*>(row));
    WG_UNROLL for (int i = 0; i < Vectors; ++i) values[i] =
        WG_ISA::load(reinterpret_cast<const float*>(row) + at + i * kLanes, count);
  }
};

// All that a launch says but its arrays.
struct Steps {
  Term result, x, factor, addend;
  bool clamps = false;
  float lower = 0, upper = 0;

  // `rows` are by place. With one vector, `count` columns are left.
  template <int Vectors, class Level>
  WG_INLINE void apply(Level* to, char* const* rows, Index at, Index count) const {
    Vec values[Vectors], others[Vectors];
    x.load(rows[x.place], at, count, values);
    if (factor.place) {
      factor.load(rows[factor.place], at, count, others);
      WG_UNROLL for (int i = 0; i < Vectors; ++i) values[i] = settled(values[i] * others[i]);
    }
    if (addend.place) {
      addend.load(rows[addend.place], at, count, others);
      WG_UNROLL for (int i = 0; i < Vectors; ++i) values[i] += others[i];
    }
    if (clamps) {
      WG_UNROLL for (Vec& value : values) value = clamp(value, splat(lower), splat(upper));
    }
    IntVec levels[Vectors];
    WG_UNROLL for (int i = 0; i < Vectors; ++i) levels[i] =
        quantized(values[i], splat(result.levels.scale), IntVec{} + result.levels.zero_point);
    if constexpr (Vectors == 1)
      store_levels(to + at, levels[0], count);
    else
      store_levels(to + at, levels);
  }
};

constexpr int kMostArrays = 4;

// The steps are a copy, which stays in registers across stores.
template <class Level>
void quantize_tile(const Steps steps, const Walk& walk, int arrays, const Walk::Tile& tile) {
  char* rows[kMostArrays];
  for (int i = 0; i < arrays; ++i) rows[i] = walk.start(i, tile);
  for (Index row = 0, columns = tile.columns; row < tile.rows; ++row) {
    Level* const to = reinterpret_cast<Level*>(rows[0]);
    Index at = 0;
    for (; at + 4 * kLanes <= columns; at += 4 * kLanes) steps.apply<4>(to, rows, at, kLanes);
    for (; at < columns; at += kLanes) steps.apply<1>(to, rows, at, columns - at);
    for (int i = 0; i < arrays; ++i) rows[i] += walk.row_stride(i);
  }
}

}  // namespace

WG_KERNEL(quantize_terms) {
  View views[kMostArrays] = {arguments.result()};
  int arrays = 1;
  const auto term = [&] {
    const Type type = (views[arrays] = arguments.operand()).type;
    return Term{arrays++, type,
                type == Type::float32_ ? Quantization() : Quantization(arguments, type)};
  };
  Steps steps{{0, views[0].type, Quantization(arguments, views[0].type)}, term()};
  if (!arguments.skips_absent()) steps.factor = term();
  if (!arguments.skips_absent()) steps.addend = term();
  if ((steps.clamps = !arguments.skips_absent()))
    steps.lower = float(arguments.real()), steps.upper = float(arguments.real());
  if (!views[0].size) return;
  Walk walk(views, arrays, 0);
  for (int i = 0; i < arrays; ++i)
    require(walk.column_stride(i) == size_of(views[i].type), "columns must be adjacent in memory");
  constexpr Index kTile = 4096;
  const Index columns = min(walk.columns(), kTile), rows = min(walk.rows(), kTile / columns);
  walk.cut(rows, columns);
  with_level_type(views[0].type, [&](auto level) {
    parallel_ranges(walk.tiles(), rows * columns, 1, [&](Range tiles) {
      for (Index number = tiles.begin; number < tiles.end; ++number)
        quantize_tile<decltype(level)>(steps, walk, arrays, walk.tile(number));
    });
  });
}

}  // namespace wingrad::WG_ISA
