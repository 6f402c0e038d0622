// Adding to the rows of a table that indices name, as an embedding's gradient does.
#include "kernels/common.h"

namespace wingrad::WG_ISA {

void add_rows(const Rows& values, const std::int64_t* rows, float* table, Index height) {
  // A thread owns a range of the table, so each row's sum runs in the order of the indices however
  // many threads there are.
  const Index width = values.channels;
  const Index parts = max(1, min(thread_count(), values.rows * width / 8192));
  parallel_for(parts, [&](Index part) {
    const Range owned = share(height, parts, part);
    for (Index i = 0; i < values.rows; ++i) {
      const Index row = rows[i];
      if (row < owned.begin || row >= owned.end) continue;
      const float* from = values.data + i * width;
      float* to = table + row * width;
      for (Index c = 0; c < width; c += kLanes)
        store(to + c, load(to + c, width - c) + load(from + c, width - c), width - c);
    }
  });
}

}  // namespace wingrad::WG_ISA
