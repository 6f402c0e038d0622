#include "kernels/paired.h"

#include "runtime/instruction_sets.h"

namespace wingrad::WG_ISA {
namespace {

// (Σ|x|)² / Σx² tells how many values of equal size a row amounts to.
constexpr float kLeastSupport = 10;
// Of a row's sum of squares. Within these, the squares and its scale are normal floats.
constexpr float kLeastSquare = 0x1p-64f, kLargestSquare = 0x1p64f;

// The sign with which each term of a period, times its neighbour, enters the row's own term.
constexpr struct Signs {
  float at[kPeriod]{};
  constexpr Signs() {
    for (int four = 0; four < kPeriod / 4; ++four) at[4 * four] = is_negated(four) ? 1 : -1;
  }
} kSigns;

// The power of two that is nearest to √square.
WG_INLINE Vec root_as_power_of_two(Vec square) {
  return Vec(((IntVec(square) >> 1) + 0x20000000) & 0x7f800000);
}
WG_INLINE Vec inverse_of_power(Vec power) { return Vec(0x7f000000 - IntVec(power)); }

// The products below use every register and nearly every issue slot. Left to itself, the compiler
// reorders them, and then moves and spills.
#if defined(__FMA__)
WG_INLINE void add_product(Vec& sum, Vec a, Vec b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
WG_INLINE Vec held(Vec value) {
  asm volatile("" : "+v"(value));
  return value;
}
#else
WG_INLINE void add_product(Vec& sum, Vec a, Vec b) { sum += a * b; }
WG_INLINE Vec held(Vec value) { return value; }
#endif

using PairedSums = Sums<kPairedRows, kVectors>;

template <bool Negated>
WG_INLINE void add_pair(PairedSums& sums, const float* a, const float* b) {
  Vec y0[kVectors], y1[kVectors];
  WG_UNROLL for (int i = 0; i < kVectors; ++i) {
    y0[i] = held(load(b + i * kLanes));
    y1[i] = held(load(b + kPanel + i * kLanes));
  }
  WG_UNROLL for (int row = 0; row < kPairedRows; ++row) {
    const Vec x0 = held(splat(a[row * kPeriod])), x1 = held(splat(a[row * kPeriod + 1]));
    WG_UNROLL for (int i = 0; i < kVectors; ++i) {
      const Vec left = held(Negated ? y1[i] - x0 : y1[i] + x0);
      const Vec right = held(Negated ? x1 - y0[i] : x1 + y0[i]);
      add_product(sums.at[row][i], left, right);
    }
  }
}

WG_INLINE void add_plain(PairedSums& sums, const float* a, const float* b) {
  Vec y[kVectors];
  WG_UNROLL for (int i = 0; i < kVectors; ++i) y[i] = held(load(b + i * kLanes));
  WG_UNROLL for (int row = 0; row < kPairedRows; ++row) {
    const Vec x = held(splat(a[row * kPeriod]));
    WG_UNROLL for (int i = 0; i < kVectors; ++i) add_product(sums.at[row][i], x, y[i]);
  }
}

// Moves `a` past a group's rows.
WG_INLINE void add_chunk(PairedSums& sums, const float*& a, const float* b, std::size_t depth,
                         Lookahead& next_b) {
  constexpr int kLinesPerLook = kPanel / kLine + (kPanel < kLine);
  const bool looks_twice = next_b.stride > 64 * kLinesPerLook;
  for (const float* end = b + depth / kPeriod * kPeriod * kPanel; b != end;
       a += kPairedRows * kPeriod, b += kPeriod * kPanel) {
    WG_UNROLL for (int four = 0; four < kPeriod / 4; ++four) {
      if (four == 0) next_b.fetch<kLinesPerLook>(0);
      if (four == 2) {
        if (looks_twice) Lookahead(next_b).skip(64 * kLinesPerLook).fetch<kLinesPerLook>();
        next_b.skip(next_b.stride);
      }
      const Index k = 4 * four;
      is_negated(four) ? add_pair<true>(sums, a + k, b + k * kPanel)
                       : add_pair<false>(sums, a + k, b + k * kPanel);
      add_plain(sums, a + k + 2, b + (k + 2) * kPanel);
      add_plain(sums, a + k + 3, b + (k + 3) * kPanel);
    }
  }
  if (depth % kPeriod == 0) return;
  for (std::size_t k = 0; k < depth % kPeriod; ++k) add_plain(sums, a + k, b + k * kPanel);
  a += kPairedRows * kPeriod;
}

}  // namespace

bool pairing_pays(const Grid& grid, Index depth, bool is_surveyed) {
  const Index rows = grid.rows(0).size(), panels = grid.columns(0).size() / kPanel;
  // With fewer rows, the time goes to reading B.
  if (!pairs_products() || depth < kLeastPairedDepth || rows < 36 || !panels) return false;
  // In cycles of a Zen 3, for one row and one panel.
  const float chunk = float(Chunks(1, depth)[0].depth()), saved = 0.15f * chunk - 3;
  return saved > (0.5f * chunk + 20) / panels + (is_surveyed ? 0 : 3 * chunk / rows);
}

BalancedRows::BalancedRows(const GatheredProduct& product, float size, float* scratch)
    : depth_(product.segments * product.length),
      group_size_(kPairedRows * round_up(depth_, kPeriod)),
      values_(scratch) {
  constexpr Index kRowsAhead = 2;
  const auto segment = [&](Index i, Index row) WG_LAMBDA {
    return product.a[i * product.a_stride + row] + product.a_offset;
  };
  alignas(64) float joined[kChunkDepth];
  for (Index number = 0; number < product.rows && size; ++number) {
    for (Index i = 0; i < product.segments; ++i) {
      if (product.segments > 1)
        copy_floats(segment(i, number), joined + i * product.length, product.length);
      for (Index k = 0; k < product.length && number + kRowsAhead < product.rows; k += kLine)
        prefetch(address(segment(i, number + kRowsAhead), k));
    }
    rows_[count_].number = number;
    if (balance(product.segments > 1 ? joined : segment(0, number), size, row_at(count_),
                rows_[count_]))
      ++count_;
    else
      plain_[plain_count_++] = number;
  }
  pad_last_group();
}

WG_INLINE float* BalancedRows::row_at(Index place) const {
  return values_ + place / kPairedRows * group_size_ + place % kPairedRows * kPeriod;
}

WG_INLINE bool BalancedRows::balance(const float* from, float size, float* to, Row& row) const {
  constexpr int kParts = kPeriod / kLanes;
  const Index depth = depth_, whole = depth / kPeriod * kPeriod;
  const IntVec neighbours = lane_numbers(std::make_integer_sequence<int, kLanes>()) ^ 1;
  Vec sums[kParts] = {}, squares[kParts] = {}, pairs[kParts] = {};
  for (Index k = 0; k < whole; k += kPeriod) WG_UNROLL for (int i = 0; i < kParts; ++i) {
      const Vec value = load(from + k + i * kLanes);
      sums[i] += magnitude(value), squares[i] += value * value;
      pairs[i] += value * permuted(value, neighbours);
    }
  Vec term{};
  WG_UNROLL for (int i = 0; i < kParts; ++i) {
    term += pairs[i] * load(kSigns.at + i * kLanes);
    if (i > 0) sums[0] += sums[i], squares[0] += squares[i];
  }
  for (Index k = whole; k < depth; k += kLanes) {
    const Vec value = load(from + k, depth - k);
    sums[0] += magnitude(value), squares[0] += value * value;
  }
  const float sum = quick_sum_of_lanes(sums[0]), square = quick_sum_of_lanes(squares[0]);
  if (!(square > kLeastSquare && square < kLargestSquare && sum * sum >= kLeastSupport * square))
    return false;

  const Vec unscale = root_as_power_of_two(splat(square * (1 / (depth * size * size))));
  const Vec scale = inverse_of_power(unscale);
  for (Index k = 0; k < whole; k += kPeriod)
    WG_UNROLL for (Index i = 0; i < kPeriod; i += kLanes)
        store(to + k * kPairedRows + i, load(from + k + i) * scale);
  for (Index k = whole; k < depth; k += kLanes)
    store(to + whole * kPairedRows + k - whole, load(from + k, depth - k) * scale);
  row.term = quick_sum_of_lanes(term) * scale[0] * scale[0];
  row.unscale = unscale[0];
  return true;
}

void BalancedRows::move_row(Index from, Index to) {
  rows_[to] = rows_[from];
  for (Index k = 0; k < group_size_; k += kPairedRows * kPeriod)
    std::memmove(row_at(to) + k, row_at(from) + k, kPeriod * sizeof(float));
}

// Whatever the scratch held might be denormal, and so slow.
void BalancedRows::pad_last_group() {
  for (Index place = count_; place % kPairedRows; ++place) move_row(count_ - 1, place);
}

// Lists the places of the rows whose results it has refused, and returns their number.
template <class End>
__attribute__((noinline)) Index BalancedRows::multiply_groups(const GatheredProduct& product,
                                                              const PanelSurvey& survey,
                                                              Index* refused) const {
  const Index depth = depth_;
  const Index periods = ceil_div(count_, kPairedRows) * (depth / kPeriod);
  Lookahead next_b(product.next_b.next, depth * kPanel, periods, 2 * ceil_div(kPanel, kLine));
  const float* const b = product.b;
  const RowFinisher<End, kVectors> finisher(product);
  const Vec least_peak = splat(survey.least_peak);
  Vec terms[kVectors];
  WG_UNROLL for (int i = 0; i < kVectors; ++i) terms[i] = load(survey.terms + i * kLanes);
  Index refusals = 0;
  const float* a = values_;
  for (const Row *rows = rows_, *end = rows_ + count_; rows < end; rows += kPairedRows) {
    if (product.unpacked_b) product.unpacked_b->fetch();
    PairedSums sums;
    WG_UNROLL for (int row = 0; row < kPairedRows; ++row) {
      finisher.fetch(rows[row].target);
      WG_UNROLL for (int i = 0; i < kVectors; ++i) sums.at[row][i] = rows[row].term + terms[i];
    }
    add_chunk(sums, a, b, depth, next_b);
    WG_UNROLL for (int row = 0; row < kPairedRows; ++row) {
      if (row > 0 && rows + row == end) break;
      const Vec* own = sums.at[row];
      Vec peak = magnitude(own[0]);
      WG_UNROLL for (int i = 1; i < kVectors; ++i) peak = at_least(peak, magnitude(own[i]));
      if (__builtin_expect(!any(peak > least_peak), 0)) {
        refused[refusals++] = rows + row - rows_;
        continue;
      }
      const Vec unscale = splat(rows[row].unscale);
      finisher.finish(rows[row].target, [&](int i) WG_LAMBDA { return own[i] * unscale; });
    }
  }
  return refusals;
}

void BalancedRows::multiply(const GatheredProduct& product, const PanelSurvey& survey) {
  if (!count_ || !survey.least_peak) return multiply_gathered(product);
  for (Index place = 0; place < round_up(count_, kPairedRows) && !knows_outputs_; ++place) {
    Row& row = rows_[place];
    row.target = {product.y[row.number], product.addend ? product.addend[row.number] : nullptr,
                  product.gate ? product.gate[row.number] : nullptr};
  }
  knows_outputs_ = true;
  Index refused[kMostRows];
  const Index refusals = with_ending(
      product, [&](auto end) { return multiply_groups<decltype(end)>(product, survey, refused); });
  // Such a row would most likely fail in the next panels too.
  for (Index i = refusals - 1; i >= 0; --i) {
    plain_[plain_count_++] = rows_[refused[i]].number;
    move_row(--count_, refused[i]);
  }
  if (refusals) pad_last_group();
  if (plain_count_) multiply_plainly(product);
}

void BalancedRows::multiply_plainly(const GatheredProduct& product) const {
  constexpr Index kBatch = 4 * kRows;
  const float *a[kChunkDepth / kShortestPairedSegment * kBatch], *addend[kBatch], *gate[kBatch];
  float* y[kBatch];
  GatheredProduct part = product;
  part.a = a, part.a_stride = kBatch, part.y = y;
  part.addend = product.addend ? addend : nullptr, part.gate = product.gate ? gate : nullptr;
  for (Index first = 0; first < plain_count_; first += kBatch) {
    part.rows = min(kBatch, plain_count_ - first);
    for (Index row = 0; row < part.rows; ++row) {
      const Index number = plain_[first + row];
      for (Index i = 0; i < product.segments; ++i)
        a[i * kBatch + row] = product.a[i * product.a_stride + number];
      y[row] = product.y[number];
      if (product.addend) addend[row] = product.addend[number];
      if (product.gate) gate[row] = product.gate[number];
    }
    multiply_gathered(part);
    part.next_b.skip(part.next_b.stride * steps_of(part.rows, depth_));
  }
}

}  // namespace wingrad::WG_ISA
