#include "kernels/integer_microkernel.h"

#include "runtime/instruction_sets.h"

namespace wingrad::WG_ISA {
namespace {

// A way of multiplying says what becomes of a vector of A and of B, how the two add to the sums,
// and how many rows of those then fit the registers.
struct AsLoaded {
  static constexpr int kRows = WG_ISA::kRows;
  static WG_INLINE Words left(Words a) { return a; }
  static WG_INLINE Words right(Words b) { return b; }
};

struct Pairs : AsLoaded {
  static WG_INLINE Words add(Words sums, Words a, Words b) {
    return sums + pair_products(Shorts(a), Shorts(b));
  }
};

struct WidenedQuads {
  static constexpr int kRows = 4;
  static WG_INLINE Quads left(Words a) { return Quads::of_unsigned(a); }
  static WG_INLINE Quads right(Words b) { return Quads::of_signed(b); }
  static WG_INLINE Words add(Words sums, const Quads& a, const Quads& b) {
    return settled(sums + pair_products(a.even, b.even)) + pair_products(a.odd, b.odd);
  }
};

#if defined(__AVX2__)

// Three instructions for 32 products of AVX2, where widening takes four. The first one saturates.
struct SmallQuads : AsLoaded {
  static constexpr int kRows = kRegisters == 16 ? 4 : 6;
  static WG_INLINE Words add(Words sums, Words a, Words b) {
    return sums +
           pair_products(Shorts(WG_X86(maddubs_epi16)(Register(a), Register(b))), Shorts{} + 1);
  }
};

#else
using SmallQuads = WidenedQuads;
#endif

// VNNI and Arm's dotprod are in assembly, so that one build serves processors with and without.
#if defined(__AVX512F__)
#define WG_VNNI(name) asm(name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#elif defined(__AVX2__)
#define WG_VNNI(name) asm("%{vex%} " name " %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b))
#endif

struct DottedPairs : AsLoaded {
  static WG_INLINE Words add(Words sums, Words a, Words b) {
#if defined(WG_VNNI)
    WG_VNNI("vpdpwssd");
    return sums;
#else
    return Pairs::add(sums, a, b);
#endif
  }
};

#if defined(WG_VNNI) || !defined(__x86_64__)
struct DottedQuads : AsLoaded {
  static WG_INLINE Words add(Words sums, Words a, Words b) {
#if defined(WG_VNNI)
    WG_VNNI("vpdpbusd");
#else
    // sdot, by its encoding: Clang refuses the name in a build for all Arm processors.
    asm(".irp "
        "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Lv\\n, \\n\n.endr\n"
        ".inst 0x4e809400 | .L%0 | (.L%1 << 5) | (.L%2 << 16)"
        : "+w"(sums)
        : "w"(a), "w"(b));
#endif
    return sums;
  }
};
#else
using DottedQuads = WidenedQuads;
#endif

template <class Way, int Rows, int Vectors>
WG_INLINE void multiply_group(const IntegerProduct& product, Index first, Lookahead& next_b) {
  Words sums[Rows][Vectors];
  const Word* a[Rows];
  WG_UNROLL for (int row = 0; row < Rows; ++row) {
    const Word* start = product.start.row(first + row);
    a[row] = product.a.row(first + row);
    WG_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] = read<Words>(start + v * kLanes);
  }
  const Word* b = product.b;
  Index k = 0;
  do {
    decltype(Way::right(Words{})) right[Vectors];
    WG_UNROLL for (int v = 0; v < Vectors; ++v) right[v] =
        Way::right(settled(read<Words>(b + v * kLanes)));
    WG_UNROLL for (int row = 0; row < Rows; ++row) {
      const auto left = Way::left(Words{} + read<Word>(a[row] + k));
      WG_UNROLL for (int v = 0; v < Vectors; ++v) sums[row][v] =
          settled(Way::add(sums[row][v], left, right[v]));
    }
    b += Vectors * kLanes;
    next_b.fetch<1>();
  } while (++k < product.depth);
  WG_UNROLL for (int row = 0; row < Rows; ++row) WG_UNROLL for (int v = 0; v < Vectors; ++v)
      write(product.c.row(first + row) + v * kLanes, sums[row][v]);
}

template <class Way, int Vectors>
__attribute__((noinline)) void multiply_panel(const IntegerProduct& shared) {
  const IntegerProduct product = shared;  // a local copy stays in registers across stores
  Lookahead next_b = product.next_b;
  Index row = 0;
  for (; row + Way::kRows <= product.rows; row += Way::kRows)
    multiply_group<Way, Way::kRows, Vectors>(product, row, next_b);
  if (row < product.rows)
    with_constant<Way::kRows - 1>(product.rows - row, [&](auto rows) WG_LAMBDA {
      multiply_group<Way, rows, Vectors>(product, row, next_b);
    });
}

template <class Way>
void multiply(const IntegerProduct& product) {
  with_constant<kVectors>(product.vectors,
                          [&](auto vectors) { multiply_panel<Way, vectors>(product); });
}

}  // namespace

int byte_centre() {
#if defined(__x86_64__)
  return 0;
#else
  return has_dot_instructions() ? 128 : 0;
#endif
}

bool prefers_small_bytes() {
  return !std::is_same_v<SmallQuads, WidenedQuads> && !has_dot_instructions();
}

IntegerKernel kernel_for(Factors factors) {
  if (factors == Factors::kShorts)
    return has_dot_instructions() ? multiply<DottedPairs> : multiply<Pairs>;
  if (has_dot_instructions()) return multiply<DottedQuads>;
  return factors == Factors::kSmallBytes ? multiply<SmallQuads> : multiply<WidenedQuads>;
}

}  // namespace wingrad::WG_ISA
