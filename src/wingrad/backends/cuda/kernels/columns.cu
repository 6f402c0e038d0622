// Convolution as a matrix product.
#include "epilogue.cuh"

// A matrix for each group of channels, with a row for each output pixel from `first` on, and a
// column for each tap and channel of the group.
struct Columns {
  T* data;
  Index groups, rows, channels;
  Index group_stride, row_stride, tap_stride, channel_stride;
  Index first;

  WG_INLINE T* of(Index channel) const {
    const Index within = groups == 1 ? channel : take_digit(channel, channels);
    return data + (groups == 1 ? 0 : channel) * group_stride + within * channel_stride;
  }
};

// Copies each window of x into its row. Only the sizes of y are read.
WG_KERNEL unfold(Images<T> x, Images<T> y, Window window, Columns columns) {
  WG_FOR_EACH(item, columns.rows * x.channels) {
    // Neighbouring threads write neighbouring values, whichever way the matrix lies.
    const bool rows_are_adjacent = columns.row_stride == 1;
    Index slow = item;
    const Index fast = take_digit(slow, rows_are_adjacent ? columns.rows : x.channels);
    const Index row = rows_are_adjacent ? fast : slow, channel = rows_are_adjacent ? slow : fast;
    const Element output = y.element(columns.first + row, channel);
    T* to = columns.of(channel) + row * columns.row_stride;
    window.for_each_tap(output.at, [&](Point, Point input) {
      *to = x.padded(output.image, channel, input);
      to += columns.tap_stride;
    });
  }
}

// The adjoint of `unfold`: each element of x is the sum of its copies among these rows.
WG_KERNEL fold_back(Columns columns, Images<T> y, Window window, Images<T> x, Index accumulates,
                    Epilogue finish) {
  WG_FOR_EACH(item, x.count()) {
    const Element input = x.element(item);
    const T* from = columns.of(input.channel);
    const Index first_row = input.image * y.size.z * y.size.y * y.size.x - columns.first;
    T sum = accumulates ? x(input) : 0;
    window.for_each_reader(input.at, y.size, [&](Point tap, Point output) {
      const Index row = first_row + y.place(output);
      if (row >= 0 && row < columns.rows)
        sum += from[row * columns.row_stride + window.number(tap) * columns.tap_stride];
    });
    x(input) = finish(sum, input);
  }
}
