// Walking a launch's grid, one thread at a time.
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

#include "stream.h"

struct Dim {
  unsigned x, y;
};

extern "C" {
Dim threadIdx, blockIdx, gridDim;
}

namespace {

using Thread = void (*)(const char* arguments);

// A thread that waits at a barrier needs a stack of its own.
struct Fiber {
  void* resume[5];
  bool has_started, is_waiting;
  alignas(64) char stack[1 << 16];
};

Fiber fibers[1024];
void* scheduler[5];
std::function<void()> run_thread;

// Unlike swapcontext these make no system call, of which one reduction would take thousands.
[[gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] void switch_to(void** to, void** from) {
  if (!__builtin_setjmp(from)) jump(to);
}

void serve() {
  for (;;) {
    run_thread();
    switch_to(scheduler, fibers[threadIdx.x].resume);
  }
}

[[gnu::noipa]] void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
  makecontext(&context, serve, 0);
  fiber.has_started = true;
  setcontext(&context);
}

// Runs a thread to its next barrier or its end, and says which it was.
[[gnu::noipa]] bool reaches_barrier(Fiber& fiber) {
  fiber.is_waiting = false;
  if (fiber.has_started)
    switch_to(fiber.resume, scheduler);
  else if (!__builtin_setjmp(scheduler))
    start(fiber);
  return fiber.is_waiting;
}

void walk(Thread thread, const char* arguments, bool has_barriers, Dim grid, unsigned threads) {
  // Every other launch runs backwards, which shows up a kernel that relies on an order.
  static bool is_backwards;
  is_backwards = !is_backwards;
  const auto nth = [](unsigned i, unsigned count) { return is_backwards ? count - 1 - i : i; };
  gridDim = grid;
  run_thread = [=] { thread(arguments); };
  for (unsigned y = 0; y < grid.y; ++y)
    for (unsigned x = 0; x < grid.x; ++x) {
      blockIdx = {nth(x, grid.x), nth(y, grid.y)};
      for (unsigned waiting = threads; waiting;) {
        waiting = 0;
        for (unsigned i = 0; i < threads; ++i) {
          threadIdx.x = nth(i, threads);
          if (has_barriers)
            waiting += reaches_barrier(fibers[threadIdx.x]);
          else
            thread(arguments);
        }
        if (waiting && waiting < threads) {
          std::fputs("only some threads of a block reached __syncthreads\n", stderr);
          std::abort();
        }
      }
    }
}

}  // namespace

extern "C" {

void __syncthreads() {
  fibers[threadIdx.x].is_waiting = true;
  switch_to(scheduler, fibers[threadIdx.x].resume);
}

unsigned short to_half(double value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

void launch(Stream* stream, Thread thread, bool has_barriers, unsigned across, unsigned down,
            unsigned threads, const char* arguments, unsigned size) {
  enqueue(stream, [=, copy = std::vector<char>(arguments, arguments + size)] {
    walk(thread, copy.data(), has_barriers, {across, down}, threads);
  });
}

Stream* new_stream() { return new Stream; }
void set_capturing(Stream* stream, bool is_capturing) { stream->is_capturing = is_capturing; }
void replay(Stream* stream) {
  for (const auto& work : stream->recorded) work();
}
}
