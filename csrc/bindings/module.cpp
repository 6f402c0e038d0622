// The extension module, with its tables and its settings.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/program.h"
#include "runtime/instruction_sets.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace wingrad {
namespace {

constexpr int kMostThreads = 1024;

// Registers a function that runs without the GIL.
template <class Function, class... Names>
void define(nb::module_& module, const char* name, Function function, Names... names) {
  module.def(name, +function, nb::call_guard<nb::gil_scoped_release>(),
             nb::arg(names).noconvert()...);
}

// What Python needs to write launch records.
void bind_tables(nb::module_& module) {
  const Kernels& build = active_kernels();
  nb::dict kernels, functions, types;
  for (Index i = 0; i < build.kernels.count; ++i) kernels[build.kernels.items[i].name] = i;
#define WG_NAME(name, bytes) #name,
  constexpr const char* kTypeNames[] = {WG_FOR_EACH_TYPE(WG_NAME)};
  for (const char* name : kTypeNames) types[name] = types.size();
  for (Index i = 0; i < build.functions->count; ++i) {
    const Function& function = build.functions->items[i];
    functions[nb::make_tuple(function.name, kTypeNames[int(function.inputs[function.arity - 1])])] =
        i;
  }
  module.attr("KERNELS") = kernels;
  module.attr("FUNCTIONS") = functions;
  module.attr("TYPES") = types;
  module.attr("MOST_AXES") = kMostAxes;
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
  define(module, "panel", [] { return active_kernels().panel; });
  define(module, "return_free_memory", [] { return_free_memory(); });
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

  define(module, "has_dot_instructions", [] { return has_dot_instructions(); });
  define(
      module, "allow_dot_instructions", [](bool allows) { return allow_dot_instructions(allows); },
      "allows");
  define(
      module, "emulate_bfloat16", [](bool emulates) { return emulate_bfloat16(emulates); },
      "emulates");
  module.def("active_build", active_build);  // asked at each run, so it keeps the GIL

  define(module, "has_bfloat16_instructions", [] { return has_bfloat16_instructions(); });
  define(module, "set_allows_bfloat16", [](bool allows) { set_allows_bfloat16(allows); }, "allows");
  module.def("suspend_bfloat16", suspend_bfloat16, nb::arg("suspends"));

  define(module, "pairs_products", [] { return pairs_products(); });
  define(module, "set_pairs_products", [](bool pairs) { set_pairs_products(pairs); }, "pairs");

  define(module, "take_scratch_peak_bytes", [] { return take_scratch_peak_bytes(); });
}

}  // namespace
}  // namespace wingrad

NB_MODULE(_native, module) {
  // A model that is alive when Python exits holds its programs, which is no leak.
  nanobind::set_leak_warnings(false);
  wingrad::bind_tables(module);
  wingrad::bind_runtime(module);
  wingrad::bind_program(module);
}
