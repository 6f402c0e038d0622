// Reading and writing the cells of an array that index arrays name.
//
// A cell's address is linear in the position, plus an offset from a table. An index that counts
// evenly along one axis, as all but one of a `gather` do, is only a stride and needs no table.
#include "kernels/lines.h"

namespace wingrad::WG_ISA {
namespace {

// An index array, and the axis that it indexes.
struct Indexer {
  View view;  // of size 1 along the axes over which it is stretched
  Index size, stride, least;

  WG_INLINE Index read(const char* at) const {
    const Index index = view.type == Type::int32_ ? *reinterpret_cast<const std::int32_t*>(at)
                                                  : *reinterpret_cast<const std::int64_t*>(at);
    require(index >= least && index < size, "an index is out of range");
    return index < 0 ? index + size : index;
  }
};

// The arguments: an array with the indexed axes first, the part (the indices' axes, then the
// array's others), whether an index may count from the end, and the indices.
class Selection {
 public:
  enum { kCells, kPart, kOffsets };

  Selection(const View& array, const View& part, Arguments& arguments) : views{part, part, part} {
    require(array.type == part.type, "an array has the wrong dtype");
    const bool from_end = arguments.flag();
    const Index count = arguments.integer(1, array.rank);
    rank = int(part.rank - (array.rank - count));
    require(rank >= 0, "the shapes differ");
    View &cells = views[kCells], &offsets = views[kOffsets];
    cells.data = array.data;
    offsets.type = Type::int64_;
    for (int axis = 0; axis < part.rank; ++axis) {
      const Index own = axis - rank + count;
      require(axis < rank || part.shape[axis] == array.shape[own], "the shapes differ");
      cells.stride[axis] = axis < rank ? 0 : array.stride[own];
      offsets.stride[axis] = 0;
      may_repeat[axis] = axis < rank;
    }
    for (Index axis = 0; axis < count; ++axis) {
      const Index size = array.shape[axis];
      add({arguments.operand(), size, array.size ? array.stride[axis] : 0, from_end ? -size : 0});
    }
    Index entries = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      if (!offsets.stride[axis]) continue;
      offsets.stride[axis] = entries;
      entries = checked_product(entries, part.shape[axis]);
    }
    table_bytes = checked_product(entries, sizeof(Index));
  }

  // Checks the remaining indices, and writes the offsets, in bytes, to `table`.
  void fill(float* table) {
    views[kOffsets].data = static_cast<char*>(std::memset(table, 0, table_bytes));
    for (int i = 0; i < uneven_count_; ++i) add_to_table(uneven_[i]);
  }

  View views[3];               // of the part's shape
  int rank;                    // of the indices
  bool may_repeat[kMostAxes];  // whether two positions along an axis may name one cell
  Index table_bytes;

 private:
  void add(Indexer indexer) {
    View& index = indexer.view;
    require(index.type == Type::int32_ || index.type == Type::int64_, "indices must be integers");
    require(index.rank == rank, "the shapes differ");
    int long_axes = 0, along = 0;
    for (int axis = 0; axis < rank; ++axis) {
      require(index.shape[axis] == views[kPart].shape[axis], "the shapes differ");
      if (!index.stride[axis] || index.shape[axis] == 1)
        index.shape[axis] = 1, index.stride[axis] = 0;
      else
        ++long_axes, along = axis;
    }
    if (!index.size || (long_axes <= 1 && add_as_stride(indexer, long_axes ? along : -1))) return;
    for (int axis = 0; axis < rank; ++axis) views[kOffsets].stride[axis] |= index.shape[axis] > 1;
    uneven_[uneven_count_++] = indexer;
  }

  bool add_as_stride(const Indexer& indexer, int axis) {
    const View& index = indexer.view;
    const Index first = indexer.read(index.data);
    if (axis >= 0) {
      const Index bytes = index.stride[axis] * size_of(index.type);
      const Index step = indexer.read(index.data + bytes) - first;
      for (Index i = 2, last = first + step; i < index.shape[axis]; ++i, last += step)
        if (indexer.read(index.data + i * bytes) - last != step) return false;
      views[kCells].stride[axis] += step * indexer.stride;
      may_repeat[axis] &= !step;
    }
    views[kCells].data += first * indexer.stride * size_of(views[kCells].type);
    return true;
  }

  void add_to_table(const Indexer& shared) const {
    View pair[] = {views[kOffsets], shared.view};
    pair[0].rank = rank;
    for (int axis = 0; axis < rank; ++axis)
      pair[0].shape[axis] = pair[1].shape[axis] = pair[0].stride[axis] ? pair[0].shape[axis] : 1;
    const Index bytes = shared.stride * size_of(views[kCells].type);
    Walk walk(pair, 2, 0);
    const Index tile = cut_evenly(walk);
    parallel_ranges(walk.tiles(), tile, 1, [&](Range tiles) {
      const Indexer indexer = shared;  // a local copy stays in registers across stores
      for_each_row<2>(walk, tiles, [&](Index columns, Line offsets, Line indices) WG_LAMBDA {
        for (Index i = 0; i < columns; ++i)
          offsets.at<Index>(i) += indexer.read(&indices.at<char>(i)) * bytes;
      });
    });
  }

