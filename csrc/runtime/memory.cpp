#include "runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <set>
#include <vector>

namespace wingrad {
namespace {

constexpr std::size_t kHeader = 64;  // holds the block's size, and keeps the alignment
constexpr std::size_t kSmallestPooled = 64 << 10;
constexpr std::size_t kHugePage = 2 << 20;
// One small array that lives long would spoil a larger block for the size that it was made for.
constexpr std::size_t kLargestSplit = 64 << 20;
constexpr std::size_t kAlwaysKept = 64 << 20;
constexpr std::uint64_t kLongestIdle = 1 << 13;  // in allocations

// Eight sizes to an octave: at most an eighth is wasted, and similar shapes share blocks.
std::size_t size_class(std::size_t bytes) {
  // A pooled block can be split and merged, and must still consist of whole pages.
  static const std::size_t page = sysconf(_SC_PAGESIZE);
  std::size_t step = bytes < kSmallestPooled ? 64 : page;
  while (step * 16 <= bytes) step *= 2;
  return (bytes + step - 1) / step * step;
}

char* obtain(std::size_t bytes) {
  if (bytes < kSmallestPooled)
    return static_cast<char*>(::operator new(bytes, std::align_val_t(64)));
  // Spare room at both ends lets the kernel put huge pages under the whole block.
  const std::size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char* start = static_cast<char*>(mapped);
  if (slack) {
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(start) % kHugePage;
    munmap(start, skipped);
    munmap(start + skipped + bytes, slack - skipped);
    start += skipped;
#ifdef MADV_HUGEPAGE
    madvise(start, bytes, MADV_HUGEPAGE);
#endif
  }
  return start;
}

class Pool {
 public:
  char* take(std::size_t bytes) {
    std::lock_guard lock(mutex);
    ++clock_;
    char* start = carve(bytes);
    if (!start) {
      merge_neighbours();
      start = carve(bytes);
    }
    trim(std::max(peak_, live_ + bytes), live_ + bytes);
    if (!start) start = obtain(bytes);
    live_ += bytes;
    peak_ = std::max(peak_, live_);
    return start;
  }

  void give_back(char* start, std::size_t bytes) {
    std::lock_guard lock(mutex);
    live_ -= bytes;
    // Such a block serves only its own size, which the temporaries of a conversion never repeat.
    if (bytes > kLargestSplit && large_sizes_freed_.insert(bytes).second) {
      munmap(start, bytes);
      return;
    }
    idle_bytes_ += bytes;
    idle_.push_back({start, bytes, clock_});
  }

  std::mutex mutex;

 private:
  struct Idle {
    char* start;
    std::size_t bytes;
    std::uint64_t since;
  };

  // From the smallest idle block that is large enough, or null.
  char* carve(std::size_t bytes) {
    auto best = idle_.end();
    for (auto block = idle_.begin(); block != idle_.end(); ++block) {
      const bool fits = block->bytes >= bytes && block->bytes <= std::max(bytes, kLargestSplit);
      if (fits && (best == idle_.end() || block->bytes <= best->bytes)) best = block;
    }
    if (best == idle_.end()) return nullptr;
    char* start = best->start;
    best->start += bytes;
    best->bytes -= bytes;
    idle_bytes_ -= bytes;
    if (!best->bytes) idle_.erase(best);
    return start;
  }

  // Only when nothing fits, so that the unused rest of a large block can grow old.
  void merge_neighbours() {
    std::sort(idle_.begin(), idle_.end(),
              [](const Idle& a, const Idle& b) { return std::less()(a.start, b.start); });
    std::size_t kept = 0;
    for (const Idle& block : idle_) {
      Idle* last = kept ? &idle_[kept - 1] : nullptr;
      if (last && last->start + last->bytes == block.start &&
          last->bytes + block.bytes <= kLargestSplit)
        *last = {last->start, last->bytes + block.bytes, std::max(last->since, block.since)};
      else
        idle_[kept++] = block;
    }
    idle_.resize(kept);
    std::sort(idle_.begin(), idle_.end(),
              [](const Idle& a, const Idle& b) { return a.since < b.since; });
  }

  // Holds the total near the program's own peak, and lets go of sizes that it no longer uses.
  void trim(std::size_t peak, std::size_t live) {
    auto oldest = idle_.begin();
    for (; oldest != idle_.end(); ++oldest) {
      const bool fits = live + idle_bytes_ <= peak + peak / 2 + kAlwaysKept;
      if (fits && clock_ - oldest->since < kLongestIdle) break;
      munmap(oldest->start, oldest->bytes);
      idle_bytes_ -= oldest->bytes;
    }
    idle_.erase(idle_.begin(), oldest);
  }

  std::vector<Idle> idle_;  // the latest, and so the likeliest to be in cache, last
  std::set<std::size_t> large_sizes_freed_;
  std::size_t live_ = 0, peak_ = 0, idle_bytes_ = 0;
  std::uint64_t clock_ = 0;
};

Pool& pool = *new Pool;  // never destroyed: arrays may outlive static objects

[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { pool.mutex.lock(); }, [] { pool.mutex.unlock(); }, [] { pool.mutex.unlock(); });

std::atomic<Index> scratch_peak{0};

}  // namespace

void* allocate(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) throw std::bad_alloc();
  const std::size_t size = size_class(bytes + kHeader);
  char* start = size < kSmallestPooled ? obtain(size) : pool.take(size);
  *reinterpret_cast<std::size_t*>(start) = size;
  return start + kHeader;
}

void release(void* block) noexcept {
  char* start = static_cast<char*>(block) - kHeader;
  const std::size_t size = *reinterpret_cast<std::size_t*>(start);
  if (size < kSmallestPooled) return ::operator delete(start, std::align_val_t(64));
  pool.give_back(start, size);
}

void return_free_memory() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

Buffer::Buffer(Index floats) : data(static_cast<float*>(allocate(floats * sizeof(float)))) {}

Buffer::~Buffer() { release(data); }

float* scratch(Index floats) {
  thread_local std::unique_ptr<Buffer> buffer;
  thread_local Index capacity = 0;
  if (floats > capacity) {
    // At least a huge page, which spreads over the cache evenly where small pages collide.
    const Index wanted = std::max(floats, Index(kHugePage / sizeof(float)));
    buffer = std::make_unique<Buffer>(wanted);
    capacity = wanted;
  }
  for (Index peak = scratch_peak;
       floats > peak && !scratch_peak.compare_exchange_weak(peak, floats);) {
  }
  return buffer ? buffer->data : nullptr;
}

char* registers(Index bytes) {
  thread_local std::unique_ptr<Buffer> buffer;
  thread_local Index capacity = -1;
  if (bytes > capacity) {
    buffer = std::make_unique<Buffer>(bytes / Index(sizeof(float)) + 1);
    capacity = bytes;
  }
  return reinterpret_cast<char*>(buffer->data);
}

Index take_scratch_peak_bytes() { return scratch_peak.exchange(0) * Index(sizeof(float)); }

}  // namespace wingrad
