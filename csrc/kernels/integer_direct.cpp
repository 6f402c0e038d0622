// Integer convolutions and matrix products as plain sums: patches of levels times packed weights.
#include "kernels/grid.h"
#include "kernels/integer_convolution.h"
#include "kernels/integer_outliers.h"
#include "kernels/integer_patches.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kMostRows = 64, kMostPatchWords = 64 * 1024;

// The packed weights. There is one set, or for a batch of matrices one for each image.
//
// A vector is wider than a narrow group, so `merged` neighbouring groups make one bundle, whose
// matrix has zeros off its diagonal blocks. Each filter's total comes first, and then a panel with
// a 1 for each term of a filter. Then each bundle has the bounds for its outliers, and its weights
// as [panel][quad][column].
struct Layout {
  Index sets, groups, merged, taps;
  Index filters, channels;      // of a group
  Index bundles;                // of a set
  Index columns, terms, depth;  // of a bundle

  Layout(Arguments& arguments, Index all_filters, Index channels, Pair kernel, Index groups)
      : sets(arguments.integer(1, INT32_MAX)),
        groups(groups),
        merged(arguments.integer(1, groups)),
        taps(kernel.y * kernel.x),
        filters(all_filters / groups),
        channels(channels),
        bundles(groups / merged),
        columns(merged * filters),
        terms(checked_product(taps, merged * channels)),
        depth(ceil_div(terms, 4)) {
    require(all_filters % groups == 0 && groups % merged == 0, "the groups do not fit");
    require(terms <= INT32_MAX, "a sum must have fewer than 2^31 terms");
    require(merged == 1 || columns <= kPanel, "merged groups must fit one panel");
  }

  Index total_words() const {
    return round_up(checked_product(sets, groups * filters) + kLanes, kLine);
  }
  // The filters of one group all have the same terms, so one vector of them is enough.
  Index term_vectors() const { return merged > 1 ? ceil_div(columns, kLanes) : 1; }
  Index bound_words() const { return round_up(depth + Outliers::kQuadsAtOnce, kLine); }
  // `bundle` counts through all sets.
  Index bundle_at(Index bundle) const {
    return total_words() + round_up(term_vectors() * kLanes * depth, kLine) +
           checked_product(bundle, bound_words() + round_up(columns, kLanes) * depth);
  }
  Index panel_at(Index bundle, Index column) const {
    return bundle_at(bundle) + bound_words() + column * depth;
  }
  Index words() const { return bundle_at(sets * bundles); }
};

void pack_panel(const Filters& weight, const Layout& layout, Index bundle, Index first,
                Word* packed) {
  const Index width = vectors_from(first, layout.columns) * kLanes;
  const Index count = min(width, layout.columns - first), apart = weight.stride[1];
  const Index set = bundle / layout.bundles, origin = bundle % layout.bundles * layout.columns;
  Word* panel = packed + layout.panel_at(bundle, first);
  std::memset(panel, 0, width * layout.depth * sizeof(Word));
  const Byte flip = weight.flip ^ 0x80;
  Index term = 0;
  for (Index y = 0; y < weight.shape[3]; ++y)
    for (Index x = 0; x < weight.shape[4]; ++x)
      for (Index group = 0; group < layout.merged; ++group) {
        const Range own{max(0, group * layout.filters - first),
                        min(count, (group + 1) * layout.filters - first)};
        for (Index channel = 0; channel < layout.channels; ++channel, ++term) {
          const Byte* from = weight.at(set, origin + first, channel, y, x);
          Byte* to = reinterpret_cast<Byte*>(panel + term / 4 * width) + term % 4;
          for (Index c = own.begin; c < own.end; ++c) to[4 * c] = from[c * apart] ^ flip;
        }
      }

  for (Index c = 0; c < count; c += kLanes) {
    Words totals{};
    for (Index step = 0; step < layout.depth; ++step) {
      const Quads quads = Quads::of_signed(read<Words>(panel + step * width + c));
      totals += pair_products(quads.even + quads.odd, Shorts{} + 1);
    }
    std::memcpy(packed + bundle * layout.columns + first + c, &totals,
                min(kLanes, count - c) * sizeof(Word));
  }
}

