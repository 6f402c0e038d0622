// Reading attention's arguments, and finding each head's share of them.
#include "kernels/attention.h"

namespace wingrad::WG_ISA::attention {
namespace {

// Gives NaN or infinity if there is one, since their bits are the largest integers.
float largest_magnitude(const Features& matrix, Index rows) {
  IntVec largest{};
  for (Index row = 0; row < rows; ++row)
    for (Index i = 0; i < matrix.columns; i += kLanes) {
      const IntVec bits = IntVec(magnitude(load(matrix.row(row) + i, matrix.columns - i)));
      largest = bits > largest ? bits : largest;
    }
  for (int lane = 1; lane < kLanes; ++lane)
    if (largest[lane] > largest[0]) largest[0] = largest[lane];
  return Vec(largest)[0];
}

float* gather_rows(Features& matrix, Index rows, float* room) {
  const Index stride = round_up(matrix.columns, kLine);
  if (matrix.stride >= 0 && matrix.stride <= stride) return room;
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < matrix.columns; i += kLine)
      prefetch(address(matrix.data, (row + 8) * matrix.stride + i));
    copy_floats(matrix.row(row), room + row * stride, matrix.columns);
  }
  matrix = {room, stride, matrix.columns};
  return room + rows * stride;
}

}  // namespace

void Head::gather(float* room) { gather_rows(v, keys, gather_rows(k, keys, room)); }

float Head::find_reach() const {
  for (int i = 0; i < mask_count; ++i)
    if (masks[i].how == Masking::multiply) return kInfinity;
  const float others = largest_magnitude(v, keys) + largest_magnitude(gradient, queries);
  // Twice the bound, so that rounding cannot exceed it.
  const float bound = largest_magnitude(q, queries) * __builtin_fabsf(scale) *
                      largest_magnitude(k, keys) * float(2 * depth);
  return bound < kInfinity && others < kInfinity ? bound : kInfinity;
}

Batch::Batch(Arguments& arguments) : q(arguments.operand()) {
  v = arguments.operand();
  require(q.rank >= 2 && v.rank == q.rank && q.size > 0 && v.size > 0,
          "attention takes batches of matrices that are not empty");
  const int last = q.rank - 1;
  queries = q.shape[last - 1], depth = q.shape[last];
  keys = v.shape[last - 1], width = v.shape[last];
  heads = q.size / queries / depth;
  // So that scratch and tasks can be counted.
  checked_product(checked_product(max(queries, keys), max(depth, width)), 1 << 16);
  checked_product(checked_product(heads, max(queries, keys)), 1 << 16);
  features(q, queries, depth), features(v, keys, width);
  k = features(arguments.operand(), keys, depth);
  scale = float(arguments.real());
  fill = float(arguments.real());
  const auto bound = [&](Index otherwise) {
    return arguments.skips_absent() ? otherwise : min(max(arguments.integer(), -queries), keys);
  };
  band.begin = bound(-queries);
  band.end = bound(keys) + 1;
  guard = Guard(arguments.integer(0, Index(Guard::nan)));
  mask_count = int(arguments.integer(0, kMostMasks));
  for (int i = 0; i < mask_count; ++i) {
    masking[i] = Masking(arguments.integer(0, Index(Masking::blank)));
    const Type type = masking[i] < Masking::select ? Type::float32_ : Type::bool_;
    masks[i] =
        matrices(arguments.operand(), type, queries, masking[i] == Masking::blank ? 1 : keys);
  }
  drops = !arguments.skips_absent();
  threshold = drops ? std::int32_t(arguments.integer(INT32_MIN, INT32_MAX)) : INT32_MIN;
  gain = drops ? float(arguments.real()) : 1;
  if (drops) query_bits = matrices(arguments.operand(), Type::int32_, queries, 1);
  if (drops) key_bits = matrices(arguments.operand(), Type::int32_, 1, keys);
}

View Batch::matrices(const View& view, Type type, Index rows, Index columns) const {
  require(view.type == type && view.rank == q.rank, "attention got an array of another kind");
  for (int axis = 0; axis < view.rank; ++axis) {
    const Index wanted = axis == view.rank - 1   ? columns
                         : axis == view.rank - 2 ? rows
                                                 : q.shape[axis];
    require(view.shape[axis] == wanted, "attention got an array of another shape");
  }
  return view;
}

View Batch::features(const View& view, Index rows, Index columns) const {
  matrices(view, Type::float32_, rows, columns);
  require(columns == 1 || view.stride[view.rank - 1] == 1, "attention needs adjacent features");
  return view;
}

Index Batch::offset_of(const View& view, Index head) {
  Index offset = 0;
  for (int axis = view.rank - 3; axis >= 0; --axis)
    offset += head % view.shape[axis] * view.stride[axis], head /= view.shape[axis];
  return offset;
}

Features Batch::features_of(const View& view, Index head) const {
  const auto matrix = matrix_of<const float>(view, head);
  return {matrix.data, matrix.row_stride, view.shape[view.rank - 1]};
}

Head Batch::head(Index number) const {
  Head head{*this, features_of(q, number), features_of(k, number), features_of(v, number), {}, {},
            {}};
  for (int i = 0; i < mask_count; ++i) {
    Mask& mask = head.masks[i];
    mask.how = masking[i];
    if (masks[i].type == Type::float32_) {
      mask.floats = matrix_of<const float>(masks[i], number);
    } else {
      mask.flags = matrix_of<const std::uint8_t>(masks[i], number);
      mask.floats = {nullptr, mask.flags.row_stride, mask.flags.column_stride};
    }
  }
  if (drops) head.query_bits = matrix_of<const std::int32_t>(query_bits, number);
  if (drops) head.key_bits = matrix_of<const std::int32_t>(key_bits, number);
  return head;
}

}  // namespace wingrad::WG_ISA::attention
