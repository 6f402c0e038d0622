// Direct convolution, of any kernel, stride, dilation and groups, as an indirect matrix product:
// each output pixel is a row of A, given as pointers into the input, or to zeros for padding.
#include "kernels/convolution.h"
#include "kernels/destination.h"
#include "kernels/grid.h"
#include "kernels/patches.h"
#include "kernels/prefetch.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kBlockRows = 16 * kRows;
constexpr Index kFloatsPerPointer = sizeof(Address) / sizeof(float);
static_assert(sizeof(Word) == sizeof(Address));

class Block {
 public:
  Block(const Convolution& conv, const Segments& segments, Index group, const Pixels& pixels,
        Range rows, const Surveys<const float>* surveys, bool rounds)
      : segments_(segments),
        surveys_(surveys),
        rounds_(rounds),
        chunks_(segments.count, segments.length),
        rows_(rows.size()),
        depth_(segments.count * segments.length),
        segment_words_(ceil_div(segments.length, kWordBits)),
        weights_(conv.weights + group * round_up(conv.y.channels / conv.groups, kLanes) * depth_),
        destination_(conv.y, conv.epilogue, rows, group * (conv.y.channels / conv.groups), pixels) {
    const Index zeros_size = round_up(segments.length, kLine), pointers = segments.count * rows_;
    const Index method_size = surveys  ? BalancedRows::scratch_size(rows_)
                              : rounds ? RoundedRows::scratch_size(rows_)
                                       : 0;
    const Index tables = pointers * (1 + segment_words_) * kFloatsPerPointer + segments.count;
    const Index prologue_size = conv.prologue ? conv.prologue->scratch_size(rows_) : 0;
    float* const start = scratch(method_size + prologue_size + zeros_size + tables);
    float* const zeros = start + method_size + prologue_size;
    method_scratch_ = start;
    zero_floats(zeros, segments.length);
    patches_ = reinterpret_cast<const float**>(zeros + zeros_size);
    words_ = reinterpret_cast<Word*>(patches_ + pointers);
    is_needed_ = reinterpret_cast<bool*>(words_ + pointers * segment_words_);
    point_to_patches(conv, group, pixels, rows, zeros);
    if (conv.prologue)
      conv.prologue->apply(patches_, Cursor(rows.begin, conv.y.height, conv.y.width), rows_,
                           start + method_size);
    // A product as shallow as this would wait for its pixels.
    if (segments.count == 1 && !pixels.numbers && conv.depth.is_flat() &&
        max(conv.x.channels, conv.y.channels) <= Prefetches::kMostChannels)
      list_prefetches(conv, Cursor(rows.end, conv.y.height, conv.y.width));
  }

  void run(Range columns, bool skips_zeros) {
    multiply(columns, skips_zeros);
    destination_.complete(columns);
  }

 private:
  void multiply(Range columns, bool skips_zeros) {
    if (rounds_) return multiply_rounded(columns);
    Index column = columns.begin;
    // With a few rows, the time goes to reading the weights.
    if (skips_zeros && rows_ >= 2 * kRows &&
        skipping_pays(segments_.count * rows_, segments_.length, columns.size(), surveys_,
                      [&](Index i) { return patches_[i]; })) {
      find_nonzeros();
      for (; column + kStrip <= columns.end; column += kStrip) multiply_strip(column);
    }
    if (surveys_ && column == columns.begin) return multiply_paired(columns, *surveys_);
    for (; column < columns.end; column += kPanel)
      multiply_panel({column, min(column + kPanel, columns.end)});
  }

  void point_to_patches(const Convolution& conv, Index group, const Pixels& pixels, Range rows,
                        const float* zeros) {
    const Input& x = conv.x;
    const Window& window = conv.window;
    const Index first_input = group * (x.channels / conv.groups);
    for (Index segment = 0; segment < segments_.count; ++segment) {
      const Pair offset = segments_.offset(segment, window);
      const Index depth_tap = segments_.depth_tap(segment);
      bool is_needed = !conv.skips_padding;
      for_each_run(conv.y, pixels, rows, [&](Index row, const Cursor& at, Index length) WG_LAMBDA {
        const Index step = window.stride.x;
        const Index iy = at.y * window.stride.y + offset.y, ix = at.x * step + offset.x;
        const Index n = conv.depth.slice(at.n, depth_tap);
        const Range inside =
            n >= 0 && x.contains(iy, 0) ? taps_inside(ix, length, step, x.width) : Range{};
        is_needed |= inside.size() > 0;
        const float** to = patches_ + segment * rows_ + row;
        if (inside.size() < length) fill_pointers(to, length, zeros, 0);
        if (inside.size() > 0)
          fill_pointers(to + inside.begin, inside.size(),
                        x.pixel(n, iy, ix + inside.begin * step) + first_input, step * x.x_stride);
      });
      if (is_needed) needed_ = {needed_.size() ? needed_.begin : segment, segment + 1};
      is_needed_[segment] = is_needed;
    }
    if (!needed_.size()) needed_ = {0, 1}, is_needed_[0] = true;
  }

