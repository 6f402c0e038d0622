// A formula over whole arrays: mapped to results of their shape, or reduced along some axes.
#include "kernels/formula.h"

namespace wingrad::WG_ISA {
namespace {

// The inputs, stretched to one shape, then the formula, then the results with their values.
struct Mapping {
  View views[kMostWalked];
  Type types[kMostInputs];
  const int inputs;
  Formula formula;
  const int results;
  int values[kMostResults];

  explicit Mapping(Arguments& arguments)
      : inputs(read_inputs(arguments)),
        formula(arguments, types, inputs),
        results(int(arguments.integer(1, kMostResults))) {
    for (int i = 0; i < results; ++i) {
      views[inputs + i] = arguments.result();
      formula.keep(values[i] = int(arguments.integer(0, formula.values() - 1)));
      require(formula.type_of(values[i]) == views[inputs + i].type, "a result has the wrong dtype");
    }
    formula.assign_registers();
  }

  int read_inputs(Arguments& arguments) {
    const int count = int(arguments.integer(1, kMostInputs));
    for (int i = 0; i < count; ++i) types[i] = (views[i] = arguments.operand()).type;
    return count;
  }

  WG_INLINE void load(Evaluator& evaluator, const Walk& walk, const Walk::Tile& tile) const {
    evaluator.begin(tile.rows, tile.columns);
    for (int i = 0; i < inputs; ++i)
      evaluator.load(i, {walk.start(i, tile), walk.row_stride(i), walk.column_stride(i)});
  }

  Index work_per_element() const { return (formula.values() + 2) / 3; }
};

// Returns the elements in a tile.
Index cut_into_blocks(Walk& walk, Index most_columns, Index most_elements = kBlock) {
  const Index limit = walk.is_transposed() ? kBlock / kLine : most_columns;
  const Index pieces = ceil_div(walk.columns(), limit);
  const Index columns =
      pieces > 1 ? round_up(ceil_div(walk.columns(), pieces), kLine) : walk.columns();
  const Index rows = min(walk.rows(), most_elements / columns);
  walk.cut(rows, columns);
  return rows * columns;
}

constexpr int kRun = 8;

// A sum of vectors. Each few are added in single precision, as a tree, and the rest in double.
class WideSum {
 public:
  template <class Term>
  WG_INLINE WideSum(Index count, const Term& term) {
    for (Index i = 0; i < count; i += kRun) {
      Vec terms[kRun];
      WG_UNROLL for (int j = 0; j < kRun; ++j) terms[j] = i + j < count ? term(i + j) : Vec{};
      WG_UNROLL for (int half = kRun / 2; half > 0; half /= 2) {
        WG_UNROLL for (int j = 0; j < half; ++j) terms[j] += terms[j + half];
      }
      Floats parts[2];
      std::memcpy(parts, terms, sizeof(parts));
      WG_UNROLL for (int half = 0; half < 2; ++half) halves_[half] +=
          __builtin_convertvector(parts[half], Doubles);
    }
  }

  WG_INLINE double total() const {
    const Doubles both = halves_[0] + halves_[1];
    double sum = 0;
    for (int lane = 0; lane < kLanes / 2; ++lane) sum += both[lane];
    return sum;
  }

  WG_INLINE void add_to(double* totals, Index count) const {
    double lanes[kLanes];
    std::memcpy(lanes, halves_, sizeof(lanes));
    if (count >= kLanes)
      for (int lane = 0; lane < kLanes; ++lane) totals[lane] += lanes[lane];
    else
      for (Index lane = 0; lane < count; ++lane) totals[lane] += lanes[lane];
  }

 private:
  // Compilers keep these in registers, which they do not do with a WideVec.
  using Floats = float __attribute__((vector_size(2 * kLanes)));
  using Doubles = double __attribute__((vector_size(4 * kLanes)));

  Doubles halves_[2] = {};
};

enum class Reduction { sum, largest, smallest };

// Floats are added up in double precision, and integers wrap around.
template <class Number, Reduction Kind>
struct Reducer {
  static constexpr bool kIsFloat = std::is_same_v<Number, float>, kAdds = Kind == Reduction::sum;
  using Total =
      std::conditional_t<kAdds, std::conditional_t<kIsFloat, double, std::uint64_t>, Number>;

  // A NaN wins.
  template <class Value>
  static WG_INLINE Value combined(Value a, Value b) {
    if constexpr (kAdds)
      return a + b;
    else if constexpr (Kind == Reduction::largest)
      return (a > b) | (a != a) ? a : b;
    else
      return (a < b) | (a != a) ? a : b;
  }

