// Buffers whose lives do not overlap share a place in one arena. A run then touches the same few
// megabytes again and again, which stay in cache.
#pragma once

#include <vector>

#include "kernels.h"

namespace wingrad {

// From one launch to another, both included.
struct Life {
  Index buffer, first, last;
};

struct ArenaLayout {
  std::vector<Index> offsets;  // by buffer
  Index bytes = 0;
};

class ArenaPlanner {
 public:
  explicit ArenaPlanner(const std::vector<Life>& lives);

  // Each buffer gets the smallest gap that is large enough when its life begins.
  ArenaLayout lay_out(const std::vector<Index>& bytes_by_buffer) const;

 private:
  struct Event {
    Index launch;
    bool is_death;
    Index buffer;
  };

  std::vector<Event> events_;
};

}  // namespace wingrad
