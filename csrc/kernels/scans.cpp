// Running sums and products along one axis.
#include "kernels/lines.h"

namespace wingrad::WG_ISA {
namespace {

template <class Number, class Total, bool kMultiplies>
void scan(const AlongAxis& lines) {
  const Index size = lines.x.shape[lines.axis], x_step = lines.x_stride(),
              y_step = lines.y_stride();
  const auto next = [](Total total, Number term)
                        WG_LAMBDA { return kMultiplies ? total * term : total + term; };
  const bool lies_across = lines.lies_across();
  lines.for_each(2, lies_across ? 4 * kLine : 1, [=](Index many, Line x, Line y) {
    if (lies_across && many > 1) {
      Total totals[AlongAxis::kMostLines];
      for (Index line = 0; line < many; ++line)
        totals[line] = y.at<Number>(line) = x.at<Number>(line);
      for (Index i = 1; i < size; ++i)
        for (Index line = 0; line < many; ++line) {
          totals[line] = next(totals[line], x.at<Number>(line, i * x_step));
          y.at<Number>(line, i * y_step) = Number(totals[line]);
        }
      return;
    }
    for (Index line = 0; line < many; ++line) {
      Total total = y.at<Number>(line) = x.at<Number>(line);
      for (Index i = 1; i < size; ++i) {
        total = next(total, x.at<Number>(line, i * x_step));
        y.at<Number>(line, i * y_step) = Number(total);
      }
    }
  });
}

// Floats are totalled in double precision. Integers wrap around, which unsigned ones may.
template <bool kMultiplies>
void scan_any(const AlongAxis& lines) {
  const Type type = lines.x.type;
  if (type == Type::float32_) return scan<float, double, kMultiplies>(lines);
  if (type == Type::float64_) return scan<double, double, kMultiplies>(lines);
  if (type == Type::int32_) return scan<std::uint32_t, std::uint32_t, kMultiplies>(lines);
  require(type == Type::int64_, "an array has the wrong dtype");
  scan<std::uint64_t, std::uint64_t, kMultiplies>(lines);
}

}  // namespace

WG_KERNEL(scan) {
  const AlongAxis lines(arguments);
  require(lines.x.type == lines.y.type, "an array has the wrong dtype");
  require(lines.x.has_shape_of(lines.y), "the shapes differ");
  arguments.flag() ? scan_any<true>(lines) : scan_any<false>(lines);
}

}  // namespace wingrad::WG_ISA
