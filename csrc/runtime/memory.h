// Memory for results and for the kernels' scratch.
#pragma once

#include "kernels.h"

namespace wingrad {

// Large blocks are kept for reuse, since the page faults of a fresh one cost more than most
// kernels. Blocks are aligned to 64 bytes.
void* allocate(std::size_t bytes);
void release(void* block) noexcept;

// Gives the system the pages of arrays that have been freed, which malloc would keep.
void return_free_memory();

// Holds a block for the length of a scope.
class Buffer {
 public:
  explicit Buffer(Index floats);
  Buffer(const Buffer&) = delete;
  ~Buffer();
  float* const data;
};

// This thread's scratch, valid until its next call. Its content is undefined.
float* scratch(Index floats);

// Likewise, for the registers of a formula, which may run while a kernel holds its scratch.
char* registers(Index bytes);

// The most that any call of `scratch` has asked for since this was last called.
Index take_scratch_peak_bytes();

}  // namespace wingrad
