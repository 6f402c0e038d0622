#include "kernels/walk.h"

namespace wingrad::WG_ISA {

Walk::Walk(const View* views, int count, int leader) : count_(count) {
  const View& first = views[leader];
  const auto depth = [&](int axis) {
    const Index stride = first.stride[axis];
    return stride ? max(stride, -stride) : PTRDIFF_MAX;
  };
  int order[kMostAxes], axes = 0;
  for (int axis = 0; axis < first.rank; ++axis) {
    if (first.shape[axis] == 1) continue;
    int place = axes++;
    for (; place > 0 && depth(order[place - 1]) < depth(axis); --place)
      order[place] = order[place - 1];
    order[place] = axis;
  }
  for (int view = 0; view < count; ++view) {
    require(views[view].has_shape_of(first), "the shapes differ");
    data_[view] = views[view].data;
  }
  for (int i = 0; i < axes; ++i) {
    const Index size = first.shape[order[i]];
    const auto bytes = [&](int view) {
      return views[view].stride[order[i]] * size_of(views[view].type);
    };
    bool merges = rank_ > 0;
    for (int view = 0; view < count && merges; ++view)
      merges = stride_[view][rank_ - 1] == bytes(view) * size;
    if (!merges) shape_[rank_++] = 1;
    shape_[rank_ - 1] *= size;
    for (int view = 0; view < count; ++view) stride_[view][rank_ - 1] = bytes(view);
  }
  while (rank_ < 2) {
    shape_[rank_] = 1;
    for (int view = 0; view < count; ++view)
      stride_[view][rank_] = rank_ ? 0 : size_of(views[view].type);
    if (++rank_ == 2) swap_axes(0, 1);
  }
  for (int view = 0; view < count && !is_transposed_; ++view) {
    const Index size = size_of(views[view].type);
    if (column_stride(view) == size || column_stride(view) == 0) continue;
    for (int axis = 0; axis < rank_ - 1 && !is_transposed_; ++axis)
      if ((is_transposed_ = stride_[view][axis] == size)) swap_axes(axis, rank_ - 2);
  }
}

void Walk::swap_axes(int first, int second) {
  const auto swap = [&](Index* values) {
    const Index value = values[first];
    values[first] = values[second];
    values[second] = value;
  };
  swap(shape_);
  for (int view = 0; view < count_; ++view) swap(stride_[view]);
}

void Walk::cut(Index tile_rows, Index tile_columns) {
  for (int axis = 0; axis < rank_; ++axis) {
    step_[axis] = axis == rank_ - 1 ? tile_columns : axis == rank_ - 2 ? tile_rows : 1;
    tiles_[axis] = ceil_div(shape_[axis], step_[axis]);
  }
}

Index Walk::tiles() const {
  Index count = 1;
  for (int axis = 0; axis < rank_; ++axis) count *= tiles_[axis];
  return count;
}

}  // namespace wingrad::WG_ISA
