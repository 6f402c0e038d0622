// What CUDA gives a kernel, so that a C++ compiler can build the same source for the host.
// It includes no standard header, which would take longer to parse than the kernel.
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one after the other

struct Dim {
  unsigned x, y;
};
extern "C" Dim threadIdx, blockIdx, gridDim;
extern "C" void __syncthreads();

#define UNARY(name)                                             \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                        \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }

// clang-format off
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt) UNARY(erf)
UNARY(lgamma)
UNARY(erfc) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(fabs) UNARY(floor)
UNARY(ceil) UNARY(trunc) UNARY(rint) BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(copysign)
inline bool isfinite(double x) { return __builtin_isfinite(x); }
// clang-format on

inline void sincospi(double x, double* sine, double* cosine) {
  *sine = sin(x * 3.141592653589793), *cosine = cos(x * 3.141592653589793);
}
inline double __dmul_rn(double a, double b) { return a * b; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return __uint128_t(a) * b >> 64;
}
inline unsigned long long atomicExch(unsigned long long* place, unsigned long long value) {
  return __atomic_exchange_n(place, value, __ATOMIC_RELAXED);
}
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

extern "C" unsigned short to_half(double value);
extern "C" float from_half(unsigned short bits);

namespace shim {

// How Python must pass a parameter: -1 for an int, -2 for a float, or else a struct's size. A
// parameter of any other type, such as `int`, would receive garbage, and has no code.
template <class T>
constexpr long code = __is_class(T) ? sizeof(T) : -3;
template <class T>
constexpr long code<T*> = -1;
template <>
constexpr long code<long long> = -1;
template <>
constexpr long code<double> = -2;

template <class... Parameters>
const long* signature(void (*)(Parameters...)) {
  static const long codes[] = {code<Parameters>..., 0};
  return codes;
}

template <class T>
const T& take(const char*& arguments) {
  arguments += sizeof(T);
  return *reinterpret_cast<const T*>(arguments - sizeof(T));
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const char* arguments) {
  struct InOrder {  // braces, unlike a call, evaluate from left to right
    InOrder(void (*kernel)(Parameters...), const Parameters&... values) { kernel(values...); }
  };
  InOrder{kernel, take<Parameters>(arguments)...};
}

}  // namespace shim

#define SHIM_EXPORT(kernel)                                                       \
  extern "C" const long* kernel##_signature() { return shim::signature(kernel); } \
  extern "C" void kernel##_thread(const char* arguments) { shim::call(kernel, arguments); }
