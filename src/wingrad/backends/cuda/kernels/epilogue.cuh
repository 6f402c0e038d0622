// activation(sum + bias + residual). Takes the definitions Number and ACTIVATION, an expression in
// x.
#include "functions.cuh"
#include "images.cuh"

using T = Number;

struct Epilogue {
  const T* bias;  // may be null
  Index bias_stride;
  Images<T> residual;

  WG_INLINE T operator()(T x, const Element& element) const {
    if (bias) x += bias[element.channel * bias_stride];
    if (residual.data) x += residual(element);
    return ACTIVATION;
  }
};
