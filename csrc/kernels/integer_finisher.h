// From an integer product's sums to its result, while they are in L1.
//
// ops/fused_integer.py defines each step, and no other rounding takes place.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/integer_images.h"
#include "kernels/integer_table.h"

namespace wingrad::WG_ISA {

constexpr Index kSumColumns = 64;  // that are finished together: a cache line of levels

// Numbers for each channel, with room to read a vector from any of them.
template <class Number>
class ByChannel {
 public:
  explicit ByChannel(Index channels) : memory_(channels + kSumColumns) {
    std::memset(from(channels), 0, kSumColumns * sizeof(Number));
  }
  WG_INLINE Number* from(Index channel) const {
    return reinterpret_cast<Number*>(memory_.data) + channel;
  }
  WG_INLINE Number& operator[](Index channel) const { return *from(channel); }

 private:
  const Buffer memory_;
};

class Finisher {
 public:
  // Reads the result, which is one line of pixels. Its dtype says what follows:
  //   int32    nothing
  //   float32  the scale, the bias and an epilogue
  //   8 bits   the scale, the bias, any rounding of the product, any residual, and any table
  explicit Finisher(Arguments& arguments) : Finisher(arguments, arguments.result()) {}
  Finisher(const Finisher&) = delete;

  // `sums` has a row for each of the pixels, and in it whole vectors of up to kSumColumns columns.
  void finish(const Word* sums, Index stride, Range pixels, Range columns) const;

  // Fetches what that will touch, while the sums are computed.
  void prefetch(Range pixels, Range columns) const;

  const Index pixels, channels;

 private:
  // To the levels of a tensor. The bounds count steps from the zero point.
  struct Rounding {
    Vec scale, lowest, highest;
    int zero_point;

    Rounding() = default;
    explicit Rounding(Arguments& arguments);
  };

  // With no bias and with scales below 1, no value overflows an integer, and bytes can be clamped.
  enum class Way { kScaled, kBiased, kAdded };

  Finisher(Arguments& arguments, const View& result);
  void read_levels(Arguments& arguments, const View& result);

  void store_sums(const Word* sums, Index stride, Range pixels, Range columns) const;
  void store_floats(const Word* sums, Index stride, Range pixels, Range columns) const;
  template <int Vectors, Way Steps>
  void store_levels(const Word* sums, Index stride, Range pixels, Range columns) const;

  const Type type_;
  const ByChannel<float> scale_, bias_;

  Output floats_{};  // or sums
  union {
    EpilogueRecord record_;
  };

  LevelImages levels_, residual_;
  Rounding product_, of_residual_, result_;
  Way way_;
  bool rounds_product_ = false, has_table_ = false;
  Table table_;
};

}  // namespace wingrad::WG_ISA
