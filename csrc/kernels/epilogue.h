// The parts of an epilogue that a kernel applies to pixels which it has just stored.
#pragma once

#include "kernels/common.h"

namespace wingrad::WG_ISA {

// The gradient of a ReLU whose output was `gate`.
WG_INLINE Vec gated(Vec value, Vec gate) { return gate <= 0 ? Vec{} : value; }

WG_INLINE void finish_pixel(const SplitActivation& activation, const Input& gate, const Output& y,
                            Index n, Index row, Index column, Range channels) {
  float* values = y.pixel(n, row, column);
  activation.finish(values + channels.begin, channels.size());
  if (!gate.data) return;
  const float* gates = gate.pixel(n, row, column);
  for (Index c = channels.begin; c < channels.end; c += kLanes) {
    const Index count = channels.end - c;
    store(values + c, gated(load(values + c, count), load(gates + c, count)), count);
  }
}

}  // namespace wingrad::WG_ISA
