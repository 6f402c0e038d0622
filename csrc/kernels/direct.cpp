// Direct convolution, of any kernel, stride, dilation and groups, as an indirect matrix product:
// each output pixel is a row of A, given as pointers into the input, or to zeros for padding.
#include "kernels/destination.h"
#include "kernels/grid.h"
#include "kernels/patches.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kBlockRows = 16 * kRows;
constexpr Index kFloatsPerPointer = sizeof(Address) / sizeof(float);

void convolve_block(const Convolution& conv, const Segments& segments, Index group, Range rows,
                    Range columns) {
  const Input& x = conv.x;
  const Window& window = conv.window;
  const Index outputs = conv.y.channels / conv.groups,
              first_input = group * (x.channels / conv.groups);
  const Index count = rows.size(), depth = segments.count * segments.length;

  const Index zeros_size = round_up(segments.length, kLine);
  float* zeros = scratch(zeros_size + segments.count * count * kFloatsPerPointer);
  zero_floats(zeros, segments.length);
  const float** patches = reinterpret_cast<const float**>(zeros + zeros_size);
  const Cursor first(rows.begin, conv.y.height, conv.y.width);
  for (Index segment = 0; segment < segments.count; ++segment) {
    const Pair offset = segments.offset(segment, window);
    first.for_each_run(count, [&](Index row, const Cursor& at, Index length) WG_LAMBDA {
      const Index step = window.stride.x;
      const Index iy = at.y * window.stride.y + offset.y, ix = at.x * step + offset.x;
      const Range inside = x.contains(iy, 0) ? taps_inside(ix, length, step, x.width) : Range{};
      const float** to = patches + segment * count + row;
      if (inside.size() < length) fill_pointers<const float>(to, length, zeros, 0);
      if (inside.size() > 0)
        fill_pointers(to + inside.begin, inside.size(),
                      x.pixel(at.n, iy, ix + inside.begin * step) + first_input, step * x.x_stride);
    });
  }

  // A chunk is several short segments or a part of a long one.
  const Index chunk_length = ceil_div(segments.length, ceil_div(segments.length, kChunkDepth));
  const Index chunk_segments =
      ceil_div(segments.count, ceil_div(segments.count, max(1, kChunkDepth / segments.length)));
  const Destination destination(conv.y, conv.epilogue, rows, group * outputs);
  const float* b = conv.weights + (group * round_up(outputs, kLanes) + columns.begin) * depth;
  for (Index column = columns.begin; column < columns.end; column += kPanel) {
    const Range panel{column, min(column + kPanel, columns.end)};
    const Index width = round_up(panel.size(), kLanes);
    Index done = 0;
    for (Index segment = 0; segment < segments.count; segment += chunk_segments) {
      for (Index offset = 0; offset < segments.length; offset += chunk_length) {
        GatheredProduct product{patches + segment * count,
                                count,
                                offset,
                                min(chunk_segments, segments.count - segment),
                                min(chunk_length, segments.length - offset),
                                b};
        const Index steps = product.segments * product.length;
        b += steps * width;
        product.next_b = Lookahead(address(b), steps * width, steps_of(count, steps), 1);
        destination.add(product, panel, done == 0, done + steps == depth);
        done += steps;
      }
    }
  }
}

}  // namespace

void direct_convolution(const Convolution& conv) {
  const Segments segments(conv.x, conv.y.width, conv.window, conv.groups);
  const Grid grid(conv.y.pixels(), kBlockRows, conv.y.channels / conv.groups, conv.groups);
  parallel_for(conv.groups * grid.tasks(), [&](Index index) {
    const Index task = index / conv.groups;
    convolve_block(conv, segments, index % conv.groups, grid.rows(task), grid.columns(task));
  });
}

}  // namespace wingrad::WG_ISA
