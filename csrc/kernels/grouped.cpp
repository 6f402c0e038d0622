// Products in which each group of rows has a matrix of its own, as in a mixture of experts.
#include "kernels/gemm.h"

namespace wingrad::WG_ISA {
namespace {

// The rows of each group, from where they end. An end that is out of order gives an empty group.
class Groups {
 public:
  Groups(Arguments& arguments, Index count, Index rows)
      : ends_(static_cast<const std::int64_t*>(arguments.operand().adjacent(Type::int64_, count))),
        rows_(rows) {}

  Range next() {
    const Index begin = done;
    done = max(begin, min(Index(*ends_++), rows_));
    return {begin, done};
  }

  Index done = 0;

 private:
  const std::int64_t* ends_;
  Index rows_;
};

Strided read_matrices(Arguments& arguments) {
  const Strided x = arguments.operand().strided();
  require(x.shape[0] == 1, "there is one batch dimension too many");
  require(is_adjacent_along(x, 2) || is_adjacent_along(x, 3), "rows or columns must be contiguous");
  return x;
}

Strided part_of(const Strided& x, Index matrix, Range rows) {
  return {x.data + matrix * x.stride[1] + rows.begin * x.stride[2],
          {1, 1, rows.size(), x.shape[3]},
          {0, 0, x.stride[2], x.stride[3]}};
}

Strided transposed(const Strided& x) {
  return {x.data, {1, 1, x.shape[3], x.shape[2]}, {0, 0, x.stride[3], x.stride[2]}};
}

Output dense_matrix(float* data, Index rows, Index columns) {
  return {data, 1, 1, rows, columns, 0, 0, columns};
}

}  // namespace

WG_KERNEL(grouped_matmul) {
  const Strided x = read_matrices(arguments), weights = read_matrices(arguments);
  const Index rows = x.shape[2], depth = x.shape[3], columns = weights.shape[3];
  require(x.shape[1] == 1 && weights.shape[2] == depth, "the matrices do not fit");
  Groups groups(arguments, weights.shape[1], rows);
  float* y = arguments.result().floats(checked_product(rows, columns));
  for (Index group = 0; group < weights.shape[1]; ++group)
    if (const Range own = groups.next(); own.size())
      multiply_matrices(part_of(x, 0, own), part_of(weights, group, {0, depth}),
                        dense_matrix(y + own.begin * columns, own.size(), columns), {}, false);
  zero_floats(y + groups.done * columns, (rows - groups.done) * columns);
}

WG_KERNEL(grouped_outer) {
  const Strided x = read_matrices(arguments), y = read_matrices(arguments);
  require(x.shape[1] == 1 && y.shape[1] == 1 && x.shape[2] == y.shape[2],
          "the matrices do not fit");
  const Index count = arguments.integer(1, INT32_MAX), area = x.shape[3] * y.shape[3];
  Groups groups(arguments, count, x.shape[2]);
  float* sums = arguments.result().floats(checked_product(count, area));
  for (Index group = 0; group < count; ++group, sums += area) {
    if (const Range own = groups.next(); own.size())
      multiply_matrices(transposed(part_of(x, 0, own)), part_of(y, 0, own),
                        dense_matrix(sums, x.shape[3], y.shape[3]), {}, false);
    else
      zero_floats(sums, area);
  }
}

}  // namespace wingrad::WG_ISA
