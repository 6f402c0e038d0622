// Dropout's masks and uniform numbers, from the very bits that NumPy's Philox generator gives for
// the same key.
#include "kernels/common.h"

namespace wingrad::WG_ISA {
namespace {

using std::uint32_t, std::uint64_t;

constexpr Index kDraws = 8;             // of 32 bits, for each value of the counter
constexpr Index kBatch = 128 * kDraws;  // these are used together, in vectors

// Philox4x64-10: Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
WG_INLINE void philox(uint64_t counter, uint64_t key0, uint64_t key1, uint32_t* draws) {
  uint64_t words[4] = {counter};
  WG_UNROLL for (int round = 0; round < 10; ++round) {
    const __uint128_t low = __uint128_t(words[0]) * 0xD2E7470EE14C6C93u,
                      high = __uint128_t(words[2]) * 0xCA5A826395121157u;
    words[0] = uint64_t(high >> 64) ^ words[1] ^ key0, words[1] = uint64_t(high);
    words[2] = uint64_t(low >> 64) ^ words[3] ^ key1, words[3] = uint64_t(low);
    key0 += 0x9E3779B97F4A7C15u, key1 += 0xBB67AE8584CAA73Bu;
  }
  WG_UNROLL for (int i = 0; i < 4; ++i) std::memcpy(draws + 2 * i, words + i, sizeof(uint64_t));
}

// Calls body(a batch of draws, the place of its first, their number).
template <class Body>
WG_INLINE void draw(const uint64_t* key, Index size, const Body& body) {
  parallel_ranges(size, 4, kBatch, [&, key0 = key[0], key1 = key[1]](Range range) {
    uint32_t draws[kBatch];
    for (Index first = range.begin; first < range.end; first += kBatch) {
      const Index count = min(kBatch, range.end - first);
      for (Index i = 0; i < round_up(count, kLanes); i += kDraws)
        philox((first + i) / kDraws + 1, key0, key1, draws + i);
      body(draws, first, count);
    }
  });
}

const uint64_t* read_key(Arguments& arguments) {
  return static_cast<const uint64_t*>(arguments.operand().adjacent(Type::int64_, 2));
}

}  // namespace

// True where a draw is at most `largest`.
WG_KERNEL(random_mask) {
  const uint64_t* key = read_key(arguments);
  const uint32_t largest = uint32_t(arguments.integer(0, UINT32_MAX));
  const View result = arguments.result();
  auto* mask = static_cast<std::uint8_t*>(result.adjacent(Type::bool_, result.size));
  draw(key, result.size, [=](const uint32_t* draws, Index first, Index count) WG_LAMBDA {
    std::uint8_t* const to = mask + first;  // bytes may alias all but these local copies
    const uint32_t limit = largest;
    for (Index i = 0; i < count; ++i) to[i] = draws[i] <= limit;
  });
}

// A draw's upper 24 bits as a fraction, times the width, plus the start, and at most the top.
WG_KERNEL(random_uniform) {
  const uint64_t* key = read_key(arguments);
  const float width = float(arguments.real()), low = float(arguments.real()),
              top = float(arguments.real());
  const View result = arguments.result();
  float* values = result.floats(result.size);
  draw(key, result.size, [=](const uint32_t* draws, Index first, Index count) WG_LAMBDA {
    for (Index i = 0; i < count; i += kLanes) {
      IntVec bits;
      std::memcpy(&bits, draws + i, sizeof(bits));
      const Vec fraction = __builtin_convertvector(bits >> 8 & 0xffffff, Vec) * 0x1p-24f;
      store(values + first + i, at_most(settled(fraction * width) + low, splat(top)), count - i);
    }
  });
}

}  // namespace wingrad::WG_ISA
