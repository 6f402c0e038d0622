// The process's one pool of worker threads.
#pragma once

#include "kernels.h"

namespace wingrad {

int thread_count();
void set_thread_count(int count);

void run_tasks(Index count, void (*task)(const void* context, Index index), const void* context);

// Calls task(0) ... task(count - 1), in any order and on any threads, and waits for them.
//
// Each thread starts on its own contiguous share, so that consecutive kernels find their rows in
// the same core's cache, and then helps the others. While the pool serves one caller, a second
// runs its tasks alone. Results never depend on who ran a task.
template <class Task>
WG_INLINE void parallel_for(Index count, const Task& task) {
  run_tasks(
      count, [](const void* context, Index i) { (*static_cast<const Task*>(context))(i); }, &task);
}

}  // namespace wingrad
