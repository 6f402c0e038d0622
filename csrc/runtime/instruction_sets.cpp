#include "runtime/instruction_sets.h"

#include <atomic>

namespace wingrad {

namespace avx512 {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace sse2 {
extern const Kernels kernels;
}
namespace neon {
extern const Kernels kernels;
}

const std::vector<const Kernels*>& supported_kernels() {
  static const std::vector<const Kernels*> supported = [] {
    std::vector<const Kernels*> found;
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
      found.push_back(&avx512::kernels);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      found.push_back(&avx2::kernels);
    found.push_back(&sse2::kernels);
#else
    found.push_back(&neon::kernels);
#endif
    return found;
  }();
  return supported;
}

static std::atomic<const Kernels*> active{supported_kernels().front()};

const Kernels& active_kernels() { return *active; }

void set_active_kernels(const Kernels& kernels) { active = &kernels; }

}  // namespace wingrad
