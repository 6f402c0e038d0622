#include "kernels/bfloat16.h"

#include "kernels/sums.h"
#include "runtime/instruction_sets.h"

namespace wingrad::WG_ISA {
namespace {

// Two bfloat16 in each lane. They are stored among floats, but no float arithmetic may touch them.
using Halves = std::uint32_t __attribute__((vector_size(4 * kLanes)));

#if defined(__AVX512F__)

// In assembly, since the intrinsics would need the whole build to be compiled for AVX-512 BF16.
WG_INLINE Halves rounded(Vec low, Vec high) {
  Halves apart;  // all of `low`, then all of `high`
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(apart) : "v"(high), "v"(low));
  const IntVec lane = lane_numbers(std::make_integer_sequence<int, kLanes>());
  return Halves(_mm512_permutexvar_epi16(__m512i(lane | (lane + kLanes) << 16), __m512i(apart)));
}

WG_INLINE Vec add_products(Vec sum, Halves a, Halves b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#else

// The arithmetic of those two instructions, for tests. Both round to nearest even, and take
// subnormal numbers for zeros.
WG_INLINE Halves in_high_half(Vec x) {
  const Halves bits = Halves(x), nearest = bits + 0x7fff + (bits >> 16 & 1);
  const Halves number = (bits & 0x7f800000) == 0 ? bits & 0x80000000 : nearest;
  return (x != x ? bits | 0x400000 : number) & 0xffff0000;
}

WG_INLINE Halves rounded(Vec low, Vec high) { return in_high_half(high) | in_high_half(low) >> 16; }

// Doubles hold the product exactly, and so many bits of the sum that rounding twice does no harm.
WG_INLINE Vec flushed_multiply_add(Vec sum, Vec a, Vec b) {
  const WideVec exact = widen(sum) + widen(a) * widen(b);
  // Whether a result is subnormal is judged after rounding it to all 24 bits.
  const IntVec is_tiny = magnitude(__builtin_convertvector(exact * 2, Vec)) < 0x1p-125f;
  return Vec(IntVec(__builtin_convertvector(exact, Vec)) & ~(is_tiny & INT32_MAX));
}

__attribute__((noinline)) Vec add_products(Vec sum, Halves a, Halves b) {
  sum = flushed_multiply_add(sum, Vec(a & 0xffff0000), Vec(b & 0xffff0000));
  return flushed_multiply_add(sum, Vec(a << 16), Vec(b << 16));
}

#endif

// As Sums::add, with two terms in each step.
template <Index RowStride, Index DepthStride, int Rows, int Vectors, class Look>
WG_INLINE void add_steps(Sums<Rows, Vectors>& sums, Index steps, const float* a, const float* b,
                         const Look& look) {
  for (; steps > 0; --steps, a += DepthStride, b += Vectors * kLanes) {
    look();
    sums.each([&](int row, int vector) WG_LAMBDA {
      std::uint32_t factors;
      std::memcpy(&factors, a + row * RowStride, sizeof(factors));
      Vec& sum = sums.at[row][vector];
      sum = add_products(sum, factors + Halves{}, Halves(load(b + vector * kLanes)));
    });
  }
}

}  // namespace

// The columns share the cost of rounding A, and the rows that of B. A shallow product's time goes
// to writing its result. The limit is an estimate from counting instructions.
bool rounding_pays(Index rows, Index columns, Index depth) {
  return min(rows, min(columns, depth)) >= 32 && multiplies_bfloat16();
}

void round_rows(const float* from, float* to, Index depth, Index width, Index stride) {
  const Index half = ceil_div(depth, 2);
  for (Index k = 0; k < half; ++k, from += stride, to += stride)
    for (Index i = 0; i < width; i += kLanes) {
      const Vec high = k + half < depth ? load(from + half * stride + i) : Vec{};
      store(to + i, Vec(rounded(load(from + i), high)));
    }
}

void multiply_transposed(const DenseProduct& product, Rounded) {
  Lookahead next_a = product.next_a, next_b = product.next_b, pixels_ahead = product.pixels_ahead;
  for_each_row_group(
      product.rows, product.vectors, [&](auto rows, auto vectors, Index first) WG_LAMBDA {
        Sums<rows, vectors> sums;
        add_steps<1, kTransposedStride>(
            sums, product.depth, product.a + first, product.b,
            [&]() WG_LAMBDA { next_a.fetch<1>(), next_b.fetch<2>(), pixels_ahead.fetch<1>(); });
        sums.put(product.c + first * kPanel, 0, product.accumulate);
      });
}

RoundedRows::RoundedRows(const GatheredProduct& product, float* scratch)
    : panel_(scratch), rows_(scratch + kChunkDepth * kPanel) {
  const Index length = product.length, half = ceil_div(length, 2);
  for (Index row = 0; row < product.rows; ++row)
    for (Index segment = 0; segment < product.segments; ++segment) {
      const float* from = product.a[segment * product.a_stride + row] + product.a_offset;
      float* to = rows_ + row * kStride + segment * half;  // over what the last one has spilled
      for (Index k = 0; k < half; k += kLanes)
        store(to + k,
              Vec(rounded(load(from + k, half - k), load(from + half + k, length - half - k))));
    }
}

void RoundedRows::multiply(const GatheredProduct& product) const {
  const Index length = product.length, half = ceil_div(length, 2), steps = product.segments * half;
  const Index width = round_up(product.columns.size(), kLanes);
  for (Index segment = 0; segment < product.segments; ++segment)
    round_rows(product.b + segment * length * width, panel_ + segment * half * width, length, width,
               width);
  // These count steps of one term.
  Lookahead next_b = product.next_b, pixels_ahead = product.pixels_ahead;
  for_each_row_group(
      product.rows, width / kLanes, [&](auto rows, auto vectors, Index first) WG_LAMBDA {
        fetch_outputs<rows, vectors>(product, first);
        if (product.unpacked_b) product.unpacked_b->fetch();
        Sums<rows, vectors> sums;
        add_steps<kStride, 1>(sums, steps, rows_ + first * kStride, panel_,
                              [&]() WG_LAMBDA { next_b.fetch<2>(2), pixels_ahead.fetch<4>(2); });
        finish(sums, product, first);
      });
}

}  // namespace wingrad::WG_ISA
