#include "runtime/instruction_sets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

// AMD's family 19h without AVX-512 is the Zen 3.
static bool has_idle_adders() {
#if defined(__x86_64__)
  unsigned signature, unused;
  __cpuid(1, signature, unused, unused, unused);
  const unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  return __builtin_cpu_is("amd") && family == 0x19 && supported_kernels().front() == &avx2::kernels;
#else
  return false;
#endif
}

static std::atomic<bool> pairs{has_idle_adders()};

bool pairs_products() { return pairs.load(std::memory_order_relaxed); }

void set_pairs_products(bool value) { pairs = value; }

}  // namespace wingrad
