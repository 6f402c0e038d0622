#include "kernels/formula.h"
#include "kernels/microkernel.h"

#define WG_QUOTE(name) #name
#define WG_NAME(name) WG_QUOTE(name)

namespace wingrad::WG_ISA {

#undef WG_KERNEL
#define WG_KERNEL(name) void launch_##name(Arguments&);
#include "kernel_list.h"
#undef WG_KERNEL

#define WG_KERNEL(name) {#name, launch_##name},
constexpr Kernel kKernels[] = {
#include "kernel_list.h"
};

extern const Kernels kernels = {
    WG_NAME(WG_ISA), kLanes, kPanel, {kKernels, sizeof(kKernels) / sizeof(Kernel)}, &functions};

}  // namespace wingrad::WG_ISA