  static WG_INLINE Total of_row(const Number* row, Index count) {
    Total total = kAdds ? Total() : Total(row[0]);
    Index i = 0;
    if constexpr (kIsFloat && kAdds) {
      const auto term = [&](Index j)
                            WG_LAMBDA { return load(row + j * kLanes, count - j * kLanes); };
      return WideSum(ceil_div(count, kLanes), term).total();
    } else if constexpr (kIsFloat) {
      Vec best = splat(total);
      for (; i + kLanes <= count; i += kLanes) best = combined(best, load(row + i));
      for (int lane = 0; lane < kLanes && i; ++lane) total = combined<Total>(total, best[lane]);
    }
    for (; i < count; ++i) total = combined<Total>(total, row[i]);
    return total;
  }

  // Takes in a block. `totals` has its shape, but for the axes that are reduced.
  static void add(Plane block, Index rows, Index columns, bool keeps_rows, bool keeps_columns,
                  Total* totals, bool is_first, bool is_tall) {
    const auto row_of = [&](Index i) {
      return reinterpret_cast<Number*>(block.data + i * block.stride);
    };
    if constexpr (kIsFloat && kAdds) {
      if (keeps_columns && !keeps_rows) {
        if (is_first) std::memset(totals, 0, columns * sizeof(Total));
        // A walk down each vector's column defeats the hardware's prefetcher. So in a tall block,
        // each load fetches for the next one: in the order of memory, unless its rows have gaps.
        const bool has_gaps = block.stride != columns * Index(sizeof(float));
        const Index step = !is_tall ? 0 : has_gaps ? block.stride : sizeof(Vec);
        for (Index j = 0; j < columns; j += kLanes) {
          const Address ahead =
              is_tall ? address(row_of(0), has_gaps ? j : j * rows) + rows * block.stride
                      : address(row_of(0));
          const auto term = [&](Index i) WG_LAMBDA {
            prefetch_to_l2(ahead + i * step);
            return load(row_of(i) + j, columns - j);
          };
          WideSum(rows, term).add_to(totals + j, columns - j);
        }
        return;
      }
    }
    for (Index i = 0; i < rows; ++i) {
      const Number* __restrict row = row_of(i);
      Total* __restrict to = totals + keeps_rows * i * (keeps_columns ? columns : 1);
      const bool starts = is_first && (keeps_rows || i == 0);
      if (!keeps_columns)
        *to = starts ? of_row(row, columns) : combined(*to, of_row(row, columns));
      else if (starts)
        for (Index j = 0; j < columns; ++j) to[j] = row[j];
      else
        for (Index j = 0; j < columns; ++j) to[j] = combined<Total>(to[j], row[j]);
    }
  }

