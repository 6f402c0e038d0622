// Stable sorting by integer keys. The standard library's would be shared by all instruction sets.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

struct Ranked {
  std::uint64_t key;
  Index position;
};

// Keys rise with their numbers. Both zeros have one key, and any NaN has the largest.
template <class Number>
WG_INLINE std::uint64_t key_of(Number number) {
  constexpr std::uint64_t kSign = std::uint64_t(1) << 63;
  if constexpr (std::is_floating_point_v<Number>) {
    const double wide = double(number) + 0.0;
    std::uint64_t bits;
    std::memcpy(&bits, &wide, sizeof(bits));
    return wide != wide ? UINT64_MAX : bits ^ (bits & kSign ? UINT64_MAX : kSign);
  } else {
    return std::uint64_t(number) ^ (std::is_signed_v<Number> ? kSign : 0);
  }
}

// Room for `count` items, and for as many that sorting them takes.
WG_INLINE Index floats_to_sort(Index count) {
  return checked_product(count, 2 * sizeof(Ranked)) / Index(sizeof(float));
}

void sort(Ranked* items, Index count);

}  // namespace wingrad::WG_ISA
