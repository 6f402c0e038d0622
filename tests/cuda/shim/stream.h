// Work runs as soon as it is queued or, while a stream is captured, each time its graph is
// launched.
#pragma once

#include <functional>
#include <vector>

struct Stream {
  bool is_capturing = false;
  std::vector<std::function<void()>> recorded;
};

inline void enqueue(Stream* stream, std::function<void()> work) {
  if (stream && stream->is_capturing)
    stream->recorded.push_back(std::move(work));
  else
    work();
}
