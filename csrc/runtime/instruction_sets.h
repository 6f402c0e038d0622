// The choice among the builds of the kernels.
#pragma once

#include <vector>

#include "kernels.h"

namespace wingrad {

// The builds that this processor can run, the fastest first.
const std::vector<const Kernels*>& supported_kernels();

const Kernels& active_kernels();
void set_active_kernels(const Kernels& kernels);

// Whether matrix products use Winograd's inner product (kernels/paired.h). By default they do on
// the processors where it was measured to win.
bool pairs_products();
void set_pairs_products(bool pairs);

}  // namespace wingrad
