// A list of launch records, and the loop that runs them. backends/cpu/launches.py writes one.
#pragma once

#include <memory>
#include <vector>

#include "runtime/arena.h"
#include "runtime/arguments.h"

namespace wingrad {

// Where a buffer's memory comes from.
enum class Source {
  arena,
  output,  // a block of its own, which outlasts the run
  kept,    // an array that serves many runs, such as a weight
  given,   // an array that each run brings
  host,    // an array that Python makes during the run
};

struct BufferRecord {
  Source source;
  Type type;
  Index word;  // its size; for an array from Python, its rank, then its shape and its strides
};

// In place of a kernel. A skip takes a flag, the value at which to skip, and how many launches.
constexpr Index kHostStep = -1, kSkip = -2;

struct Launch {
  Index kernel, begin, end;  // the last two among the words
};

// A word that depends on the sizes of a run.
struct Patch {
  Index word, value;
};

// A program at certain sizes.
struct Sized {
  std::vector<Index> words;
  std::vector<Index> bytes;  // by buffer, for those that a run allocates
  ArenaLayout arena;
};

class Program {
 public:
  Program(std::vector<Index> words, std::vector<Patch> patches, std::vector<Launch> launches,
          std::vector<BufferRecord> buffers, const std::vector<Life>& lives);

  // All that a new size costs.
  std::shared_ptr<const Sized> at_sizes(const std::vector<Index>& values) const;

  const Kernels& build;  // whose vectors its packed weights are laid out for
  const std::vector<Launch> launches;
  const std::vector<BufferRecord> buffers;

 private:
  const std::vector<Index> words_;
  const std::vector<Patch> patches_;
  const ArenaPlanner planner_;
  std::shared_ptr<const Sized> fixed_;  // if there are no patches
};

class Run {
 public:
  // `memories` has the arrays from Python. The other buffers are allocated here.
  Run(std::shared_ptr<const Program> program, std::shared_ptr<const Sized> sized,
      std::vector<Memory> memories);

  // Goes on to the end, or to a host step, or for as long as Ctrl-C may wait. Returns false at
  // the end. `seconds`, unless it is null, gets each launch's start and end.
  bool advance(double* seconds);

  const std::shared_ptr<const Program> program;
  const std::shared_ptr<const Sized> sized;
  std::vector<Memory> memories;
  std::vector<std::shared_ptr<void>> blocks;  // by buffer, for outputs
  std::shared_ptr<void> arena;
  Index position = 0;  // after a host step or an error, one past that launch
};

}  // namespace wingrad
