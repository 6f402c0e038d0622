// Element types, the loop over a launch's items, and the reporting of bad values.
//
// No header of the toolkit is needed, so NVRTC alone compiles these sources. Every size and offset
// is an Index, and so is every integer that Python passes.

#define WG_INLINE __device__ __forceinline__
#define WG_UNROLL _Pragma("unroll")
#define WG_KERNEL extern "C" __global__ void __launch_bounds__(kBlock)

using Index = long long;

// The types carry the names of their dtypes.
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

#ifdef __CUDACC__
WG_INLINE uint16 to_half(float value) {
  uint16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
WG_INLINE uint16 to_half(double value) {
  uint16 bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}
WG_INLINE float from_half(uint16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
#endif

// For storage only: arithmetic is in float.
struct float16 {
  uint16 bits;

  float16() = default;
  WG_INLINE float16(double value) : bits(to_half(value)) {}
  template <class Number>
  WG_INLINE float16(Number value) : bits(to_half(float(value))) {}
  WG_INLINE operator float() const { return from_half(bits); }
};

template <class T>
struct Traits {
  using Wide = T;
  using Total = T;
};
template <>
struct Traits<float16> {
  using Wide = float;
  using Total = double;
};
template <>
struct Traits<float32> {
  using Wide = float;
  using Total = double;
};

template <class T>
using Wide = typename Traits<T>::Wide;  // in which T is computed
template <class T>
using Total = typename Traits<T>::Total;  // in which it is summed
template <class T>
constexpr bool is_float = Wide<T>(0.5) == 0.5;
template <class T>
constexpr bool is_signed = Wide<T>(-1) < Wide<T>(0);

template <class T>
WG_INLINE Wide<T> widen(T value) {
  return value;
}
template <class T>
WG_INLINE bool is_nan(T value) {
  return value != value;
}
template <class T>
WG_INLINE bool is_finite(T value) {
  if constexpr (is_float<T>)
    return isfinite(value);
  else
    return true;
}

// Both pass a NaN on.
template <class T>
WG_INLINE T larger(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
WG_INLINE T smaller(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

WG_INLINE double infinity() { return __longlong_as_double(0x7ff0000000000000); }

template <class T>
WG_INLINE T lowest() {
  if constexpr (is_float<T>)
    return -infinity();
  else
    return is_signed<T> ? T(uint64(1) << (8 * sizeof(T) - 1)) : T(0);
}
template <class T>
WG_INLINE T highest() {
  if constexpr (is_float<T>)
    return infinity();
  else
    return lowest<T>() ^ T(-1);
}

// Returns `number % base`, and leaves `number / base`.
WG_INLINE Index take_digit(Index& number, Index base) {
  const Index whole = number;
  number /= base;
  return whole - number * base;
}

// Neighbouring threads take neighbouring items, and a grid of any size covers them all.
#define WG_FOR_EACH(item, count)                                              \
  for (Index item = Index(blockIdx.x) * kBlock + threadIdx.x; item < (count); \
       item += Index(gridDim.x) * kBlock)

// Leaves the first bad value for the host to find. See faults.py.
WG_INLINE void report(int64* fault, double value, Index first = 0, Index second = 0) {
  if (atomicExch(reinterpret_cast<uint64*>(fault), uint64(1))) return;
  fault[1] = __double_as_longlong(value);
  fault[2] = first;
  fault[3] = second;
}