void mark_terms(const Layout& layout, Word* packed) {
  const Index width = layout.term_vectors() * kLanes;
  Word* panel = packed + layout.total_words();
  for (Index term = 0; term < layout.terms; ++term) {
    const Index group = term / layout.channels % layout.merged;
    const Range own = layout.merged > 1
                          ? Range{group * layout.filters, (group + 1) * layout.filters}
                          : Range{0, width};
    for (Index c = own.begin; c < own.end; ++c) panel[term / 4 * width + c] |= 1 << term % 4 * 8;
  }
}

void find_bounds(const Layout& layout, Index bundle, Word* packed) {
  Word* bounds = packed + layout.bundle_at(bundle);
  const Word* panels = packed + layout.panel_at(bundle, 0);
  constexpr Index kSteps = 32;  // of one panel, before the next
  for (Index first = 0; first < layout.depth; first += kSteps) {
    const Index steps = min(kSteps, layout.depth - first);
    WeightBound found[kSteps];
    for (Index column = 0; column < layout.columns; column += kPanel) {
      const Index vectors = vectors_from(column, layout.columns);
      const Word* weights = panels + column * layout.depth + first * vectors * kLanes;
      for (Index step = 0; step < steps; ++step)
        for (Index v = 0; v < vectors; ++v, weights += kLanes)
          found[step].see(read<Words>(weights));
    }
    for (Index step = 0; step < steps; ++step) bounds[first + step] = found[step].quad();
  }
  for (Index step = layout.depth; step < layout.bound_words(); ++step)
    bounds[step] = bounds[step - layout.depth];
}

class Direct {
 public:
  Direct(const IntegerConvolution& conv, const Layout& layout, const Word* packed)
      : conv_(conv), layout_(layout), packed_(packed) {}

  // The pixels and the columns are those of the bundle.
  void multiply(Index bundle, Range pixels, Range columns) const {
    const Index rows = pixels.size(), depth = layout_.depth, within = bundle % layout_.bundles;
    const Index quads = round_up(rows * depth + Outliers::kQuadsAtOnce, kLine),
                of_sums = rows * kSumColumns;
    Word* const sums = reinterpret_cast<Word*>(
        scratch(of_sums + quads + rows * kPanel + Outliers::words_for(quads)));
    Word *const a = sums + of_sums, *const row_totals = a + quads;
    Outliers outliers(row_totals + rows * kPanel);

    const Index first = bundle / layout_.bundles * (conv_.y.pixels / layout_.sets) + pixels.begin;
    const Index channels = layout_.merged * layout_.channels;
    Patches(conv_, {within * channels, (within + 1) * channels}, depth)
        .gather(Cursor(first, conv_.height, conv_.width), rows, a);
    const auto [kernel, centre] = prepare(a, rows, bundle, columns.size(), outliers);
    if (conv_.has_filter_zeros) {
      const Word* ones = packed_ + layout_.total_words();
      const Matrix<Word> to{row_totals, kPanel};
      const Index vectors = layout_.term_vectors();
      const IntegerProduct totals{{a, depth}, ones, kFromZero, to, rows, depth, vectors};
      kernel(totals);
      outliers.add_to(totals);
    }

    for (Index begin = columns.begin; begin < columns.end; begin += kSumColumns) {
      const Index end = min(begin + kSumColumns, columns.end), origin = within * layout_.columns;
      const Range filters{origin + begin, origin + end};
      conv_.y.prefetch({first, first + rows}, filters);
      Word start[kSumColumns];
      conv_.start(start, filters, centre, packed_ + bundle * layout_.columns + begin, terms());
      for (Index column = begin; column < end; column += kPanel) {
        const Index vectors = vectors_from(column, end), words = vectors * kLanes * depth;
        const Word* b = packed_ + layout_.panel_at(bundle, column);
        const Matrix<const Word> from{start + (column - begin), 0};
        const Matrix<Word> to{sums + (column - begin), kSumColumns};
        IntegerProduct product{{a, depth}, b, from, to, rows, depth, vectors};
        product.next_b = lookahead(Address(b + words), words, rows, depth);
        kernel(product);
        outliers.add_to(product);
      }
      if (conv_.has_filter_zeros) subtract_filter_zeros(sums, rows, filters, row_totals);
      conv_.y.finish(sums, kSumColumns, {first, first + rows}, filters);
    }
  }

