#include "runtime/threads.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace wingrad {
namespace {

// Long enough to bridge the Python between two kernels, short enough to leave the cores to others.
constexpr auto kSpinTime = std::chrono::milliseconds(2);

// Waits for a moment, and now and then lets a thread that shares this core run.
void relax(unsigned spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  if (spins % 256 == 255) std::this_thread::yield();
}

// Tasks, dealt out in a contiguous share for each thread.
class Job {
 public:
  Job(Index count, void (*task)(const void*, Index), const void* context, Index threads)
      : shares_(threads), task_(task), context_(context) {
    for (Index i = 0; i < threads; ++i) {
      shares_[i].next = (count * i + threads - 1) / threads;
      shares_[i].end = (count * (i + 1) + threads - 1) / threads;
    }
  }

  // Returns when no task is left to start, however few threads take part.
  void work(std::size_t self) noexcept {
    try {
      for (std::size_t offset = 0; offset < shares_.size(); ++offset) {
        Share& share = shares_[(self + offset) % shares_.size()];
        for (Index i; (i = share.next++) < share.end;) task_(context_, i);
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow_failure() const {
    if (failed_) std::rethrow_exception(error_);
  }

 private:
  struct alignas(128) Share {
    std::atomic<Index> next{0};
    Index end = 0;
  };

  std::vector<Share> shares_;
  void (*const task_)(const void*, Index);
  const void* const context_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

class Pool {
 public:
  ~Pool() {
    stopping_ = true;
    wake();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(Job& job, std::size_t threads) {
    while (workers_.size() + 1 < threads)
      workers_.emplace_back(&Pool::serve, this, workers_.size() + 1);
    job_ = &job;
    ++epoch_;
    if (sleepers_ > 0) wake();
    job.work(0);
    // Wait only for workers that joined in: one that the system has not scheduled costs nothing.
    ++epoch_;
    for (unsigned spins = 0; working_ > 0; ++spins) relax(spins);
  }

 private:
  void wake() {
    std::lock_guard lock(sleep_mutex_);
    wakeup_.notify_all();
  }

  void serve(std::size_t self) {
    for (unsigned seen = 0; !stopping_;) {
      const auto has_news = [&] { return epoch_ != seen || stopping_; };
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      for (unsigned spins = 0; !has_news(); ++spins) {
        relax(spins);
        if (spins % 64 == 63 && std::chrono::steady_clock::now() > deadline) {
          std::unique_lock lock(sleep_mutex_);
          ++sleepers_;
          wakeup_.wait(lock, has_news);
          --sleepers_;
        }
      }
      seen = epoch_;
      if (seen % 2 == 0) continue;
      ++working_;
      if (epoch_ == seen) job_->work(self);
      --working_;
    }
  }

  std::vector<std::thread> workers_;
  Job* job_ = nullptr;
  alignas(128) std::atomic<unsigned> epoch_{0};  // odd while a job is open to workers
  std::atomic<bool> stopping_{false};
  alignas(128) std::atomic<int> working_{0};
  std::atomic<int> sleepers_{0};
  std::mutex sleep_mutex_;
  std::condition_variable wakeup_;
};

std::atomic<int> threads{1};
std::atomic<bool> busy{false};  // whoever sets this owns `pool`
Pool* pool = nullptr;
thread_local OpenMpTeam borrowed;

void run_on_team(Job& job, const OpenMpTeam& team) {
  auto work = [&] { job.work(team.thread_number()); };
  team.parallel([](void* closure) { (*static_cast<decltype(work)*>(closure))(); }, &work, team.size,
                0);
}

struct Release {
  ~Release() { busy = false; }
};

// A forked child has none of the parent's workers. It abandons their pool and starts its own.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  busy = false;
});

}  // namespace

int thread_count() { return borrowed.size ? borrowed.size : threads.load(); }

void set_thread_count(int count) {
  while (busy.exchange(true)) std::this_thread::yield();
  const Release release;
  delete pool;
  pool = nullptr;
  threads = count;
}

void borrow_threads(const OpenMpTeam& team) { borrowed = team; }

void run_tasks(Index count, void (*task)(const void*, Index), const void* context) {
  if (count < 2 || thread_count() == 1 || busy.exchange(true)) {
    for (Index i = 0; i < count; ++i) task(context, i);
    return;
  }
  const Release release;
  Job job(count, task, context, thread_count());
  if (borrowed.parallel) {
    run_on_team(job, borrowed);
  } else {
    if (!pool) pool = new Pool;
    pool->run(job, thread_count());
  }
  job.rethrow_failure();
}

}  // namespace wingrad
