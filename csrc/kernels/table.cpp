#include "kernels/common.h"

#define WG_QUOTE(name) #name
#define WG_NAME(name) WG_QUOTE(name)
#define WG_ENTRY(name, Result, parameters) name,

namespace wingrad::WG_ISA {

extern const Kernels kernels = {WG_NAME(WG_ISA), kLanes, WG_FOR_EACH_KERNEL(WG_ENTRY)};

}  // namespace wingrad::WG_ISA