 private:
  struct Prepared {
    IntegerKernel kernel;
    int centre;
  };

  Index terms() const { return layout_.taps * layout_.channels; }  // of one filter

  Prepared prepare(Word* a, Index rows, Index bundle, Index columns, Outliers& outliers) const {
    if (prefers_small_bytes()) {
      const Word* bounds = packed_ + layout_.bundle_at(bundle);
      Word can_saturate = 0;
      for (Index step = 0; step < layout_.depth; ++step) can_saturate |= bounds[step];
      if (!can_saturate) return {kernel_for(Factors::kSmallBytes), 0};
      const int centre = int(max(0, conv_.zero_point - kHighestZeroPoint));
      if (outliers.take_from(a, rows, layout_.depth, bounds, centre, columns))
        return {kernel_for(Factors::kSmallBytes), centre};
    }
    const int centre = byte_centre();
    for (Index at = 0; centre && at < rows * layout_.depth; at += kLanes)
      write(a + at, read<Bytes>(a + at) - Byte(centre));
    return {kernel_for(Factors::kBytes), centre};
  }

  // Σ (x - centre)(w - f) = Σ (x - centre) w - f Σ (x - centre)
  void subtract_filter_zeros(Word* sums, Index rows, Range filters, const Word* totals) const {
    const int* zeros = conv_.filter_zeros.from(filters.begin);
    const Index step = layout_.merged > 1;
    for (Index row = 0; row < rows; ++row, sums += kSumColumns, totals += kPanel)
      for (Index c = 0; c < filters.size(); c += kLanes)
        write(sums + c,
              read<Words>(sums + c) - read<Words>(zeros + c) * read<Words>(totals + c * step));
  }

  const IntegerConvolution& conv_;
  const Layout& layout_;
  const Word* const packed_;
};

}  // namespace

WG_KERNEL(pack_integers) {
  const Filters weight(arguments.operand());
  const Layout layout(arguments, weight.shape[1], weight.shape[2],
                      {weight.shape[3], weight.shape[4]}, arguments.integer(1, weight.shape[1]));
  require(layout.sets == weight.shape[0], "the shapes differ");
  Word* packed = words_in(arguments.result(), layout.words());
  std::memset(packed, 0, layout.bundle_at(0) * sizeof(Word));
  mark_terms(layout, packed);
  const Index bundles = layout.sets * layout.bundles, panels = ceil_div(layout.columns, kPanel);
  parallel_ranges(bundles * panels, layout.terms * kPanel, 1, [&](Range range) {
    for (Index i = range.begin; i < range.end; ++i)
      pack_panel(weight, layout, i / panels, i % panels * kPanel, packed);
  });
  parallel_ranges(bundles, layout.depth * layout.columns, 1, [&](Range range) {
    for (Index bundle = range.begin; bundle < range.end; ++bundle)
      find_bounds(layout, bundle, packed);
  });
}

WG_KERNEL(convolve_integers) {
  const IntegerConvolution conv(arguments);
  const Index groups = arguments.integer(1, min(conv.x.channels, conv.y.channels));
  const Layout layout(arguments, conv.y.channels, conv.x.channels / groups, conv.window.kernel,
                      groups);
  require(conv.x.channels % groups == 0 && (layout.sets == 1 || layout.sets == conv.x.batch),
          "the groups do not fit");
  const Direct direct(conv, layout, words_in(arguments.operand(), layout.words()));
  const Index bundles = layout.sets * layout.bundles;
  const Index most_rows = max(4, min(kMostRows, kMostPatchWords / layout.depth));
  const Grid grid(conv.y.pixels / layout.sets, most_rows, layout.columns, bundles, 4);
  // The bundles of a set go by turns, so that each thread keeps to its own pixels.
  const Index for_each_set = layout.bundles * grid.tasks();
  parallel_for(layout.sets * for_each_set, [&](Index task) {
    const Index cell = task % for_each_set / layout.bundles;
    const Index bundle = task / for_each_set * layout.bundles + task % layout.bundles;
    if (grid.rows(cell).size()) direct.multiply(bundle, grid.rows(cell), grid.columns(cell));
  });
}

}  // namespace wingrad::WG_ISA
