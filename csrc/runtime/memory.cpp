#include "runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>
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
constexpr std::size_t kLargestTemporary = 64 << 20;
constexpr std::size_t kAlwaysKept = 64 << 20;
constexpr std::uint64_t kLongestIdle = 1 << 13;  // in allocations

// Similar shapes get one size, and so share blocks. At most 1 / `per_octave` of it is wasted.
std::size_t size_class(std::size_t bytes, std::size_t per_octave) {
  std::size_t step = 64;
  while (2 * per_octave * step <= bytes) step *= 2;
  return (bytes + step - 1) / step * step;
}

// Pages are mapped, moved and unmapped only in whole huge pages, which thus stay huge.
char* page_at_or_after(char* address) {
  return address + -reinterpret_cast<std::uintptr_t>(address) % kHugePage;
}

char* map_pages(std::size_t bytes) {
  void* mapped =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char *first = static_cast<char*>(mapped), *start = page_at_or_after(first);
  munmap(first, start - first);
  munmap(start + bytes, kHugePage - (start - first));
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}

// Changes a page table, and touches no memory.
bool move_page([[maybe_unused]] char* from, [[maybe_unused]] char* to) {
#ifdef MREMAP_FIXED
  return mremap(from, kHugePage, kHugePage, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
#else
  return false;
#endif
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
    if (!start) start = assemble(bytes);
    live_ += bytes;
    peak_ = std::max(peak_, live_);
    trim();
    return start;
  }

  void give_back(char* start, std::size_t bytes) {
    std::lock_guard lock(mutex);
    live_ -= bytes;
    add({start, bytes, clock_});
    // The temporaries of a conversion never repeat their sizes.
    if (bytes > kLargestTemporary && large_sizes_freed_.insert(size_class(bytes, 8)).second)
      unmap(idle_.size() - 1);
  }

  std::mutex mutex;

 private:
  struct Idle {
    char* start;
    std::size_t bytes;
    std::uint64_t since;
  };

  void add(const Idle& block) {
    if (block.bytes) idle_.push_back(block);
    idle_bytes_ += block.bytes;
  }

  // From the smallest idle block that is large enough, or null.
  char* carve(std::size_t bytes) {
    auto best = idle_.end();
    for (auto block = idle_.begin(); block != idle_.end(); ++block)
      if (block->bytes >= bytes && (best == idle_.end() || block->bytes <= best->bytes))
        best = block;
    if (best == idle_.end()) return nullptr;
    char* start = best->start;
    best->start += bytes;
    best->bytes -= bytes;
    idle_bytes_ -= bytes;
    if (!best->bytes) idle_.erase(best);
    return start;
  }

  // A new block, made of idle pages as far as there are any. However scattered those are, the pool
  // thus grows only with what is in use.
  char* assemble(std::size_t bytes) {
    const std::size_t mapped = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    char *start = map_pages(mapped), *next = start, *end = start + mapped;
    for (std::size_t index = idle_.size(); index-- && next < end;)
      give_up_pages(index, [&](char* page) {
        const bool has_moved = next < end && move_page(page, next);
        next += has_moved * kHugePage;
        return has_moved;
      });
    add({start + bytes, mapped - bytes, clock_});
    return start;
  }

  // Offers the whole pages of an idle block in turn. What is left counts as newly idle.
  template <class Taker>
  void give_up_pages(std::size_t index, Taker takes) {
    const Idle block = idle_[index];
    char *end = block.start + block.bytes, *first = page_at_or_after(block.start), *page = first;
    while (page + kHugePage <= end && takes(page)) page += kHugePage;
    if (page == first) return;
    idle_.erase(idle_.begin() + index);
    idle_bytes_ -= block.bytes;
    add({block.start, std::size_t(first - block.start), clock_});
    add({page, std::size_t(end - page), clock_});
  }

  void unmap(std::size_t index) {
    give_up_pages(index, [](char* page) { return munmap(page, kHugePage) == 0; });
  }

  // Only when nothing fits, so that the unused rest of a large block can grow old.
  void merge_neighbours() {
    std::sort(idle_.begin(), idle_.end(),
              [](const Idle& a, const Idle& b) { return std::less()(a.start, b.start); });
    std::size_t kept = 0;
    for (const Idle& block : idle_) {
      Idle* last = kept ? &idle_[kept - 1] : nullptr;
      if (last && last->start + last->bytes == block.start)
        *last = {last->start, last->bytes + block.bytes, std::max(last->since, block.since)};
      else
        idle_[kept++] = block;
    }
    idle_.resize(kept);
    std::sort(idle_.begin(), idle_.end(),
              [](const Idle& a, const Idle& b) { return a.since < b.since; });
  }

  // Lets go of what the program no longer uses. Where pages cannot move, it also holds the total
  // near the program's own peak.
  void trim() {
    const auto is_too_much = [&] { return live_ + idle_bytes_ > peak_ + peak_ / 2 + kAlwaysKept; };
    const auto is_old = [&](const Idle& block) { return clock_ - block.since >= kLongestIdle; };
    if (idle_.empty() || !(is_too_much() || is_old(idle_.front()))) return;
    // Small blocks make whole pages only together. The young ones stay apart, to keep their ages.
    const auto young =
        is_too_much() ? idle_.end() : std::partition_point(idle_.begin(), idle_.end(), is_old);
    const std::vector<Idle> others(young, idle_.end());
    idle_.erase(young, idle_.end());
    merge_neighbours();
    for (std::size_t index = idle_.size(); index--;) unmap(index);
    for (Idle& rest : idle_) rest.since = clock_;
    idle_.insert(idle_.begin(), others.begin(), others.end());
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
  const std::size_t size = size_class(bytes + kHeader, 128);
  char* start = size < kSmallestPooled
                    ? static_cast<char*>(::operator new(size, std::align_val_t(64)))
                    : pool.take(size);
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
