#include "kernels/integer_images.h"

namespace wingrad::WG_ISA {

Byte flip_of(const View& view, int rank) {
  require(view.type == Type::uint8_ || view.type == Type::int8_, "an array has the wrong dtype");
  require(view.rank == rank, "an array has the wrong number of dimensions");
  require(view.size > 0, "an array must not be empty");
  for (int axis = 0; axis < rank; ++axis)
    require(view.shape[axis] <= INT32_MAX, "a dimension must be below 2^31");
  return view.type == Type::int8_ ? 0x80 : 0;
}

LevelImages::LevelImages(const View& view) : flip(flip_of(view, 4)) {
  const Index *shape = view.shape, *stride = view.stride;
  require(stride[1] == 1 || shape[1] == 1, "channels must be adjacent in memory");
  Byte* first = reinterpret_cast<Byte*>(view.data);
  Images::operator=(
      {first, shape[0], shape[2], shape[3], shape[1], stride[0], stride[2], stride[3]});
  end = first + 1;
  for (int axis = 0; axis < 4; ++axis) end += max(0, (shape[axis] - 1) * stride[axis]);
}

}  // namespace wingrad::WG_ISA
