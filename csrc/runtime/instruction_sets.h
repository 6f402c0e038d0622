// The choice among the builds of the kernels.
#pragma once

#include <vector>

#include "kernels.h"

namespace wingrad {

// The builds that this processor can run, the fastest first.
const std::vector<const Kernels*>& supported_kernels();

const Kernels& active_kernels();
void set_active_kernels(const Kernels& kernels);
// Its place in that list. Launch records and packed weights serve only the build that made them.
Index active_build();

// Whether the active build can use 8-bit dot products on this processor: AVX512-VNNI, AVX-VNNI or
// Arm's dotprod.
bool has_dot_instructions();

// For tests, so that a processor with them runs the other kernels too. Returns the former setting.
bool allow_dot_instructions(bool allows);

// For tests: builds without bfloat16 instructions emulate them. Likewise.
bool emulate_bfloat16(bool emulates);

// Whether the active build can use AVX-512 BF16 on this processor.
bool has_bfloat16_instructions();

// The user's choice, for all threads, and an exception for the launches of this one. The second
// returns its previous value.
void set_allows_bfloat16(bool allows);
bool suspend_bfloat16(bool suspends);

// Whether large products round their factors (kernels/bfloat16.h). Each launch asks anew.
bool multiplies_bfloat16();

// Whether matrix products use Winograd's inner product (kernels/paired.h). By default they do on
// the processors where it was measured to win.
bool pairs_products();
void set_pairs_products(bool pairs);

}  // namespace wingrad
