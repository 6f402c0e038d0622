// The process's one pool of worker threads.
#pragma once

#include "kernels.h"

namespace wingrad {

int thread_count();
void set_thread_count(int count);

// The workers of an OpenMP runtime that another library has loaded.
struct OpenMpTeam {
  void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);  // GOMP_parallel
  int (*thread_number)();                                                      // omp_get_thread_num
  int size;
};

// Runs this thread's tasks on that team, until it is called again with an empty one. Idle workers
// spin, so two pools that take turns would take the cores from each other.
void borrow_threads(const OpenMpTeam& team);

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
