#include "runtime/arena.h"

#include <algorithm>
#include <map>
#include <new>
#include <set>
#include <tuple>

namespace wingrad {
namespace {

constexpr Index kCacheLine = 64;

// The free parts of an arena. All is free from `top_` on.
class Gaps {
 public:
  Index take(Index size) {
    const auto fitting = by_size_.lower_bound({size, 0});
    if (fitting == by_size_.end()) {
      if (size > PTRDIFF_MAX / 2 - top_) throw std::bad_alloc();
      return (top_ += size) - size;
    }
    const Index start = fitting->second;
    release(start + size, remove(ends_.find(start)));
    return start;
  }

  void release(Index start, Index end) {
    if (start == end) return;
    if (const auto after = ends_.find(end); after != ends_.end()) end = remove(after);
    if (auto before = ends_.lower_bound(start);
        before != ends_.begin() && (--before)->second == start) {
      start = before->first;
      remove(before);
    }
    if (end == top_) {
      top_ = start;
    } else {
      ends_[start] = end;
      by_size_.insert({end - start, start});
    }
  }

 private:
  // Returns the gap's end.
  Index remove(std::map<Index, Index>::iterator gap) {
    const auto [start, end] = *gap;
    by_size_.erase({end - start, start});
    ends_.erase(gap);
    return end;
  }

  Index top_ = 0;
  std::map<Index, Index> ends_;                // by start
  std::set<std::pair<Index, Index>> by_size_;  // size and start
};

}  // namespace

ArenaPlanner::ArenaPlanner(const std::vector<Life>& lives) {
  for (const Life& life : lives) {
    events_.push_back({life.first, false, life.buffer});
    events_.push_back({std::max(life.first, life.last), true, life.buffer});
  }
  std::sort(events_.begin(), events_.end(), [](const Event& a, const Event& b) {
    return std::tie(a.launch, a.is_death, a.buffer) < std::tie(b.launch, b.is_death, b.buffer);
  });
}

ArenaLayout ArenaPlanner::lay_out(const std::vector<Index>& bytes_by_buffer) const {
  ArenaLayout layout{std::vector<Index>(bytes_by_buffer.size())};
  Gaps gaps;
  for (const Event& event : events_) {
    const Index bytes = bytes_by_buffer[event.buffer];
    if (bytes > PTRDIFF_MAX / 2) throw std::bad_alloc();
    const Index size = (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
    Index& offset = layout.offsets[event.buffer];
    if (!size) continue;
    if (event.is_death) {
      gaps.release(offset, offset + size);
    } else {
      offset = gaps.take(size);
      layout.bytes = std::max(layout.bytes, offset + size);
    }
  }
  return layout;
}

}  // namespace wingrad
