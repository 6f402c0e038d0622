#include "runtime/arguments.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace wingrad {

void refuse(const char* rule) { throw std::invalid_argument(rule); }

Index checked_product(Index a, Index b) {
  require(!__builtin_mul_overflow(a, b, &a), "the size overflows");
  return a;
}

Index require_within(const Memory& memory, Index offset, Index rank, const Index* shape,
                     const Index* stride) {
  Index size = 1;
  for (Index axis = 0; axis < rank; ++axis) {
    require(shape[axis] >= 0, "a size is negative");
    size = checked_product(size, shape[axis]);
  }
  if (!size) return 0;
  Index first = offset, last = offset;
  for (Index axis = 0; axis < rank; ++axis) {
    Index& bound = stride[axis] < 0 ? first : last;
    const Index reach = checked_product(shape[axis] - 1, stride[axis]);
    require(!__builtin_add_overflow(bound, reach, &bound), "the size overflows");
  }
  require(first >= memory.begin && last < memory.end, "a view leaves its buffer");
  return size;
}

bool View::has_shape_of(const View& other) const {
  return rank == other.rank && std::equal(shape, shape + rank, other.shape);
}

void* View::adjacent(Type wanted, Index count) const {
  require(type == wanted, "an array has the wrong dtype");
  require(size == count, "an array has the wrong size");
  Index expected = 1;
  for (int axis = rank - 1; axis >= 0 && size; expected *= shape[axis--])
    require(shape[axis] == 1 || stride[axis] == expected, "an array must be contiguous");
  return data;
}

float* View::floats(Index count) const {
  return static_cast<float*>(adjacent(Type::float32_, count));
}

static float* floats_of(const View& view, int rank) {
  require(view.type == Type::float32_, "an array has the wrong dtype");
  require(view.rank == rank, "an array has the wrong number of dimensions");
  require(view.size > 0, "an array must not be empty");
  return reinterpret_cast<float*>(view.data);
}

Rows View::rows() const {
  float* values = floats_of(*this, 2);
  require(stride[1] == 1 || shape[1] == 1, "channels must be adjacent in memory");
  return {values, shape[0], shape[1], stride[0]};
}

Rows View::rows_like(const Rows& model) const {
  const Rows found = rows();
  require(found.rows == model.rows && found.channels == model.channels, "the shapes differ");
  return found;
}

Strided View::strided() const {
  Strided view{floats_of(*this, 4), {}, {}};
  std::copy_n(shape, 4, view.shape);
  std::copy_n(stride, 4, view.stride);
  require(*std::max_element(shape, shape + 4) <= INT32_MAX, "a dimension must be below 2^31");
  return view;
}

Output View::images() const {
  float* values = const_cast<float*>(strided().data);
  require(stride[1] == 1 || shape[1] == 1, "channels must be adjacent in memory");
  return {values, shape[0], shape[2], shape[3], shape[1], stride[0], stride[2], stride[3]};
}

Output View::images_like(const Output& model) const {
  const Output found = images();
  require(found.batch == model.batch && found.height == model.height &&
              found.width == model.width && found.channels == model.channels,
          "the shapes differ");
  return found;
}

Arguments::Arguments(const Index* begin, const Index* end, const Memory* buffers,
                     Index buffer_count)
    : at_(begin), end_(end), buffers_(buffers), buffer_count_(buffer_count) {}

Index Arguments::next() {
  require(at_ < end_, "an argument is missing");
  return *at_++;
}

bool Arguments::skips_absent() { return at_ < end_ && *at_ == kAbsent && ++at_; }

Index Arguments::integer() {
  require(next() == kInteger, "an argument must be an integer");
  return next();
}

Index Arguments::integer(Index least, Index most) {
  const Index value = integer();
  require(value >= least && value <= most, "an integer is out of range");
  return value;
}

bool Arguments::flag() { return integer(0, 1); }

bool Arguments::is_real_next() const { return at_ < end_ && *at_ == kReal; }

double Arguments::real() {
  if (!is_real_next()) return double(integer());
  ++at_;
  const Index bits = next();
  double value;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

Window Arguments::window() {
  const auto pair = [&](Index least) {
    return Pair{integer(least, INT32_MAX / 2), integer(least, INT32_MAX / 2)};
  };
  return {pair(1), pair(1), pair(INT32_MIN / 2), pair(1)};
}

View Arguments::view(bool will_write) {
  require(next() == kView, "an argument must be an array");
  const Index buffer = next(), offset = next(), rank = next();
  require(buffer >= 0 && buffer < buffer_count_, "there is no such buffer");
  require(rank >= 0 && rank <= kMostAxes && end_ - at_ >= 2 * rank, "an array has too many axes");
  const Memory& memory = buffers_[buffer];
  require(memory.is_writable || !will_write, "a result must be writable");
  View view;
  view.type = memory.type;
  view.rank = int(rank);
  for (Index axis = 0; axis < rank; ++axis) {
    view.shape[axis] = at_[axis];
    // The stride of a lone element is bounded by nothing, and kernels would multiply it.
    view.stride[axis] = at_[axis] > 1 ? at_[rank + axis] : 0;
  }
  at_ += 2 * rank;
  view.size = require_within(memory, offset, rank, view.shape, view.stride);
  view.data = view.size ? memory.data + offset * size_of(view.type) : memory.data;
  // Kernels look for dense runs, which such an axis should not break.
  for (Index axis = 0; axis < rank; ++axis)
    if (const Index given = at_[axis - rank];
        view.shape[axis] == 1 && given >= 0 && given <= memory.end - memory.begin)
      view.stride[axis] = given;
  return view;
}

View Arguments::operand() { return view(false); }
View Arguments::result() { return view(true); }

Input Arguments::images() { return operand().images().read_only(); }
const float* Arguments::floats(Index count) { return operand().floats(count); }
const float* Arguments::floats_if_any(Index count) {
  return skips_absent() ? nullptr : floats(count);
}

}  // namespace wingrad
