#include "runtime/instruction_sets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <atomic>
#include <utility>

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
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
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

// What a build's kernels may use beyond the flags that they are compiled with.
struct Extensions {
  bool byte_dots = false, bfloat16_dots = false;
};

static Extensions extensions_of(const Kernels* build) {
#if defined(__x86_64__)
  // Older compilers have no names for these bits.
  unsigned last = 0, ecx = 0, eax_1 = 0, unused;
  __get_cpuid_count(7, 0, &last, &unused, &ecx, &unused);
  if (last >= 1) __get_cpuid_count(7, 1, &eax_1, &unused, &unused, &unused);
  const bool avx512_vnni = ecx >> 11 & 1, avx_vnni = eax_1 >> 4 & 1, avx512_bf16 = eax_1 >> 5 & 1;
  if (build->lanes == 16) return {avx512_vnni, avx512_bf16};
  return {build->lanes == 8 && avx_vnni};
#elif defined(__APPLE__)
  int has_dotprod = 0;
  std::size_t size = sizeof(has_dotprod);
  sysctlbyname("hw.optional.arm.FEAT_DotProd", &has_dotprod, &size, nullptr, 0);
  return {has_dotprod != 0};
#else
  constexpr unsigned long kDotprod = 1ul << 20;  // HWCAP_ASIMDDP
  return {(getauxval(AT_HWCAP) & kDotprod) != 0};
#endif
}

static const Extensions& active_extensions() {
  static const std::vector<Extensions> all = [] {  // cpuid takes microseconds in a virtual machine
    std::vector<Extensions> found;
    for (const Kernels* build : supported_kernels()) found.push_back(extensions_of(build));
    return found;
  }();
  return all[active_build()];
}

Index active_build() {
  const auto& builds = supported_kernels();
  return std::find(builds.begin(), builds.end(), active.load()) - builds.begin();
}

static std::atomic<bool> are_dots_allowed{true}, is_bfloat16_emulated{false};

bool has_dot_instructions() { return are_dots_allowed && active_extensions().byte_dots; }

bool allow_dot_instructions(bool value) { return are_dots_allowed.exchange(value); }

bool emulate_bfloat16(bool value) { return is_bfloat16_emulated.exchange(value); }

static std::atomic<bool> allows_bfloat16{false};
static thread_local bool suspends_bfloat16 = false;

bool has_bfloat16_instructions() { return active_extensions().bfloat16_dots; }

void set_allows_bfloat16(bool value) { allows_bfloat16 = value; }

bool suspend_bfloat16(bool value) { return std::exchange(suspends_bfloat16, value); }

bool multiplies_bfloat16() {
  if (!allows_bfloat16 || suspends_bfloat16) return false;
  // The avx512 build has the instructions themselves, and no emulation.
  return active_kernels().lanes == 16 ? has_bfloat16_instructions() : is_bfloat16_emulated.load();
}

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
