// Where the largest entries are, or those that are not zero.
#include "kernels/lines.h"
#include "kernels/ranking.h"

namespace wingrad::WG_ISA {

void sort(Ranked* items, Index count) {
  constexpr Index kRun = 8;
  for (Index i = 1; i < count; ++i) {
    const Ranked item = items[i];
    Index place = i;
    for (; place % kRun && items[place - 1].key > item.key; --place)
      items[place] = items[place - 1];
    items[place] = item;
  }
  Ranked *from = items, *to = items + count;
  for (Index run = kRun; run < count; run *= 2) {
    for (Index start = 0; start < count; start += 2 * run) {
      const Index middle = min(count, start + run), end = min(count, middle + run);
      Index left = start, right = middle, out = start;
      while (left < middle && right < end) {  // without a branch, which would be a guess
        const bool takes_right = from[right].key < from[left].key;
        to[out++] = from[left + (right - left) * takes_right];
        right += takes_right, left += !takes_right;
      }
      while (left < middle) to[out++] = from[left++];
      while (right < end) to[out++] = from[right++];
    }
    Ranked* const merged = to;
    to = from, from = merged;
  }
  if (from != items) std::memcpy(items, from, count * sizeof(Ranked));
}

namespace {

template <class Body>
WG_INLINE void with_number(Type type, const Body& body) {
  if (type == Type::float32_) return body(float());
  if (type == Type::float64_) return body(double());
  if (type == Type::int32_) return body(std::int32_t());
  if (type == Type::int64_) return body(std::int64_t());
  require(type == Type::bool_ || type == Type::uint8_, "an array has the wrong dtype");
  body(std::uint8_t());
}

// Sorts the `count` first entries to the front of `items`. Whenever their `room` is full, the best
// so far set a bar for all that follow, which in a long line few clear.
template <class Number>
void select(Line x, Index size, std::uint64_t flip, Index count, Ranked* items, Index room) {
  Index held = 0, i = 0;
  for (; i < room; ++i) items[held++] = {key_of(x.at<Number>(i)) ^ flip, i};
  sort(items, held);
  while (i < size) {
    const std::uint64_t bar = items[count - 1].key;
    for (held = count; i < size && held < room; ++i)
      if (const std::uint64_t key = key_of(x.at<Number>(i)) ^ flip; key < bar)
        items[held++] = {key, i};
    sort(items, held);
  }
}

template <class Number>
Index position_of_extreme(Line x, Index size, bool is_largest) {
  Index found = 0;
  Number best = x.at<Number>(0);
  for (Index i = 1; i < size && best == best; ++i)
    if (const Number value = x.at<Number>(i); is_largest ? !(value <= best) : !(value >= best))
      best = value, found = i;
  return found;
}

// For each lane, the first of the largest values that it has seen. A NaN beats every number.
struct Leaders {
  Vec values;
  IntVec positions{};