  // The result has a stride of 0 along the axes that are reduced.
  static void run(const Mapping& mapping, Walk& walk) {
    const int result = mapping.inputs;
    const auto is_kept = [&](int axis) { return walk.stride(result, axis) != 0; };
    const auto is_reduced = [&](int axis) { return !is_kept(axis); };
    const bool keeps_rows = is_kept(walk.rank() - 2), keeps_columns = is_kept(walk.rank() - 1);
    // Values that are read where they lie need no register, so a block may hold more of them.
    const bool is_tall =
        !keeps_rows && mapping.formula.values() == 1 && walk.column_stride(0) == sizeof(Number);
    const Index block =
        cut_into_blocks(walk, keeps_columns && !keeps_rows && !is_tall ? kBlock / 8 : kBlock,
                        is_tall ? kRun * kBlock : kBlock);
    Index kept = 1, reduced = 1;
    for (int axis = 0; axis < walk.rank(); ++axis)
      (is_kept(axis) ? kept : reduced) *= walk.tiles_along(axis);
    // Few results are shared among parts. The sizes alone decide how, so that results repeat.
    constexpr Index kLeastTasks = 32, kLeastElements = 8192;
    const Index parts =
        max(1, min(min(kLeastTasks / kept, reduced), reduced * block / kLeastElements));
    const Buffer buffer(parts > 1 ? kept * parts * kBlock * 2 : 0);
    Total* const partial = reinterpret_cast<Total*>(buffer.data);

    const auto for_each_total = [&](const Walk::Tile& tile, const auto& body) {
      const Index rows = keeps_rows ? tile.rows : 1, columns = keeps_columns ? tile.columns : 1;
      char* const start = walk.start(result, tile);
      for (Index i = 0; i < rows; ++i)
        for (Index j = 0; j < columns; ++j)
          body(i * columns + j, *reinterpret_cast<Number*>(start + i * walk.row_stride(result) +
                                                           j * walk.column_stride(result)));
    };
    const Index work = ceil_div(reduced, parts) * block * mapping.work_per_element();
    parallel_ranges(kept * parts, work, 1, [&](Range tasks) {
      Evaluator evaluator(mapping.formula);
      Total own[kBlock];
      for (Index task = tasks.begin; task < tasks.end; ++task) {
        Total* totals = parts > 1 ? partial + task * kBlock : own;
        Walk::Tile tile{};
        walk.move(tile, task % kept, is_kept);
        const Range range = share(reduced, parts, task / kept);
        for (Index number = range.begin; number < range.end; ++number) {
          walk.move(tile, number, is_reduced);
          mapping.load(evaluator, walk, tile);
          evaluator.evaluate();
          add(evaluator.plane(mapping.values[0]), tile.rows, tile.columns, keeps_rows,
              keeps_columns, totals, number == range.begin, is_tall);
        }
        if (parts == 1) for_each_total(tile, [&](Index i, Number& to) { to = Number(own[i]); });
      }
    });
    for (Index number = 0; number < kept && parts > 1; ++number) {
      Walk::Tile tile{};
      walk.move(tile, number, is_kept);
      for_each_total(tile, [&](Index i, Number& to) {
        Total total = partial[number * kBlock + i];
        for (Index part = 1; part < parts; ++part)
          total = combined(total, partial[(part * kept + number) * kBlock + i]);
        to = Number(total);
      });
    }
  }
};

template <class Number>
void reduce_as(Reduction kind, const Mapping& mapping, Walk& walk) {
  if (kind == Reduction::sum) return Reducer<Number, Reduction::sum>::run(mapping, walk);
  if (kind == Reduction::largest) return Reducer<Number, Reduction::largest>::run(mapping, walk);
  Reducer<Number, Reduction::smallest>::run(mapping, walk);
}

// The input that is stretched least.
int fullest_input(const Mapping& mapping) {
  int best = 0;
  Index most = 0;
  for (int i = 0; i < mapping.inputs; ++i) {
    const View& view = mapping.views[i];
    Index elements = 1;
    for (int axis = 0; axis < view.rank; ++axis)
      elements *= view.stride[axis] ? view.shape[axis] : 1;
    if (elements > most) best = i, most = elements;
  }
  return best;
}

}  // namespace

WG_KERNEL(map) {
  const Mapping mapping(arguments);
  const int inputs = mapping.inputs;
  for (int i = 0; i < mapping.results; ++i)
    require(mapping.values[i] >= inputs, "a result must be that of a step");
  if (!mapping.views[inputs].size) return;
  Walk walk(mapping.views, inputs + mapping.results, inputs);
  const Index block = cut_into_blocks(walk, kBlock);
  parallel_ranges(walk.tiles(), block * mapping.work_per_element(), 1, [&](Range tiles) {
    Evaluator evaluator(mapping.formula);
    for (Index number = tiles.begin; number < tiles.end; ++number) {
      const Walk::Tile tile = walk.tile(number);
      const auto size = [&](int i) { return size_of(mapping.views[inputs + i].type); };
      const auto is_adjacent = [&](int i) { return walk.column_stride(inputs + i) == size(i); };
      mapping.load(evaluator, walk, tile);
      for (int i = 0; i < mapping.results; ++i)
        if (is_adjacent(i))
          evaluator.direct(mapping.values[i],
                           {walk.start(inputs + i, tile), walk.row_stride(inputs + i)});
      evaluator.evaluate();
      for (int i = 0; i < mapping.results; ++i) {
        if (is_adjacent(i)) continue;
        const Plane from = evaluator.plane(mapping.values[i]);
        copy_block({from.data, from.stride, size(i)},
                   {walk.start(inputs + i, tile), walk.row_stride(inputs + i),
                    walk.column_stride(inputs + i)},
                   tile.rows, tile.columns, size(i));
      }
    }
  });
}

WG_KERNEL(reduce) {
  const Mapping mapping(arguments);
  const auto kind = Reduction(arguments.integer(0, Index(Reduction::smallest)));
  require(mapping.results == 1 && mapping.views[0].size > 0,
          "a reduction needs values, and has one result");
  Walk walk(mapping.views, mapping.inputs + 1, fullest_input(mapping));
  switch (mapping.views[mapping.inputs].type) {
    case Type::float32_:
      return reduce_as<float>(kind, mapping, walk);
    case Type::int64_:
      return reduce_as<std::int64_t>(kind, mapping, walk);
    case Type::bool_:
    case Type::uint8_:
      return reduce_as<std::uint8_t>(kind, mapping, walk);
    default:
      refuse("an array has the wrong dtype");
  }
}

}  // namespace wingrad::WG_ISA