  Indexer uneven_[kMostAxes];
  int uneven_count_ = 0;
};

enum class Action { take, put, add };

template <Action kAction, class Element>
WG_INLINE void move(Element& cell, Element& value) {
  if constexpr (kAction == Action::take) value = cell;
  if constexpr (kAction == Action::put) cell = value;
  if constexpr (kAction == Action::add) cell += value;
}

template <Action kAction, class Element>
WG_INLINE void move_run(Element* cells, Element* part, Index count) {
  if constexpr (std::is_same_v<Element, float>) {
    for (Index i = 0; i < count; i += kLanes) {
      const Index rest = count - i;
      if constexpr (kAction == Action::take) store(part + i, load(cells + i, rest), rest);
      if constexpr (kAction == Action::put) store(cells + i, load(part + i, rest), rest);
      if constexpr (kAction == Action::add)
        store(cells + i, load(cells + i, rest) + load(part + i, rest), rest);
    }
  } else {
    for (Index i = 0; i < count; ++i) move<kAction>(cells[i], part[i]);
  }
}

// The threads of a write share out the cells, so that each cell meets its values in their order.
struct Owner {
  Index part = 0, parts = 1;

  WG_INLINE bool has(Index offset) const {
    return parts == 1 ||
           Index((std::uint64_t(offset) * 0x9e3779b97f4a7c15 >> 32) * parts >> 32) == part;
  }
};

// `shifts` moves each of the walk's views by so many bytes.
template <Action kAction, class Element>
void move_tiles(const Walk& walk, Range tiles, const Index* shifts, Owner owner) {
  for_each_row<3>(walk, tiles, [&](Index columns, Line cells, Line part, Line offsets) WG_LAMBDA {
    cells.data += shifts[0], part.data += shifts[1], offsets.data += shifts[2];
    if (offsets.stride == sizeof(Index) && !cells.stride && part.stride == sizeof(Element)) {
      const Index* table = &offsets.at<Index>(0);
      Element* values = &part.at<Element>(0);
      _Pragma("GCC unroll 4") for (Index i = 0; i < columns; ++i)
          move<kAction>(cells.at<Element>(0, table[i]), values[i]);
      return;
    }
    if (offsets.stride) {
      for (Index i = 0; i < columns; ++i)
        move<kAction>(cells.at<Element>(i, offsets.at<Index>(i)), part.at<Element>(i));
      return;
    }
    const Index offset = offsets.at<Index>(0);
    if (!owner.has(offset)) return;
    if (cells.stride == sizeof(Element) && part.stride == sizeof(Element))
      return move_run<kAction>(&cells.at<Element>(0, offset), &part.at<Element>(0), columns);
    for (Index i = 0; i < columns; ++i)
      move<kAction>(cells.at<Element>(i, offset), part.at<Element>(i));
  });
}

using Mover = void (*)(const Walk&, Range, const Index*, Owner);

template <Action kAction>
Mover mover_for(Type type) {
  if constexpr (kAction == Action::add) {
    require(type != Type::bool_ && type != Type::float16_, "an array has the wrong dtype");
    if (type == Type::float64_) return move_tiles<kAction, double>;
    if (size_of(type) == 4 && type != Type::float32_) return move_tiles<kAction, std::uint32_t>;
  }
  if (size_of(type) == 1) return move_tiles<kAction, std::uint8_t>;
  if (size_of(type) == 2) return move_tiles<kAction, std::uint16_t>;
  return size_of(type) == 4 ? move_tiles<kAction, float> : move_tiles<kAction, std::uint64_t>;
}

}  // namespace

WG_KERNEL(take) {
  const View array = arguments.operand(), part = arguments.result();
  Selection selection(array, part, arguments);
  const Buffer table(selection.table_bytes / sizeof(float));
  selection.fill(table.data);
  if (!part.size) return;
  const Mover mover = mover_for<Action::take>(array.type);
  const Index shifts[3] = {};
  Walk walk(selection.views, 3, Selection::kPart);
  const Index tile = cut_evenly(walk);
  parallel_ranges(walk.tiles(), tile, 1, [&](Range tiles) { mover(walk, tiles, shifts, {}); });
}

// Adds the values or assigns them, in the row-major order of the indices.
WG_KERNEL(put) {
  const bool adds = arguments.flag();
  const View array = arguments.result(), part = arguments.operand();
  const Mover mover =
      adds ? mover_for<Action::add>(array.type) : mover_for<Action::put>(array.type);
  Selection selection(array, part, arguments);
  const Buffer table(selection.table_bytes / sizeof(float));
  selection.fill(table.data);
  if (!part.size) return;

  // A walk keeps the order along each axis, but not that of the axes. Of those along which cells
  // may repeat, it gets only the last.
  int outer[kMostAxes], repeating = 0;
  for (int axis = 0; axis < selection.rank; ++axis)
    if (selection.may_repeat[axis] && part.shape[axis] > 1) outer[repeating++] = axis;
  Index turns = 1;
  for (int i = 0; i < repeating - 1; ++i) {
    turns *= part.shape[outer[i]];
    for (View& view : selection.views) view.shape[outer[i]] = 1;
  }
  Walk walk(selection.views, 3, Selection::kPart);
  cut_evenly(walk);
  const bool has_runs = !walk.column_stride(Selection::kOffsets) && walk.columns() >= kLine;
  const Index parts = has_runs ? max(1, min(thread_count(), part.size / 8192)) : 1;
  parallel_for(parts, [&](Index number) {
    for (Index turn = 0; turn < turns; ++turn) {
      Index shifts[3] = {};
      for (Index i = repeating - 2, rest = turn; i >= 0; rest /= part.shape[outer[i--]])
        for (int which = 0; which < 3; ++which) {
          const View& view = selection.views[which];
          shifts[which] += rest % part.shape[outer[i]] * view.stride[outer[i]] * size_of(view.type);
        }
      mover(walk, {0, walk.tiles()}, shifts, {number, parts});
    }
  });
}

}  // namespace wingrad::WG_ISA
