// Many copies in one launch, for the inputs and the results of a captured graph.
#include "walk.cuh"

struct Copies {
  struct {
    uint8* to;
    const uint8* from;
    Index bytes;
  } each[kCopies];
};

// Each row of the grid makes one of the copies.
WG_KERNEL copy_each(Copies copies) {
  const auto copy = copies.each[blockIdx.y];
  const bool is_aligned = (uint64(copy.to) | uint64(copy.from)) % 16 == 0;
  const Index packs = is_aligned ? copy.bytes / 16 : 0, rest = packs * 16;
  using Word = Pack<uint32, 4>;
  WG_FOR_EACH(pack, packs)
  reinterpret_cast<Word*>(copy.to)[pack] = reinterpret_cast<const Word*>(copy.from)[pack];
  WG_FOR_EACH(byte, copy.bytes - rest) copy.to[rest + byte] = copy.from[rest + byte];
}