  // Segments that are padding in all rows are left out, so the sum may begin late and end early.
  bool needs(Index segment, Index count) const {
    return std::memchr(is_needed_ + segment, true, count);
  }
  bool begins_at(Index done) const { return done <= needed_.begin * segments_.length; }
  bool ends_at(Index done) const { return done >= needed_.end * segments_.length; }

  // The pixels of the block that this thread is likely to take next.
  void list_prefetches(const Convolution& conv, Cursor next) {
    constexpr Pair one{1, 1}, none{0, 0};
    const Input& residual = conv.epilogue.residual;
    prefetches_.add(conv.x, next, rows_, conv.window.stride, one, conv.window.padding);
    prefetches_.add(conv.epilogue.gate, next, rows_, one, one, none);
    if (residual.data != conv.y.data) prefetches_.add(residual, next, rows_, one, one, none);
    prefetches_.add(conv.y, next, rows_, one, one, none);
  }

  Index length_of(Index word) const { return min(kWordBits, segments_.length - word * kWordBits); }
  Word* words_of(Index segment, Index word) const {
    return words_ + (segment * segment_words_ + word) * rows_;
  }

  void find_nonzeros() {
    for (Index segment = 0; segment < segments_.count; ++segment)
      for (Index row = 0; row < rows_; ++row)
        for (Index word = 0; word < segment_words_; ++word)
          words_of(segment, word)[row] =
              nonzeros_of(patches_[segment * rows_ + row] + word * kWordBits, length_of(word));
  }

  void multiply_strip(Index column) const {
    const Index panel_stride = depth_ * kPanel;
    for (Index segment = 0; segment < segments_.count; ++segment) {
      Index done = segment * segments_.length;
      const float* b = weights_ + column * depth_ + done * kPanel;
      for (Index word = 0; word < segment_words_ && is_needed_[segment]; ++word) {
        const Index length = length_of(word);
        const bool is_first = begins_at(done), is_last = ends_at(done + length);
        GatheredProduct product{patches_ + segment * rows_, 0, word * kWordBits, 1, length, b};
        const Index next = is_last ? kStrip * depth_ - done * kPanel : length * kPanel;
        product.next_b =
            Lookahead(address(b, next), kWordBits * kPanel, sparse_steps_of(rows_), kSparseLines);
        destination_.add(product, {column, column + kStrip}, is_first, is_last,
                         Sparsity(words_of(segment, word), panel_stride));
        b += length * kPanel;
        done += length;
      }
    }
  }

  // Calls body(chunk, a product with its A).
  template <class Body>
  WG_INLINE void for_each_chunk(const Body& body) const {
    for (Index number = 0; number < chunks_.size(); ++number) {
      const Chunk chunk = chunks_[number];
      if (!needs(chunk.segments.begin, chunk.segments.size())) continue;
      GatheredProduct product{patches_ + chunk.segments.begin * rows_, rows_, chunk.offset,
                              chunk.segments.size(), chunk.length};
      product.rows = rows_;
      body(chunk, product);
    }
  }

  template <class... Method>
  WG_INLINE void add(const Chunk& chunk, const GatheredProduct& product, Range panel,
                     Method... method) {
    destination_.add(product, panel, begins_at(chunk.start), ends_at(chunk.start + chunk.depth()),
                     method...);
  }

  void multiply_panel(Range panel) {
    const Index width = round_up(panel.size(), kLanes);
    for_each_chunk([&](const Chunk& chunk, GatheredProduct& product) WG_LAMBDA {
      const Index size = chunk.depth() * width, steps = steps_of(rows_, chunk.depth());
      product.b = weights_ + panel.begin * depth_ + chunk.start * width;
      product.next_b = Lookahead(address(product.b, size), size, steps, 1);
      product.pixels_ahead = prefetches_.take(steps, 2);
      add(chunk, product, panel);
    });
  }

