// Adding to the rows of a table that indices name, as an embedding's gradient does.
#include "kernels/common.h"

namespace wingrad::WG_ISA {

// An index may count from the end only if the last argument allows it.
WG_KERNEL(add_rows) {
  const Rows values = arguments.operand().rows();
  const auto* rows =
      static_cast<const std::int64_t*>(arguments.operand().adjacent(Type::int64_, values.rows));
  const Rows table = arguments.result().rows();
  const Index height = table.rows, least = arguments.flag() ? -height : 0;
  require(table.channels == values.channels, "the rows' lengths differ");
  for (Index i = 0; i < values.rows; ++i)
    require(rows[i] >= least && rows[i] < height, "there is no such row");
  // A thread owns a range of the table, so each row's sum runs in the order of the indices however
  // many threads there are.
  const Index width = values.channels;
  const Index parts = max(1, min(thread_count(), values.rows * width / 8192));
  parallel_for(parts, [&](Index part) {
    const Range owned = share(height, parts, part);
    for (Index i = 0; i < values.rows; ++i) {
      const Index row = rows[i] + (rows[i] < 0) * height;
      if (row < owned.begin || row >= owned.end) continue;
      const float* from = values.row(i);
      float* to = table.row(row);
      for (Index c = 0; c < width; c += kLanes)
        store(to + c, load(to + c, width - c) + load(from + c, width - c), width - c);
    }
  });
}

}  // namespace wingrad::WG_ISA