  WG_INLINE void see(Vec value, Index position) {
    const IntVec wins = ~(value <= values) & (values == values);
    values = wins ? value : values;
    positions = wins ? IntVec{} + std::int32_t(position) : positions;
  }
};

// For at least a vector of floats.
Index position_of_largest(const float* x, Index size, float sign) {
  Leaders leaders{load(x) * sign};
  for (Index i = kLanes; i < size; i += kLanes) {
    const Index start = min(i, size - kLanes);
    leaders.see(load(x + start) * sign, start);
  }
  Ranked best{0, size};
  for (int lane = 0; lane < kLanes; ++lane) {
    const Ranked own{key_of(leaders.values[lane]), leaders.positions[lane] + lane};
    if (own.key > best.key || (own.key == best.key && own.position < best.position)) best = own;
  }
  return best.position;
}

// For `count` adjacent lines of floats.
void positions_of_largest(Line x, Index size, float sign, Index count, Line y) {
  for (Index first = 0; first < count; first += kLanes) {
    const auto row = [&](Index i)
                         WG_LAMBDA { return load(&x.at<float>(i) + first, count - first) * sign; };
    Leaders leaders{row(0)};
    for (Index i = 1; i < size; ++i) leaders.see(row(i), i);
    for (Index lane = 0; lane < min(kLanes, count - first); ++lane)
      y.at<std::int64_t>(first + lane) = leaders.positions[lane];
  }
}

}  // namespace

// The positions of the first entries in sorted order, as many as the result has room for.
WG_KERNEL(argsort) {
  const AlongAxis lines(arguments);
  const std::uint64_t flip = arguments.flag() ? UINT64_MAX : 0;
  const Index size = lines.x.shape[lines.axis], count = lines.y.shape[lines.axis];
  require(lines.y.type == Type::int64_, "an array has the wrong dtype");
  require(count <= size, "there are too few entries");
  const Index room = count > size / 4 ? size : min(size, 2 * count + 8);
  with_number(lines.x.type, [&](auto number) {
    lines.for_each(8, 1, [&](Index many, Line xs, Line ys) {
      const Buffer memory(floats_to_sort(room));
      Ranked* items = reinterpret_cast<Ranked*>(memory.data);
      for (Index line = 0; line < many; ++line) {
        const Line x{&xs.at<char>(line), lines.x_stride()}, y{&ys.at<char>(line), lines.y_stride()};
        select<decltype(number)>(x, size, flip, count, items, room);
        for (Index i = 0; i < count; ++i) y.at<std::int64_t>(i) = items[i].position;
      }
    });
  });
}

// The first largest entry, or the first smallest. A NaN counts as either.
WG_KERNEL(position_of_extreme) {
  const AlongAxis lines(arguments);
  const bool is_largest = arguments.flag();
  require(lines.y.type == Type::int64_, "an array has the wrong dtype");
  require(lines.y.shape[lines.axis] == 1, "the shapes differ");
  const Index size = lines.x.shape[lines.axis];
  const bool has_vectors = lines.x.type == Type::float32_ && size <= INT32_MAX;
  const float sign = is_largest ? 1 : -1;
  with_number(lines.x.type, [&](auto number) {
    lines.for_each(1, lines.lies_across() ? kLine : 1, [&](Index many, Line xs, Line ys) {
      if (has_vectors && many > 1 && xs.stride == sizeof(float))
        return positions_of_largest({xs.data, lines.x_stride()}, size, sign, many, ys);
      for (Index line = 0; line < many; ++line) {
        const Line x{&xs.at<char>(line), lines.x_stride()};
        ys.at<std::int64_t>(line) =
            has_vectors && x.stride == sizeof(float) && size >= 2 * kLanes
                ? position_of_largest(&x.at<float>(0), size, sign)
                : position_of_extreme<decltype(number)>(x, size, is_largest);
      }
    });
  });
}

// For each of a grid of windows that cover a plane, the row-major position of its largest entry.
WG_KERNEL(adaptive_max_positions) {
  const Strided x = arguments.operand().strided();
  const View y = arguments.result();
  require(y.type == Type::int64_, "an array has the wrong dtype");
  require(y.rank == 4 && y.shape[0] == x.shape[0] && y.shape[1] == x.shape[1], "the shapes differ");
  require(y.size > 0 && max(y.shape[2], y.shape[3]) <= INT32_MAX, "a size is out of range");
  const auto window = [&](int axis, Index i) {
    return Range{i * x.shape[axis] / y.shape[axis],
                 ceil_div((i + 1) * x.shape[axis], y.shape[axis])};
  };
  const Index channels = x.shape[1], cells = y.size / channels;
  const Index area = min(8192, window(2, 0).size() * window(3, 0).size());
  parallel_ranges(cells, channels * area, 1, [&](Range own) {
    Cursor at(own.begin, y.shape[2], y.shape[3]);
    for (Index cell = own.begin; cell < own.end; ++cell, at.advance()) {
      const Range rows = window(2, at.y), columns = window(3, at.x);
      auto* to = reinterpret_cast<std::int64_t*>(y.data) + at.n * y.stride[0] + at.y * y.stride[2] +
                 at.x * y.stride[3];
      for (Index c = 0; c < channels; ++c) {
        const float* plane = x.data + at.n * x.stride[0] + c * x.stride[1];
        float best = -kInfinity;
        Index found = rows.begin * x.shape[3] + columns.begin;
        for (Index row = rows.begin; row < rows.end; ++row)
          for (Index column = columns.begin; column < columns.end; ++column) {
            const float value = plane[row * x.stride[2] + column * x.stride[3]];
            if (!(value <= best) && best == best) best = value, found = row * x.shape[3] + column;
          }
        to[c * y.stride[1]] = found;
      }
    }
  });
}

// A row of coordinates for each entry that is true. The result has exactly as many rows.
WG_KERNEL(nonzero) {
  const View x = arguments.operand(), y = arguments.result();
  const auto* flags = static_cast<const std::uint8_t*>(x.adjacent(Type::bool_, x.size));
  require(x.rank > 0 && y.rank == 2 && y.shape[1] == x.rank, "the shapes differ");
  auto* rows = static_cast<std::int64_t*>(y.adjacent(Type::int64_, y.size));
  Index written = 0, position[kMostAxes] = {};
  const Index last = x.rank - 1, width = x.shape[last];
  for (Index start = 0; start < x.size; start += width) {
    for (Index i = 0; i < width; ++i) {
      if (!flags[start + i]) continue;
      require(written < y.size, "the count is wrong");
      for (Index axis = 0; axis < last; ++axis) rows[written++] = position[axis];
      rows[written++] = i;
    }
    for (Index axis = last - 1; axis >= 0 && ++position[axis] == x.shape[axis]; --axis)
      position[axis] = 0;
  }
  require(written == y.size, "the count is wrong");
}

}  // namespace wingrad::WG_ISA
