// The choice among the builds of the kernels.
#pragma once

#include <vector>

#include "kernels.h"

namespace wingrad {

// The builds that this processor can run, the fastest first.
const std::vector<const Kernels*>& supported_kernels();

const Kernels& active_kernels();
void set_active_kernels(const Kernels& kernels);

}  // namespace wingrad
