#include "runtime/program.h"

#include <chrono>

#include "runtime/instruction_sets.h"
#include "runtime/memory.h"

namespace wingrad {
namespace {

constexpr double kSecondsBetweenSignals = 0.05;

bool is_allocated(const BufferRecord& buffer) {
  return buffer.source == Source::arena || buffer.source == Source::output;
}

bool is_set(const View& flag) {
  if (flag.type == Type::float32_) return *flag.floats(1) != 0;
  return *static_cast<const std::uint8_t*>(flag.adjacent(Type::uint8_, 1));
}

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Program::Program(std::vector<Index> words, std::vector<Patch> patches,
                 std::vector<Launch> launch_records, std::vector<BufferRecord> buffer_records,
                 const std::vector<Life>& lives)
    : build(active_kernels()),
      launches(std::move(launch_records)),
      buffers(std::move(buffer_records)),
      words_(std::move(words)),
      patches_(std::move(patches)),
      planner_(lives) {
  const Index size = words_.size();
  for (const Patch& patch : patches_)
    require(patch.word >= 0 && patch.word < size && patch.value >= 0, "a patch is out of range");
  for (const Launch& launch : launches)
    require(launch.kernel >= kSkip && launch.kernel < build.kernels.count && launch.begin >= 0 &&
                launch.begin <= launch.end && launch.end <= size,
            "a launch is out of range");
  for (const BufferRecord& buffer : buffers)
    require(buffer.word >= 0 && buffer.word < size, "a buffer is out of range");
  if (patches_.empty()) fixed_ = at_sizes({});
}

std::shared_ptr<const Sized> Program::at_sizes(const std::vector<Index>& values) const {
  if (fixed_) return fixed_;
  Sized sized{words_, std::vector<Index>(buffers.size()), {}};
  for (const Patch& patch : patches_) {
    require(patch.value < Index(values.size()), "a size is missing");
    sized.words[patch.word] = values[patch.value];
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (!is_allocated(buffers[i])) continue;
    require(sized.words[buffers[i].word] >= 0, "a size is negative");
    sized.bytes[i] = checked_product(sized.words[buffers[i].word], size_of(buffers[i].type));
  }
  sized.arena = planner_.lay_out(sized.bytes);
  return std::make_shared<const Sized>(std::move(sized));
}

Run::Run(std::shared_ptr<const Program> given_program, std::shared_ptr<const Sized> given_sizes,
         std::vector<Memory> given_memories)
    : program(std::move(given_program)),
      sized(std::move(given_sizes)),
      memories(std::move(given_memories)),
      blocks(memories.size()),
      arena(allocate(sized->arena.bytes), release) {
  for (std::size_t i = 0; i < memories.size(); ++i) {
    const BufferRecord& buffer = program->buffers[i];
    if (!is_allocated(buffer)) continue;
    char* data = static_cast<char*>(arena.get()) + sized->arena.offsets[i];
    if (buffer.source == Source::output) {
      blocks[i].reset(allocate(sized->bytes[i]), release);
      data = static_cast<char*>(blocks[i].get());
    }
    memories[i] = {data, 0, sized->words[buffer.word], buffer.type, true};
  }
}

bool Run::advance(double* seconds) {
  const Index* words = sized->words.data();
  const Index count = program->launches.size();
  const double began = now();
  for (double time = began; position < count && time - began < kSecondsBetweenSignals;) {
    const Index index = position++;
    const Launch& launch = program->launches[index];
    if (launch.kernel == kHostStep) return true;
    Arguments arguments(words + launch.begin, words + launch.end, memories.data(), memories.size());
    if (launch.kernel == kSkip) {
      const bool found = is_set(arguments.operand()), skips = found == arguments.flag();
      position += skips * arguments.integer(0, count - position);
      continue;
    }
    program->build.kernels.items[launch.kernel].launch(arguments);
    const double start = time;
    time = now();
    if (seconds) seconds[2 * index] = start - began, seconds[2 * index + 1] = time - began;
  }
  return position < count;
}

}  // namespace wingrad
