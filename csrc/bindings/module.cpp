// The extension module, with its settings and its allocator.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace wingrad {
namespace {

constexpr int kMostThreads = 1024;

void bind_enums(nb::module_& module) {
  nb::enum_<Unary>(module, "Unary")
      .value("IDENTITY", Unary::identity)
      .value("CLAMP", Unary::clamp)
      .value("LEAKY_RELU", Unary::leaky_relu)
      .value("SIGMOID", Unary::sigmoid)
      .value("TANH", Unary::tanh)
      .value("GELU", Unary::gelu)
      .value("GELU_TANH", Unary::gelu_tanh)
      .value("SILU", Unary::silu)
      .value("HARDSWISH", Unary::hardswish)
      .value("ERF", Unary::erf);
  nb::enum_<Binary>(module, "Binary")
      .value("ADD", Binary::add)
      .value("SUBTRACT", Binary::subtract)
      .value("MULTIPLY", Binary::multiply)
      .value("DIVIDE", Binary::divide);
}

void bind_runtime(nb::module_& module) {
  module.attr("MOST_THREADS") = kMostThreads;
  define(module, "thread_count", [] { return thread_count(); });
  define(
      module, "set_thread_count",
      [](int count) {
        require(count >= 1 && count <= kMostThreads, "the thread count is out of range");
        set_thread_count(count);
      },
      "count");
  define(
      module, "borrow_threads",
      [](std::uintptr_t parallel, std::uintptr_t thread_number, int count) {
        require(count >= 0 && count <= kMostThreads, "the thread count is out of range");
        require(!parallel == !count && !thread_number == !count, "the team is incomplete");
        borrow_threads({reinterpret_cast<decltype(OpenMpTeam::parallel)>(parallel),
                        reinterpret_cast<decltype(OpenMpTeam::thread_number)>(thread_number),
                        count});
      },
      "parallel", "thread_number", "count");

  define(module, "lanes", [] { return active_kernels().lanes; });
  define(module, "instruction_set", [] { return active_kernels().instruction_set; });
  define(module, "instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : supported_kernels()) names.emplace_back(kernels->instruction_set);
    return names;
  });
  define(
      module, "set_instruction_set",
      [](const std::string& name) {
        for (const Kernels* kernels : supported_kernels())
          if (name == kernels->instruction_set) return set_active_kernels(*kernels);
        require(false, "this processor lacks that instruction set");
      },
      "name");

  define(module, "take_scratch_peak_bytes", [] { return take_scratch_peak_bytes(); });
  module.def(
      "allocate",
      [](std::size_t floats) {
        if (floats > PTRDIFF_MAX / sizeof(float)) throw std::bad_alloc();
        void* block = allocate(floats * sizeof(float));
        return nb::ndarray<nb::numpy, float, nb::ndim<1>>(block, {floats},
                                                          nb::capsule(block, release));
      },
      "floats"_a);
}

}  // namespace
}  // namespace wingrad

NB_MODULE(_native, module) {
  wingrad::bind_enums(module);
  wingrad::bind_runtime(module);
  wingrad::bind_products(module);
  wingrad::bind_passes(module);
}
