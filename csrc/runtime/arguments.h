// A launch record, as its kernel reads it.
//
// Each view is checked against its buffer here, and a kernel checks every size and stride that it
// relies on, so that no record from Python can reach memory outside its buffers.
#pragma once

#include "kernels.h"

namespace wingrad {

// The first word of each argument. A view goes on: buffer, offset, rank, shape, strides.
enum Tag : Index { kAbsent, kInteger, kReal, kView };

constexpr int kMostAxes = 12;

[[noreturn]] void refuse(const char* rule);

WG_INLINE void require(bool condition, const char* rule) {
  if (__builtin_expect(!condition, 0)) refuse(rule);
}

// Refuses a product that overflows.
Index checked_product(Index a, Index b);

// Where a buffer lies during a run. Elements `begin` to `end` from `data` may be reached.
struct Memory {
  char* data = nullptr;
  Index begin = 0, end = 0;
  Type type = Type::bool_;
  bool is_writable = false;
};

// Returns the number of elements.
Index require_within(const Memory& memory, Index offset, Index rank, const Index* shape,
                     const Index* stride);

// Strides count elements. The conversions refuse a view that is empty or not what they describe.
struct View {
  char* data;
  Type type;
  int rank;
  Index size, shape[kMostAxes], stride[kMostAxes];

  bool has_shape_of(const View& other) const;
  void* adjacent(Type wanted, Index count) const;  // `count` elements in row-major order
  float* floats(Index count) const;                // the same, for float32
  Rows rows() const;
  Rows rows_like(const Rows& model) const;
  Strided strided() const;
  Output images() const;  // from (batch, channels, height, width)
  Output images_like(const Output& model) const;
};

class Arguments {
 public:
  Arguments(const Index* begin, const Index* end, const Memory* buffers, Index buffer_count);

  bool skips_absent();  // an optional argument that is None
  Index integer();
  Index integer(Index least, Index most);
  bool flag();
  double real();  // or an integer
  bool is_real_next() const;
  Window window();
  View operand();
  View result();  // one that may be written to

  // Shorthands for operands.
  Input images();
  const float* floats(Index count);
  const float* floats_if_any(Index count);

 private:
  Index next();
  View view(bool will_write);

  const Index *at_, *end_;
  const Memory* buffers_;
  Index buffer_count_;
};

}  // namespace wingrad