  // Calls body(panel), with the product's B set to that panel of the chunk.
  template <class Body>
  WG_INLINE void for_each_panel(const Chunk& chunk, GatheredProduct& product, Range columns,
                                const Body& body) const {
    const Index depth = chunk.depth(), steps = steps_of(rows_, depth);
    for (Index column = columns.begin; column < columns.end; column += kPanel) {
      const Range panel{column, min(column + kPanel, columns.end)};
      const Index next =
          panel.end < columns.end ? panel.end * depth_ : columns.begin * depth_ + depth * kPanel;
      product.b = weights_ + column * depth_ + chunk.start * round_up(panel.size(), kLanes);
      product.next_b =
          Lookahead(address(weights_, next + chunk.start * kPanel), depth * kPanel, steps, 1);
      body(panel);
    }
  }

  // Chunk by chunk, so that its balanced rows stay in L2 while the panels pass.
  void multiply_paired(Range columns, const Surveys<const float>& surveys) {
    for_each_chunk([&](const Chunk& chunk, GatheredProduct& product) WG_LAMBDA {
      BalancedRows balanced(product, surveys.typical_size(chunk.number), method_scratch_);
      for_each_panel(chunk, product, columns, [&](Range panel) WG_LAMBDA {
        const PanelSurvey* survey = surveys.at(chunk.number, panel.begin / kPanel);
        prefetch(reinterpret_cast<Address>(survey) + 2 * sizeof(PanelSurvey));
        panel.size() == kPanel ? add(chunk, product, panel, &balanced, survey)
                               : add(chunk, product, panel);
      });
    });
  }

  void multiply_rounded(Range columns) {
    for_each_chunk([&](const Chunk& chunk, GatheredProduct& product) WG_LAMBDA {
      const RoundedRows rounded(product, method_scratch_);
      for_each_panel(chunk, product, columns, [&](Range panel) WG_LAMBDA {
        product.pixels_ahead = prefetches_.take(steps_of(rows_, chunk.depth()), 2);
        add(chunk, product, panel, &rounded);
      });
    });
  }

  const Segments& segments_;
  const Surveys<const float>* const surveys_;  // or null, for plain sums
  const bool rounds_;                          // to bfloat16
  const Chunks chunks_;
  const Index rows_, depth_, segment_words_;
  const float* const weights_;
  const Destination destination_;
  Prefetches prefetches_;
  float* method_scratch_;
  const float** patches_;  // [segment][row]
  Word* words_;            // [segment][word][row]
  bool* is_needed_;        // [segment]
  Range needed_{0, 0};     // from the first such segment to the last
};

}  // namespace

void direct_convolution(const Convolution& conv, Range groups, Pixels pixels, bool skips_zeros) {
  const Index columns = conv.y.channels / conv.groups, channels = conv.x.channels / conv.groups;
  const Index depth = conv.depth.kernel * conv.window.kernel.y * conv.window.kernel.x * channels;
  const Grid paired = BalancedRows::grid(pixels.count, columns, groups.size());
  const Segments joined(conv.x, conv.y.width, conv.window, conv.groups, conv.depth);
  const bool rounds = conv.may_round && joined.length >= kShortestRoundedSegment &&
                      rounding_pays(pixels.count, columns, depth);
  const bool pairs = !rounds && conv.surveys && channels >= kShortestPairedSegment &&
                     pairing_pays(paired, depth, true);
  const Grid grid = pairs ? paired : Grid(pixels.count, kBlockRows, columns, groups.size());
  // The surveys know the weights by chunks of taps.
  const Segments segments(conv.x, conv.y.width, conv.window, conv.groups, conv.depth, !pairs);
  parallel_for(groups.size() * grid.tasks(), [&](Index index) {
    const Index task = index / groups.size(), group = groups.begin + index % groups.size();
    const Surveys<const float> surveys(conv.surveys, pairs ? group : 0, depth, columns);
    Block(conv, segments, group, pixels, grid.rows(task), pairs ? &surveys : nullptr, rounds)
        .run(grid.columns(task), skips_zeros);
  });
}

}  // namespace wingrad::WG_ISA
