// Reading attention's masks, and telling from them which keys need not be scored.
#include "kernels/attention.h"

namespace wingrad::WG_ISA::attention {
namespace {

constexpr Index kStrip = 16;  // keys that are skipped together

Interval extent_of_flags(const Matrix<const std::uint8_t>& flags, Range rows, Range columns) {
  typedef std::uint8_t Bytes __attribute__((vector_size(kStrip), aligned(1), may_alias));
  Bytes least = ~Bytes{}, most{};
  const auto see = [&](Bytes some) WG_LAMBDA { least = some < least ? some : least, most |= some; };
  for (Index row = rows.begin; row < rows.end; ++row) {
    Index at = columns.begin;
    for (; at + kStrip <= columns.end && flags.column_stride == 1; at += kStrip)
      see(*reinterpret_cast<const Bytes*>(flags.at(row, at)));
    for (; at < columns.end; ++at) see(Bytes{} + *flags.at(row, at));
  }
  bool all = true, any = false;
  for (int lane = 0; lane < kStrip; ++lane) all &= least[lane] != 0, any |= most[lane] != 0;
  return {float(all), float(any)};
}

Interval extent_of_floats(const Matrix<const float>& floats, Range rows, Range columns) {
  Vec least = splat(kInfinity), most = -least;
  IntVec has_nan{};
  const auto see = [&](Vec some) WG_LAMBDA {
    least = at_most(least, some), most = at_least(most, some), has_nan |= some != some;
  };
  for (Index row = rows.begin; row < rows.end; ++row) {
    Index at = columns.begin;
    for (; at + kLanes <= columns.end && floats.column_stride == 1; at += kLanes)
      see(load(floats.at(row, at)));
    for (; at < columns.end; ++at) see(splat(*floats.at(row, at)));
  }
  if (nonzero_lanes(Vec(has_nan))) return {__builtin_nanf(""), __builtin_nanf("")};
  Interval all{least[0], most[0]};
  for (int lane = 1; lane < kLanes; ++lane) {
    if (least[lane] < all.least) all.least = least[lane];
    if (most[lane] > all.most) all.most = most[lane];
  }
  return all;
}

}  // namespace

const float* Mask::row(Index query, Range keys, float* room) const {
  const Index step = floats.column_stride;
  if (floats.data && step == 1) return floats.at(query, keys.begin);
  if (floats.data)
    for (Index i = 0; i < keys.size(); ++i) room[i] = *floats.at(query, keys.begin + i);
  else if (const std::uint8_t* from = flags.at(query, keys.begin); step == 1)
    for (Index i = 0; i < keys.size(); ++i) room[i] = from[i];
  else
    for (Index i = 0; i < keys.size(); ++i) room[i] = from[i * step];
  return room;
}

Interval Mask::entries(Range queries, Range keys) const {
  if (is_same_for_all_queries()) queries.end = queries.begin + 1;
  return floats.data ? extent_of_floats(floats, queries, keys)
                     : extent_of_flags(flags, queries, keys);
}

bool Mask::changes_nothing(Range queries, Range keys) const {
  if (how == Masking::blank) return true;  // it acts on the result
  const float neutral = how == Masking::add ? 0 : 1;
  // Two corners settle it for most blocks that a mask does change.
  if (entry(queries.begin, keys.end - 1) != neutral ||
      entry(queries.end - 1, keys.begin) != neutral)
    return false;
  const Interval all = entries(queries, keys);
  return all.least == neutral && all.most == neutral;
}

// A weight underflows if its score is far below the row's largest. That is at least the worst case
// for any one key, and most masks show a query the first key, the last or its own.
float Horizon::find_negligible() const {
  float floor = kInfinity;
  for (Index query = rows_.begin; query < rows_.end; ++query) {
    const Index own = max(query + head_.keys - head_.queries, 0);
    float top = -kInfinity;
    for (const Index key : {Index(0), own, head_.keys - 1})
      if (const float score = masked_score(-head_.reach(), query, key); score > top) top = score;
    if (top < floor) floor = top;
  }
  return floor + (kUnderflow - 1);
}

float Horizon::masked_score(float score, Index query, Index key) const {
  if (!head_.band.has(key - query)) score = -kInfinity;
  for (int i = 0; i < head_.mask_count; ++i)
    if (const Mask& mask = head_.masks[i]; mask.how != Masking::blank)
      score = head_.masked(score, mask.how, mask.entry(query, key));
  return score;
}

bool Horizon::hides(Range keys) {
  // Two corners clear most blocks. A mask above this seldom outweighs the reach, which costs a
  // pass.
  constexpr float kLow = -500;
  if (masked_score(0, rows_.end - 1, keys.begin) > kLow ||
      masked_score(0, rows_.begin, keys.end - 1) > kLow || head_.reach() == kInfinity)
    return false;
  // Rounding is monotonic, so the largest score and the largest entries give an upper bound.
  const Range shown = head_.in_band(rows_);
  float ceiling = keys.begin < shown.end && shown.begin < keys.end ? head_.reach() : -kInfinity;
  for (int i = 0; i < head_.mask_count; ++i) {
    const Mask& mask = head_.masks[i];
    if (mask.how == Masking::blank) continue;
    const Interval entries = mask.entries(rows_, keys);
    if (mask.how == Masking::add)
      ceiling += entries.most;
    else if (!entries.most || (!entries.least && ceiling == ceiling && !(head_.fill <= ceiling)))
      ceiling = head_.fill;
  }
  if (ceiling == -kInfinity) return true;
  if (negligible_ != negligible_) negligible_ = find_negligible();
  return ceiling < negligible_;
}

Range Horizon::trimmed(Range keys) {
  if (!head_.mask_count && !head_.band_hides_any(rows_, keys)) return keys;
  if (hides(keys)) return {};
  while (keys.size() > kStrip && hides({keys.begin, keys.begin + kStrip})) keys.begin += kStrip;
  while (keys.size() > kStrip) {
    const Range last{(keys.end - 1) / kStrip * kStrip, keys.end};
    if (!hides(last)) break;
    keys.end = last.begin;
  }
  return keys;
}

}  // namespace wingrad::WG_ISA::attention
