#include "kernels/integer_table.h"

#include "kernels/integer_images.h"

namespace wingrad::WG_ISA {

Table::Table(const View& view) {
  flip_of(view, 1);
  const Byte* entries = static_cast<const Byte*>(view.adjacent(view.type, 256));
#if defined(__AVX2__)
  for (int row = 0; row < 16; ++row) {
    using Row = Byte __attribute__((vector_size(16)));
    const Row before = row % 8 ? read<Row>(entries + 16 * row - 16) : Row{};
    for (int block = 0; block < kBytes; block += 16)
      write(reinterpret_cast<Byte*>(&differences_[row / 8][row % 8]) + block,
            read<Row>(entries + 16 * row) ^ before);
  }
#else
  std::memcpy(entries_, entries, 256);
#endif
}

WG_KERNEL(look_up) {
  const View result = arguments.result(), levels = arguments.operand();
  const Table table(arguments.operand());
  flip_of(result, 2);
  const Byte flip = flip_of(levels, 2);
  const Index rows = levels.shape[0], columns = levels.shape[1];
  require(result.has_shape_of(levels), "the shapes differ");
  require(columns == 1 || (result.stride[1] == 1 && levels.stride[1] == 1),
          "columns must be adjacent in memory");
  const auto look_up = [&, flip](Range some_rows, Range range) WG_LAMBDA {
    const Index x_stride = levels.stride[0], y_stride = result.stride[0];
    const Byte* const first_x = reinterpret_cast<const Byte*>(levels.data);
    Byte* const first_y = reinterpret_cast<Byte*>(result.data);
    for (Index row = some_rows.begin; row < some_rows.end; ++row) {
      const Byte* x = first_x + row * x_stride;
      Byte* y = first_y + row * y_stride;
      Index i = range.begin;
      for (; i + kBytes <= range.end; i += kBytes) write(y + i, table(read<Bytes>(x + i) ^ flip));
      if (i == range.end) continue;
      Byte last[kBytes]{};
      copy_bytes(x + i, last, range.end - i);
      write(last, table(read<Bytes>(last) ^ flip));
      copy_bytes(last, y + i, range.end - i);
    }
  };
  if (rows == 1)
    parallel_ranges(columns, 1, 64, [&](Range range) { look_up({0, 1}, range); });
  else
    parallel_ranges(rows, columns, 1, [&](Range some) { look_up(some, {0, columns}); });
}

}  // namespace wingrad::WG_ISA
